"""The lines that no grant crosses, and the paths that only a grant of their own opens."""

from collections.abc import Iterable, Mapping

from msgspec import Struct

from agentdeck.api.requests import AccessKind


def within(path: str, directory: str) -> bool:
    """Whether `path` is `directory` or lies below it. Both are absolute and normalised."""
    return path.startswith(directory) and (path[len(directory) :][:1] in ("", "/") or directory == "/")


def within_any(path: str, directories: Iterable[str]) -> bool:
    return any(within(path, directory) for directory in directories)


def in_git_directory(path: str) -> bool:
    """`.git`, or a bare `name.git`, in any case: some file systems ignore it."""
    return ".git/" in path.lower() + "/"


class Boundaries(Struct, frozen=True, kw_only=True):
    hidden: tuple[str, ...] = ()  # absent, whatever is granted
    read_only: tuple[str, ...] = ()  # never writable, whatever is granted
    credentials: Mapping[str, str] = {}  # path -> what it holds
    start_up: tuple[str, ...] = ()  # what the host runs by itself, such as shell start-up files
    caseless: tuple[str, ...] = ()  # mount points below which names match in any case

    def lies_in(self, path: str, directory: str) -> bool:
        if self.caseless and within_any(path, self.caseless):
            return within(path.lower(), directory.lower())
        return within(path, directory)

    def is_hidden(self, path: str) -> bool:
        return any(self.lies_in(path, directory) for directory in self.hidden)

    def is_read_only(self, path: str) -> bool:
        return in_git_directory(path) or within_any(path, self.read_only)

    def sensitive_root(self, kind: AccessKind, path: str) -> str | None:
        """The innermost path around `path` that a grant on a parent does not open."""
        candidates = [*self.credentials, *(self.start_up if kind is AccessKind.WRITE else ())]
        return max((root for root in candidates if self.lies_in(path, root)), key=len, default=None)

    def named_paths(self) -> tuple[str, ...]:
        return (*self.hidden, *self.read_only, *self.credentials, *self.start_up)

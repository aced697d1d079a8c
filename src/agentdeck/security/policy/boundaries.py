"""The lines that no grant crosses, and the paths that only a grant of their own opens."""

import re
from collections.abc import Iterable, Mapping
from functools import cached_property

from msgspec import Struct

from agentdeck.api.requests import AccessKind

_CREDENTIAL_NAME = re.compile(
    r"\.env([._-].+)?|.+\.env|\.envrc(\..+)?|\.dev\.vars|id_(rsa|dsa|ecdsa|ed25519).*"
    r"|.*\.(pem|key|p12|pfx|ppk|jks|keystore|kdbx|tfvars|tfstate(\.backup)?)"
    r"|\.?(credentials|secrets?)(\..+)?|(client_secret|service[-_]account).*\.json"
    r"|\.(netrc|npmrc|pypirc|pgpass|htpasswd|git-credentials|vault-token)",
    re.IGNORECASE | re.DOTALL,
)
# Templates, public keys and certificates, and code or prose about secrets.
_HARMLESS_NAME = re.compile(
    r".*\.(example|sample|template|dist|pub)(\.\w+)?|(ca-?(certs?|bundle)|cert|chain|fullchain|roots)\.pem"
    r"|(credentials|secrets?)\.(.+\.)?(py[ci]?|[cm]?[jt]sx?|map|go|rs|rb|java|kt|c|h|cpp|md|rst|html)",
    re.IGNORECASE,
)


def within(path: str, directory: str) -> bool:
    """Whether `path` is `directory` or lies below it. Both are absolute and normalised."""
    return path.startswith(directory) and (path[len(directory) :][:1] in ("", "/") or directory == "/")


def within_any(path: str, directories: Iterable[str]) -> bool:
    return any(within(path, directory) for directory in directories)


def in_git_directory(path: str) -> bool:
    """By the name `.git`, in any case: some file systems ignore it.

    Git directories of other names are known by what they hold: see `sandbox/git_directories.py`.
    """
    return "/.git/" in f"/{path.lower()}/"


def named_like_credentials(name: str) -> bool:
    return bool(_CREDENTIAL_NAME.fullmatch(name)) and not _HARMLESS_NAME.fullmatch(name)


class Boundaries(Struct, frozen=True, kw_only=True, dict=True):
    hidden: tuple[str, ...] = ()  # absent, whatever is granted
    read_only: tuple[str, ...] = ()  # never writable, whatever is granted
    fixed_links: tuple[str, ...] = ()  # symlinks that lead to agentdeck's configuration; never replaced
    credentials: Mapping[str, str] = {}  # path -> what it holds
    start_up: tuple[str, ...] = ()  # what the host runs by itself, such as shell start-up files
    caseless: tuple[str, ...] = ()  # mount points below which names match in any case

    def lies_in(self, path: str, directory: str) -> bool:
        if self.caseless and within_any(path, self.caseless):
            return within(path.lower(), directory.lower())
        return within(path, directory)

    def is_hidden(self, path: str) -> bool:
        return self._may_be_named(path) and any(self.lies_in(path, place) for place in self.hidden)

    def is_read_only(self, path: str) -> bool:
        return in_git_directory(path) or path in self.fixed_links or within_any(path, self.read_only)

    def sensitive_root(self, kind: AccessKind, path: str) -> str | None:
        """The innermost known place around `path` that a grant on a parent does not open."""
        if not self._may_be_named(path):
            return None
        candidates = [*self.credentials, *(self.start_up if kind is AccessKind.WRITE else ())]
        return max((root for root in candidates if self.lies_in(path, root)), key=len, default=None)

    def named_paths(self) -> tuple[str, ...]:
        return (*self.hidden, *self.read_only, *self.fixed_links, *self.credentials, *self.start_up)

    def _may_be_named(self, path: str) -> bool:
        """A quick first look, since the gate asks about every file of a search."""
        return f"{path.lower()}/".startswith(self._prefixes)

    @cached_property
    def _prefixes(self) -> tuple[str, ...]:
        return tuple(f"{path.lower().rstrip('/')}/" for path in self.named_paths())

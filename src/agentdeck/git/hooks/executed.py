"""The files of a repository that the user's own git runs, or reads as configuration.

They are found from the outside in: from git's settings and hooks, through includes, symlinks and the
scripts that a hook names. Whatever that passes through in one of the user's checkouts counts, whether or
not it exists yet.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from agentdeck.git.command import Git, GitError, fields
from agentdeck.git.repository import worktree_names
from agentdeck.git.review.risk import SCRIPT_ENDINGS

if TYPE_CHECKING:
    from agentdeck.git.layout import Checkout

_INCLUDE = re.compile(r"include(if\..+)?\.path")
# These hold names of refs, people and other repositories, which only look like paths.
_NO_PATHS = re.compile(r"(user|author|committer|branch|url|safe|maintenance)\.|.*\.(url|pushurl|fetch|push)$")
# After `$ROOT` or `$(...)`, a path goes on from a place that is most likely the top.
_WORD = re.compile(r"""(?:\$\w+|[)}])["']?/([\w./@+-]+)|([\w./@+~-]+)""")
# What a command sources or gives to an interpreter is code, whatever its name and its mode.
_LOADED = re.compile(
    r"""(?m)(?:(?:^|[;&|({!]|\b(?:if|then|else|do)\s)\s*(?:\.|source)"""
    r"""|(?<![\w.-])(?:(?:ba|da|z)?sh|python[\d.]*|node|ruby|perl|php))"""
    r"""(?:[ \t]+-\S+)*[ \t]+["']?(?:(?:\$\w+|\$\{.*?\}|\$\(.*?\))["']?/)?(\w[\w./@+-]*|[./~][\w./@+-]+)"""
)
_SCRIPT_LIMIT = 1 << 16
_MOST_LINKS = 40  # as in the kernel


def executed_paths(checkout: "Checkout") -> set[str]:
    """From the top of the tree. A directory stands for all that is below it."""
    return executed_by(checkout.repository_git)


def executed_by(git: Git) -> set[str]:
    """The same, for any repository. `git` runs in its common directory."""
    search = _Search(git)
    search.follow_settings()
    search.follow_hooks()
    return search.found


class _Search:
    def __init__(self, git: Git) -> None:
        self.found: set[str] = set()
        self._git, self._common = git, git.git_dir
        self._settings = _settings_with_origins(self._git)
        self._tops = self._users_checkouts()
        self._read: set[Path] = set()

    def follow_settings(self) -> None:
        pending = list(self._settings)
        self._read.update(self._reach(origin) for origin in {origin for origin, _, _ in pending})
        while pending:
            origin, key, value = pending.pop()
            if _INCLUDE.fullmatch(key):
                included = origin.parent / os.path.expanduser(value)
                if self._is_unread(self._reach(included)):  # its condition does not hold just now
                    with suppress(GitError):
                        pending += _settings_with_origins(self._git, "--file", str(included))
            elif not _NO_PATHS.match(key):
                for path in self._paths_in(value, self._tops):
                    if not os.path.isdir(path):
                        self._follow_script(path)
                self._follow_loaded(value, self._tops)

    def follow_hooks(self) -> None:
        configured = [value for _, key, value in self._settings if key == "core.hookspath" and value]
        places = [top / os.path.expanduser(path) for path in configured[-1:] for top in self._tops]
        for directory in places or [self._common / "hooks"]:
            # Hook managers keep their scripts a level down, as in pre-commit.d.
            real = self._reach(directory)
            for hook in (*real.glob("*"), *real.glob("*/*")):
                if hook.suffix != ".sample":
                    self._follow_script(hook)

    def _follow_script(self, path: Path, *, is_loaded: bool = False) -> None:
        real = self._reach(path)
        if not (is_loaded or _is_script(real)) or not self._is_unread(real):
            return
        with suppress(OSError), real.open("rb") as file:
            text = os.fsdecode(file.read(_SCRIPT_LIMIT))
            if "\0" not in text:
                code = re.sub(r"(?m)^\s*#.*", "", text)
                starts = [*self._tops, path.parent, real.parent]
                for named in filter(_is_script, self._paths_in(code, starts)):
                    if self._is_in_a_checkout(named):
                        self._follow_script(named)
                self._follow_loaded(code, starts)

    def _follow_loaded(self, code: str, starts: list[Path]) -> None:
        for path in {start / os.path.expanduser(word) for word in _LOADED.findall(code) for start in starts}:
            if self._is_in_a_checkout(path) and not os.path.isdir(path):
                self._follow_script(path, is_loaded=True)

    def _is_in_a_checkout(self, path: Path) -> bool:
        return any(Path(os.path.realpath(path)).is_relative_to(top) for top in self._tops)

    def _is_unread(self, path: Path) -> bool:
        is_new = path not in self._read and os.path.isfile(path)
        self._read.add(path)
        return is_new

    @staticmethod
    def _paths_in(text: str, starts: list[Path]) -> Iterator[Path]:
        for word in {relative or plain for relative, plain in _WORD.findall(text)}:
            if "/" in word or "." in word:
                yield from {start / os.path.expanduser(word) for start in starts}

    def _reach(self, path: Path) -> Path:
        """Resolves it as the kernel would, noting its end and each symlink on the way."""
        here, rest, links = Path("/"), list(path.parts[1:]), 0
        while rest:
            part = rest.pop(0)
            here = here.parent if part == ".." else here / part
            if links < _MOST_LINKS and os.path.islink(here):
                self._note(here)
                destination = here.parent / here.readlink()
                here, rest, links = Path("/"), [*destination.parts[1:], *rest], links + 1
        self._note(here)
        return here

    def _note(self, path: Path) -> None:
        self.found.update(str(path.relative_to(top)) for top in self._tops if top in path.parents)

    def _users_checkouts(self) -> list[Path]:
        elsewhere = [value for _, key, value in self._settings if key == "core.worktree"]
        tops = [self._common / elsewhere[-1] if elsewhere else self._common.parent]
        for name in worktree_names(self._common):
            if not name.startswith(("agentdeck+", "agentdeck-")):
                pointer = self._common / "worktrees" / name / "gitdir"
                with suppress(OSError):
                    tops.append((pointer.parent / os.fsdecode(pointer.read_bytes()).strip()).parent)
        return [Path(os.path.realpath(top)) for top in tops]


def _settings_with_origins(git: Git, *source: str) -> list[tuple[Path, str, str]]:
    listing = fields(git("config", *source, "--list", "--show-origin", "-z"))
    return [
        (Path(origin.removeprefix("file:")), *entry.partition("\n")[::2])
        for origin, entry in zip(listing[::2], listing[1::2], strict=True)
        if origin.startswith("file:")
    ]


def _is_script(path: Path) -> bool:
    return os.path.isfile(path) and (path.suffix in SCRIPT_ENDINGS or os.access(path, os.X_OK))

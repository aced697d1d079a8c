"""Makes a granted file of the user's checkout, such as `.env`, appear in the worktree that covers it.

What appears is a symlink to where the sandbox shows the user's own checkout. So the content never enters
the worktree, it stays current, and the gate decides each access as for any other grant. Git is told to
ignore the name, both the agent's git and the one that takes snapshots. That rule outlasts the grant, since
an editor may have replaced the link with a copy.
"""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePath

from agentdeck.git.command import fields
from agentdeck.git.layout import Checkout
from agentdeck.git.worktree.dependencies import is_dependency
from agentdeck.security.policy.boundaries import in_git_directory, within
from agentdeck.security.spec import USERS_CHECKOUT, moved
from agentdeck.system.files import write_atomically
from agentdeck.system.nofollow import closing_fd, make_dirs, open_nofollow, read_regular, replace_file

_MAX_RULES_BYTES = 1 << 20
_MAX_LINKS = 1000


class GrantedFiles:
    def __init__(
        self, checkouts: Sequence[Checkout], source: Path, subdirectory: str, shown_at: str = USERS_CHECKOUT
    ) -> None:
        """`source` is the user's checkout."""
        self._shown_at = shown_at
        self._checkouts = checkouts
        self._source = source
        self._worktree = checkouts[0].top
        self._subdirectory = subdirectory
        self._record = checkouts[0].state / "granted"

    def update(self, granted: Sequence[str], may_read: Callable[[str], bool]) -> None:
        """`granted` are all the paths that grants name. Raises OSError or GitError."""
        before = self._links()
        names = [name for name in self._candidates(granted, before) if may_read(self._real(name))]
        wanted = {name: self._link_text(name) for name in names[:_MAX_LINKS] if "\n" not in name}
        for name in before.keys() - wanted.keys():
            self._unlink(name, before[name])
        for checkout in reversed(self._checkouts):  # the innermost repository first
            own = [name for name in wanted if self._holder_of(name) is checkout and name not in before]
            for name in _in_start(checkout, own):  # the agent has deleted it
                del wanted[name]
            keep_out_of_git(checkout, [name.removeprefix(checkout.prefix) for name in own if name in wanted])
        if wanted != before:
            write_atomically(
                self._record, os.fsencode("".join(f"{a}\0{b}\0" for a, b in wanted.items())), durable=False
            )
        for name, text in wanted.items():
            path = self._worktree / name
            with suppress(OSError), closing_fd(make_dirs(path.parent)) as parent:  # unless something is there
                os.symlink(text, path.name, dir_fd=parent)

    def _links(self) -> dict[str, str]:
        with suppress(FileNotFoundError):
            words = fields(os.fsdecode(self._record.read_bytes()))
            return dict(zip(words[::2], words[1::2], strict=False))
        return {}

    def _candidates(self, granted: Sequence[str], links: dict[str, str]) -> list[str]:
        """Outermost ones only. A grant of a directory above the checkout is about other things."""
        found: set[str] = set()
        for path in granted:
            if within(path, str(self._source)):
                name = os.path.relpath(path, self._source)
                found.update(self._lacking(name, links, directories=name != "."))
        # A grant names where a link leads, and `.env` is often a link.
        for directory in {"", self._subdirectory} if granted else ():
            with suppress(OSError), os.scandir(self._source / directory) as entries:
                for name in (os.path.join(directory, each.name) for each in entries if each.is_symlink()):
                    if self._real(name) in granted:
                        found.update(self._lacking(name, links, directories=True))
        return sorted(name for name in found if found.isdisjoint(map(str, PurePath(name).parents)))

    def _lacking(self, name: str, links: dict[str, str], *, directories: bool) -> Iterator[str]:
        origin, place = self._source / name, self._worktree / name
        if in_git_directory(name) or not os.path.exists(origin):
            return
        if name in links or not os.path.lexists(place):
            if directories or not os.path.isdir(origin):
                yield name
        elif os.path.isdir(place) and not os.path.islink(place) and not os.path.islink(origin):
            with suppress(OSError):
                for entry in origin.iterdir():
                    if entry.name != "__pycache__" and not is_dependency(entry):  # tools write to those
                        below = os.path.relpath(entry, self._source)
                        yield from self._lacking(below, links, directories=directories)

    def _real(self, name: str) -> str:
        return os.path.realpath(self._source / name)

    def _link_text(self, name: str) -> str:
        return moved(self._real(name), [(str(self._source), self._shown_at)])

    def _holder_of(self, name: str) -> Checkout:
        around = (checkout for checkout in self._checkouts if name.startswith(checkout.prefix))
        return max(around, key=lambda checkout: len(checkout.prefix))

    def _unlink(self, name: str, text: str) -> None:
        path = self._worktree / name
        with suppress(OSError), closing_fd(open_nofollow(path.parent, os.O_PATH)) as parent:
            if os.readlink(path.name, dir_fd=parent) == text:
                os.unlink(path.name, dir_fd=parent)


def _in_start(checkout: Checkout, names: Sequence[str]) -> list[str]:
    if not names:
        return []
    paths = [name.removeprefix(checkout.prefix) for name in names]
    query = ("--literal-pathspecs", "ls-tree", "-z", "--name-only", checkout.record.start, "--", *paths)
    return [checkout.prefix + path for path in fields(checkout.repository_git(*query)) if path in paths]


def keep_out_of_git(checkout: Checkout, names: Sequence[str]) -> None:
    rules = [b"/" + re.sub(rb"([\\*?\[ ])", rb"\\\1", os.fsencode(name)) for name in names]
    for path in (checkout.own_excludes, checkout.private / "info/exclude") if rules else ():
        present = b""
        with suppress(FileNotFoundError):
            present = read_regular(path, _MAX_RULES_BYTES)
        if new := [rule for rule in rules if rule not in present.split(b"\n")]:
            replace_file(path, b"\n".join([*present.splitlines(), *new, b""]), 0o644)

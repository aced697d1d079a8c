"""Syncs a workspace whenever a ref changes on either side, and sleeps otherwise."""

import asyncio
import errno
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from agentdeck.git.layout import BRANCH_PREFIX, Checkout
from agentdeck.git.sync.advance import OPERATIONS
from agentdeck.git.worktree.workspace import Workspace
from agentdeck.system.linux.inotify import OVERFLOW, Change, Watcher
from agentdeck.system.nofollow import closing_fd, open_nofollow

POLL_INTERVAL = 2.0  # only where inotify has run out
WATCH_LIMIT = 2000
_SETTLE = 0.02  # lets the git command that woke us finish, and keeps a flood of changes cheap
# A large fetch writes its refs one by one. After so many changes, the sync waits until it has ended.
_FLOOD, _FLOOD_INTERVAL, _LONGEST_FLOOD = 200, 0.5, 30.0
_FIRST_RETRY, _LAST_RETRY = 0.05, 30.0
_REST_FACTOR = 100  # so a failure that lasts takes a hundredth of the time at most
_PATIENCE = 3.0  # trouble that passes sooner is not worth the user's attention

# gc.pid goes when a gc ends, which may have pruned an import that was under way.
_TOP_NAMES = frozenset({"HEAD", "packed-refs", "refs", "config", "shallow", "gc.pid", *OPERATIONS})
_REF_KINDS = ("heads", "remotes", "tags")

Filter = Callable[[str], bool]


async def keep_in_sync(
    workspace: Workspace,
    notify: Callable[[str], None],
    refs_moved: Callable[[], None] = lambda: None,
    retract: Callable[[str], None] = lambda sentence: None,
    at_rest: asyncio.Event | None = None,
) -> None:
    """Runs until cancelled. A state that lasts is told once, and trouble that has passed is retracted.

    `at_rest` is set while no sync is under way or due.
    """
    at_rest = at_rest or asyncio.Event()
    watches = _Watches(workspace.checkouts)
    told: list[str] = []
    troubles: list[str] = []
    retry, troubled_since = _FIRST_RETRY, None
    try:
        while True:
            watching = watches.renew()  # before the sync, so that no change falls between the two
            began = time.monotonic()
            outcome = await asyncio.to_thread(workspace.sync_once)
            if watching or outcome.moved:
                refs_moved()
            timeout = None if watching or not workspace.private else POLL_INTERVAL
            earlier, troubles = troubles, []
            if outcome.busy or outcome.failures:
                troubled_since = troubled_since or time.monotonic()
                if time.monotonic() - troubled_since > _PATIENCE:
                    troubles = outcome.failures + workspace.stalled(outcome)
                if retry < _LAST_RETRY:
                    timeout, retry = min(retry, timeout or retry), retry * 2
                else:  # no ref changes when a full disk has room again, or when a commit is given up
                    timeout = timeout or max(_LAST_RETRY, _REST_FACTOR * (time.monotonic() - began))
            else:
                retry, troubled_since = _FIRST_RETRY, None
            for sentence in set(earlier) - set(troubles):
                retract(sentence)
            for sentence in outcome.notices + troubles:
                if sentence not in told:
                    notify(sentence)
            told = outcome.notices + troubles
            if not watches.has_changed():
                at_rest.set()
            await watches.wait(timeout, locks_too=outcome.busy)
            at_rest.clear()
            await asyncio.sleep(_SETTLE)
            await watches.let_flood_pass()
    finally:
        at_rest.set()
        watches.close()


class _Watches:
    def __init__(self, checkouts: list[Checkout]) -> None:
        self._checkouts = checkouts
        self._changed = asyncio.Event()
        self._watcher = Watcher(self._on_change)
        self._filters: dict[int, Filter] = {}
        self._locks_too = False
        self._users_refs: dict[int, Path] = {}  # the directories that a fetch writes to
        self._heard = 0  # changes in those
        self._changed_elsewhere = False

    def renew(self) -> bool:
        """Takes in new directories, and forgets past changes. False if some cannot be watched."""
        self._watcher.catch_up()
        self._changed.clear()
        self._filters, self._users_refs = {}, {}
        self._heard, self._changed_elsewhere = 0, False
        try:
            for checkout in self._checkouts:
                self._watch_checkout(checkout)
        except OSError:
            return False
        finally:
            self._watcher.keep_only(set(self._filters))
        return True

    def has_changed(self) -> bool:
        self._watcher.catch_up()
        return self._changed.is_set()

    async def wait(self, timeout: float | None, *, locks_too: bool) -> None:
        """With `locks_too`, the end of a git command that holds an index counts as a change."""
        self._watcher.catch_up()  # the sync's own locks do not count
        self._locks_too = locks_too
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self._changed.wait()
        self._locks_too = False

    async def let_flood_pass(self) -> None:
        """The agent's own commits do not wait for it."""
        deadline, earlier = time.monotonic() + _LONGEST_FLOOD, None
        while self._heard >= _FLOOD and not self._changed_elsewhere and time.monotonic() < deadline:
            now = [_modified(directory) for directory in self._users_refs.values()]
            if now == earlier:
                return
            earlier = now
            await asyncio.sleep(_FLOOD_INTERVAL)

    def close(self) -> None:
        self._watcher.close()

    def _on_change(self, change: Change) -> None:
        watch, name = change.watch, change.name
        matters = self._filters.get(watch)
        if watch == OVERFLOW or (matters and matters(name)) or (self._locks_too and name == "index.lock"):
            self._changed.set()
            if watch not in self._users_refs and name != "packed-refs":  # the sync itself writes that
                self._changed_elsewhere = True
        if watch in self._users_refs:
            self._heard += 1
            if self._heard == _FLOOD:  # hearing of each change would cost more than the sync
                self._changed.set()
                self._watcher.keep_only(self._filters.keys() - self._users_refs.keys())

    def _watch_checkout(self, checkout: Checkout) -> None:
        for top in (checkout.private, checkout.admin, checkout.common_dir):
            self._watch(top, _TOP_NAMES.__contains__)
        for top in (checkout.admin, checkout.common_dir):
            self._watch(top / "reftable", "tables.list".__eq__)
        refs = (checkout.common_dir / "refs").resolve()
        for top in (checkout.private / "refs", refs):
            self._watch(top, _REF_KINDS.__contains__)

        # One agent's commit should not wake all the others.
        agents = refs / "heads" / BRANCH_PREFIX
        ours = {ref.rpartition("/")[2] for ref in (checkout.ref, checkout.base) if ref}
        pending = [checkout.private / "refs/heads", *(refs / kind for kind in _REF_KINDS)]
        for directory in pending:
            if directory == agents:
                pending += self._watch(directory, ours.__contains__)
            else:
                pending += self._watch(directory, _is_ref, is_users=directory.is_relative_to(refs))

    def _watch(self, path: Path, matters: Filter, *, is_users: bool = False) -> list[Path]:
        """Returns its subdirectories. A missing directory is passed over, and a link in its place raises."""
        if len(self._filters) >= WATCH_LIMIT:
            raise OSError(errno.ENOSPC, "too many directories of refs")
        try:
            descriptor = open_nofollow(path, os.O_RDONLY | os.O_DIRECTORY)
        except (FileNotFoundError, NotADirectoryError):
            return []
        with closing_fd(descriptor):
            watch = self._watcher.watch(descriptor)
            self._filters[watch] = matters
            if is_users:
                self._users_refs[watch] = path
            with os.scandir(descriptor) as entries:
                return [path / entry.name for entry in entries if entry.is_dir(follow_symlinks=False)]


def _is_ref(name: str) -> bool:
    return not name.endswith(".lock")


def _modified(directory: Path) -> int | None:
    with suppress(OSError):
        return directory.stat().st_mtime_ns
    return None

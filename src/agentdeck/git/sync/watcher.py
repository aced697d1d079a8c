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
from agentdeck.system.linux.nofollow import closing_fd, open_nofollow

POLL_INTERVAL = 2.0  # only where inotify has run out
WATCH_LIMIT = 2000
_SETTLE = 0.02  # lets the git command that woke us finish, and keeps a flood of changes cheap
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
) -> None:
    """Runs until cancelled. A state that lasts is told once, and trouble that has passed is retracted."""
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
                elif outcome.failures:  # no ref changes when a full disk has room again
                    timeout = timeout or max(_LAST_RETRY, _REST_FACTOR * (time.monotonic() - began))
            else:
                retry, troubled_since = _FIRST_RETRY, None
            for sentence in set(earlier) - set(troubles):
                retract(sentence)
            for sentence in outcome.notices + troubles:
                if sentence not in told:
                    notify(sentence)
            told = outcome.notices + troubles
            await watches.wait(timeout, locks_too=outcome.busy)
            await asyncio.sleep(_SETTLE)
    finally:
        watches.close()


class _Watches:
    def __init__(self, checkouts: list[Checkout]) -> None:
        self._checkouts = checkouts
        self._changed = asyncio.Event()
        self._watcher = Watcher(self._on_change)
        self._filters: dict[int, Filter] = {}
        self._locks_too = False

    def renew(self) -> bool:
        """Takes in new directories, and forgets past changes. False if some cannot be watched."""
        self._watcher.catch_up()
        self._changed.clear()
        self._filters = {}
        try:
            for checkout in self._checkouts:
                self._watch_checkout(checkout)
        except OSError:
            return False
        finally:
            self._watcher.keep_only(set(self._filters))
        return True

    async def wait(self, timeout: float | None, *, locks_too: bool) -> None:
        """With `locks_too`, the end of a git command that holds an index counts as a change."""
        self._watcher.catch_up()  # the sync's own locks do not count
        self._locks_too = locks_too
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self._changed.wait()
        self._locks_too = False

    def close(self) -> None:
        self._watcher.close()

    def _on_change(self, change: Change) -> None:
        watch, name = change.watch, change.name
        matters = self._filters.get(watch)
        if watch == OVERFLOW or (matters and matters(name)) or (self._locks_too and name == "index.lock"):
            self._changed.set()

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
            pending += self._watch(directory, ours.__contains__ if directory == agents else _is_ref)

    def _watch(self, path: Path, matters: Filter) -> list[Path]:
        """Returns its subdirectories. A missing directory is passed over, and a link in its place raises."""
        if len(self._filters) >= WATCH_LIMIT:
            raise OSError(errno.ENOSPC, "too many directories of refs")
        try:
            descriptor = open_nofollow(path, os.O_RDONLY | os.O_DIRECTORY)
        except (FileNotFoundError, NotADirectoryError):
            return []
        with closing_fd(descriptor):
            self._filters[self._watcher.watch(descriptor)] = matters
            with os.scandir(descriptor) as entries:
                return [path / entry.name for entry in entries if entry.is_dir(follow_symlinks=False)]


def _is_ref(name: str) -> bool:
    return not name.endswith(".lock")

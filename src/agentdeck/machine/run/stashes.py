"""Keeps stashes and rewritten commits from a command that may read the rest of the git directory.

A repository that has any gets a copy of its other objects, laid over the real ones. Another process makes
it while the sandbox starts. A repository with none is shown as it is, which costs nothing. If it gains
some during the run, no mount can be added any more, so the user is told.
"""

import asyncio
import os
import signal
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from agentdeck.api.errors import UserError
from agentdeck.api.mounts import Bind
from agentdeck.api.text import printable
from agentdeck.git.objects.discarded import has_discarded_work
from agentdeck.git.repository import Repository
from agentdeck.system.causes import cause_of
from agentdeck.system.linux.forking import Forked, Report, reap_later
from agentdeck.system.linux.path_watcher import PathWatcher
from agentdeck.system.throttle import Throttle
from agentdeck.system.trees import remove_tree

if TYPE_CHECKING:
    from agentdeck.git.objects.unstashed import UnstashedObjects

_SETTLE_SECONDS = 0.1
_FIRST_LOOK_SECONDS = 1  # ending a watch takes time, which a short command would feel


class StashGuard:
    def __init__(self, state: Path, say: Callable[[str], None]) -> None:
        self._state, self._say = state, say
        self._copies: dict[Repository, UnstashedObjects] = {}
        self._told: set[Repository] = set()
        self._followers: list[_Follower] = []
        self._copier: Forked | None = None

    def start(self, repositories: Sequence[Repository]) -> list[Bind]:
        """Returns what to lay over their git directories. Call `wait` before the command starts."""
        binds = []
        for number, repository in enumerate(repositories):
            self._followers.append(_Follower(repository, self._catch_up))
            if has_discarded_work(repository.common_dir):
                from agentdeck.git.objects.unstashed import UnstashedObjects

                copy = self._copies[repository] = UnstashedObjects(repository, self._state / str(number))
                for name in ("objects", "lfs/objects"):
                    if os.path.isdir(place := repository.common_dir / name):
                        (copy.top / name).mkdir(parents=True, exist_ok=True)
                        binds.append(Bind(copy.top / name, place.resolve()))
        if self._copies:
            is_first = any(copy.is_first for copy in self._copies.values())
            self._copier = Forked(self._fill)
            if is_first:  # it may take minutes, and a sandbox that is starting puts off signals
                self.wait()
        return binds

    def wait(self) -> None:
        """Raises UserError if a copy could not be made."""
        if self._copier:
            try:
                problem, _ = self._copier.receive()
            except (EOFError, OSError):
                problem = "The process that copies the repository's history has died. Try again."
            self._end_copier()
            if problem:
                raise UserError(problem)

    def follow(self) -> None:
        """Keeps up with the user's git from now on."""
        for follower in self._followers:
            follower.start()

    def close(self) -> None:
        self._end_copier()
        for follower in self._followers:
            follower.close()
        if self._copies:
            with suppress(OSError):
                remove_tree(self._state)

    def _end_copier(self) -> None:
        if copier := self._copier:
            self._copier = None
            os.kill(copier.pid, signal.SIGKILL)
            copier.close()
            reap_later(copier.pid)

    def _fill(self, report: Report) -> None:
        for repository, copy in self._copies.items():
            try:
                copy.update()
            except (UserError, OSError) as error:
                git_dir = printable(str(repository.common_dir))
                report.send(
                    f"Could not copy the history in {git_dir}: {printable(cause_of(error))}."
                    " To show the command all of it, stashes included, add that to `sandbox.files.read`."
                )
                return
        report.send()

    def _catch_up(self, repository: Repository) -> None:
        with suppress(UserError, OSError):  # git inside then misses the newest objects, and says so
            if repository in self._copies:
                self._copies[repository].update()
            elif repository not in self._told and has_discarded_work(repository.common_dir):
                self._told.add(repository)
                self._say(
                    "Until it ends, the command can read what you have just stashed or rewritten in"
                    f" {printable(str(repository.root))}. The next run cannot."
                )


class _Follower:
    """Calls `changed` in a thread, one call at a time, after git has written to the repository."""

    def __init__(self, repository: Repository, changed: Callable[[Repository], None]) -> None:
        self._repository, self._changed = repository, changed
        self._call: asyncio.Future[None] | None = None
        self._next_look = Throttle(self._look)
        self._watcher = PathWatcher(lambda: self._next_look.request(_SETTLE_SECONDS))

    def start(self) -> None:
        self._next_look.request(_FIRST_LOOK_SECONDS)

    def close(self) -> None:
        self._next_look.cancel()
        self._watcher.close()

    def _look(self) -> None:
        if self._call and not self._call.done():
            self._next_look.request(_SETTLE_SECONDS)
            return
        repository = self._repository
        is_watched = self._watcher.watch([], {str(repository.git_dir), str(repository.common_dir)})
        self._call = asyncio.get_running_loop().run_in_executor(None, self._changed, repository)
        if not is_watched:
            self._next_look.request(5 * _FIRST_LOOK_SECONDS)

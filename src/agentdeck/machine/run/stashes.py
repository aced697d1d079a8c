"""Keeps the user's stashes from a command that may read the rest of their git directory."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from agentdeck.api.errors import UserError
from agentdeck.api.mounts import Bind
from agentdeck.git.objects.unstashed import UnstashedObjects
from agentdeck.git.repository import Repository
from agentdeck.system.linux.path_watcher import PathWatcher
from agentdeck.system.throttle import Throttle
from agentdeck.system.trees import remove_tree

_SETTLE_SECONDS = 0.1
_FIRST_LOOK_SECONDS = 1  # ending a watch takes time, which a short command would feel


@contextmanager
def without_stashes(repository: Repository, state: Path) -> Iterator[list[Bind]]:
    """Gives what to lay over the git directory, and keeps that up with the user's commits."""
    updates: list[asyncio.Future[None]] = []

    def update() -> None:
        with suppress(UserError, OSError):  # git inside then misses the newest objects, and says so
            objects.update()

    def look() -> None:
        if updates and not updates[0].done():
            next_look.request(_SETTLE_SECONDS)
        else:
            is_watched = watcher.watch([], {str(repository.git_dir), str(repository.common_dir)})
            updates[:] = [asyncio.get_running_loop().run_in_executor(None, update)]
            if not is_watched:
                next_look.request(5 * _FIRST_LOOK_SECONDS)

    next_look = Throttle(look)
    watcher = PathWatcher(lambda: next_look.request(_SETTLE_SECONDS))
    try:
        objects = UnstashedObjects(repository, state)
        objects.update()
        binds = []
        for name in ("objects", "lfs/objects"):
            if os.path.isdir(place := repository.common_dir / name):
                (objects.top / name).mkdir(parents=True, exist_ok=True)
                binds.append(Bind(objects.top / name, place.resolve()))
        next_look.request(_FIRST_LOOK_SECONDS)
        yield binds
    finally:
        next_look.cancel()
        watcher.close()
        with suppress(OSError):
            remove_tree(state)

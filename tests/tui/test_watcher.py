import asyncio
import errno

import pytest
import watchfiles
from watchfiles import watch

from agentdeck.tui.state import watcher
from tests.support.waiting import DEADLINE


@pytest.mark.parametrize("inotify", [True, False])
def test_a_change_in_any_of_the_directories_is_told_of(home, monkeypatch, inotify):
    def used_up(*paths, force_polling, **options):
        if not force_polling:
            raise OSError(errno.EMFILE, "Too many open files")
        return watch(*paths, force_polling=True, **options)

    monkeypatch.setattr(watcher, "_POLL_MS", 20)
    monkeypatch.setattr(watchfiles, "watch", watch if inotify else used_up)
    one, two = home / "one", home / "two"
    for directory in (one, two):
        directory.mkdir()
    (file := one / "file").touch()

    async def scenario():
        told = asyncio.Event()
        watching = watcher.DirectoryWatcher({one, two, home / "missing"}, told.set)
        try:
            await told.wait()
            for change in (file.unlink, (two / "new").mkdir):
                told.clear()
                change()
                await told.wait()
        finally:
            watching.close()

    asyncio.run(asyncio.wait_for(scenario(), DEADLINE))

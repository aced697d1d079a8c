import asyncio
import errno

import pytest
import watchfiles
from watchfiles import watch

from agentdeck.tui.state import watcher
from tests.support.waiting import DEADLINE


@pytest.mark.parametrize("inotify", [True, False])
def test_each_change_is_told_of_with_its_directory(home, monkeypatch, inotify):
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
        reports = asyncio.Queue()
        watching = watcher.DirectoryWatcher({one, two, home / "missing"}, reports.put_nowait)
        try:
            assert len(await reports.get()) == 3
            for change, directory in [(file.unlink, one), ((two / "new").mkdir, two)]:
                change()
                while directory not in await reports.get():
                    pass
        finally:
            watching.close()

    asyncio.run(asyncio.wait_for(scenario(), DEADLINE))

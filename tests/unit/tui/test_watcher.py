import asyncio
import errno

import pytest

from agentdeck.tui import watcher
from tests.support.waiting import DEADLINE


def used_up():
    raise OSError(errno.EMFILE, "Too many open files")


@pytest.mark.parametrize("inotify", [True, False])
def test_each_change_is_told_of_with_its_directory(home, monkeypatch, inotify):
    monkeypatch.setattr(watcher, "_POLL_SECONDS", 10 * DEADLINE if inotify else 0.02)
    if not inotify:
        monkeypatch.setattr(watcher, "Inotify", used_up)
    one, two = home / "one", home / "two"
    for directory in (one, two):
        directory.mkdir()
    (file := one / "file").touch()

    async def scenario():
        reports = asyncio.Queue()
        watching = watcher.DirectoryWatcher({one, two, home / "missing"}, reports.put_nowait)
        assert len(await reports.get()) == 3
        for change, directory in [
            (lambda: file.rename(one / "renamed"), one),
            ((two / "new").mkdir, two),
            ((one / "renamed").unlink, one),
        ]:
            change()
            assert await reports.get() == {directory}
        watching.close()

    asyncio.run(asyncio.wait_for(scenario(), DEADLINE))

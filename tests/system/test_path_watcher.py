import asyncio
import os

import pytest

from agentdeck.system.linux.inotify import Watcher
from agentdeck.system.linux.path_watcher import PathWatcher


def is_heard(path, act):
    """Another watcher has had the same directories, and has given them up."""

    async def listen():
        heard = []
        watcher, other = PathWatcher(lambda: heard.append(True)), Watcher(lambda _: None)
        assert watcher.watch([str(path)])
        other.watch_all(path.parents)
        other.keep_only(set())
        act()
        other.catch_up()
        watcher.close()
        other.close()
        return bool(heard)

    return asyncio.run(listen())


@pytest.mark.parametrize(
    ("act", "matters"),
    [
        ("echo > dotfiles/real", True),
        ("echo > new; mv new dotfiles/real", True),
        ("echo > second-name", True),
        ("ln -sfn elsewhere config/link", True),
        ("mv dotfiles old", True),
        ("rm -r config", True),
        ("touch other config/other dotfiles/other; cat config/link", False),
    ],
)
def test_it_hears_of_whatever_changes_the_file_behind_a_link(tmp_path, act, matters):
    def shell(script):
        assert os.system(f"cd {tmp_path} && {script}") == 0

    shell("mkdir config dotfiles; touch dotfiles/real; ln -s ../dotfiles/real config/link")
    os.link(tmp_path / "dotfiles/real", tmp_path / "second-name")
    assert is_heard(tmp_path / "config/link", lambda: shell(act)) == matters


def test_it_hears_of_the_first_step_towards_a_missing_file(tmp_path):
    assert is_heard(tmp_path / "a/b/file", (tmp_path / "a").mkdir)


def test_catching_up_reaches_a_change_behind_a_flood_of_others(tmp_path):
    def act():
        for number in range(200):
            (tmp_path / f"{number:0250}").touch()
        (tmp_path / "file").touch()

    assert is_heard(tmp_path / "file", act)

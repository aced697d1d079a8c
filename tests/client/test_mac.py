"""As much of macOS as can be tried without a Mac."""

import errno
import os
import subprocess
import sys
from pathlib import Path, PurePath

import pytest

from agentdeck.system.nofollow import closing_fd, open_stepwise
from tests.support import like_a_mac
from tests.support import world as worlds
from tests.support.real_agents import TOOLS


@pytest.fixture
def mac():
    """Only this end: another machine's command was written down before."""
    before = list(worlds.AGENTDECK)
    worlds.AGENTDECK[:] = [sys.executable, "-I", like_a_mac.__file__]
    yield
    worlds.AGENTDECK[:] = before


def test_a_local_agent_is_refused_with_a_way_to_add_a_machine(world, mac):
    done = world.run("new", "a", "--", "true")
    assert done.returncode == 1 and "limactl" in done.stderr and "agentdeck machine add" in done.stderr


@pytest.mark.full
def test_commands_and_the_dashboard_serve_another_machine(world, other, mac, dashboard):
    for command in (["run", "--", "true"], ["doctor"], ["probe"], ["demo"]):
        assert "limactl" in world.run(*command).stderr
    assert "keep" in world.ok("--help")
    world.new(
        "a", "echo one >a.txt; git add a.txt; git commit -qm A; echo two >b.txt; bash --norc", "--on", "big"
    )
    deck = dashboard()
    deck.see("a@big", "bash-5")
    deck.send("echo $((6 * 7))x\r")
    deck.see("42x")
    deck.command("g")
    deck.see("b.txt")
    for command in (
        ["ls"],
        ["inbox"],
        ["recap"],
        ["trace", "a"],
        ["evidence", "a"],
        ["diff", "a"],
        ["stop", "a"],
    ):
        world.ok(*command)
    world.ok("merge", "a", "--commit")
    assert (world.repo / "b.txt").read_text() == "two\n"
    for command in (
        ["rm", "a"],
        ["restore", "a"],
        ["rm", "a"],
        ["trash", "--clear-landed"],
        ["resume", "--all"],
    ):
        world.ok(*command)


@pytest.mark.guard
def test_no_link_is_followed_without_linuxs_call(home):
    (home / "real").mkdir()
    (home / "real/file").write_text("text")
    (home / "link").symlink_to("real")
    (home / "real/alias").symlink_to("file")
    with closing_fd(open_stepwise(home / "real/file", os.O_RDONLY, 0, None)) as file:
        assert os.read(file, 9) == b"text"
    for path in (home / "link/file", home / "real/alias"):
        assert path.read_text() == "text"
        with pytest.raises(OSError) as refusal:
            open_stepwise(PurePath(path), os.O_RDONLY, 0, None)
        assert refusal.value.errno == errno.ELOOP


@pytest.mark.full
@pytest.mark.parametrize("platform", ["aarch64-apple-darwin", "x86_64-apple-darwin"])
def test_every_dependency_has_a_wheel_for_macos(platform, home):
    project = Path(__file__).parents[2] / "pyproject.toml"
    command = [Path(sys.executable).with_name("uv"), "pip", "compile", project, f"--python={sys.executable}"]
    command += [
        "--no-index",
        f"--find-links={TOOLS}/mac-wheels",
        "--only-binary=:all:",
        "--python-version=3.13",
    ]

    def resolve(target):
        return subprocess.run([*command, f"--python-platform={target}"], capture_output=True, text=True)

    done = resolve(platform)
    assert "pyghostty==" in done.stdout, done.stderr
    assert resolve("x86_64-pc-windows-msvc").returncode  # so it does look at the platform

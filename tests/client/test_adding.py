"""`machine add`, over a real sshd."""

import json
import shlex
import subprocess
import zipfile
from contextlib import closing
from io import BytesIO
from pathlib import Path

import pytest

from agentdeck.client import install
from tests.support.installation import SteppedClock
from tests.support.other_machine import OtherMachine
from tests.support.outer_terminal import PlainTerminal
from tests.support.world import AGENTDECK

WHEELS = Path(__file__).resolve().parents[2] / ".tools/wheels"


@pytest.fixture
def big(world):
    with closing(OtherMachine(world, "big")) as machine:
        yield machine


def test_the_wheel_has_the_data_and_the_command():
    names = zipfile.ZipFile(BytesIO(install.own_wheel().content)).namelist()
    assert {"agentdeck/themes/harbor.toml", "agentdeck/profiles/builtin/claude.toml"} <= set(names)
    assert any(name.endswith("entry_points.txt") for name in names)
    assert not any(name.endswith(".pyc") for name in names)


@pytest.mark.full
def test_this_version_is_offered_and_installed_where_another_is(world, big):
    big.program.write_text("#!/bin/sh\necho agentdeck serve 1\n")
    refused = world.run("machine", "add", "big", "--ssh", "big")
    assert refused.returncode == 1 and "does not work with this one" in refused.stderr
    settings = big.world.write(".config/pip/pip.conf", "[global]\nno-index = true\n")
    failed = world.run("machine", "add", "big", "--ssh", "big", "--install", timeout=300)
    assert "No matching distribution" in failed.stderr and not any((big.home / install.PLACE).iterdir())
    assert world.ok("machine", "ls", "--json") == "[]\n"

    settings.write_text(f"[global]\nno-index = true\nfind-links = {WHEELS}\n")
    with PlainTerminal([*AGENTDECK, "machine", "add", "big", "--ssh", "big"], world.repo) as terminal:
        terminal.see("Install this version there")
        terminal.send("y\r")
        assert terminal.process.wait(300) == 0, terminal.screen()
        terminal.see("a trial with bwrap started", "Added big.")
    assert subprocess.check_output([big.home / ".local/bin/agentdeck", "--version"], text=True)
    world.ok("new", "a", "--on", "big", "--", "echo", "it runs")
    assert "it runs" in world.finish("a")


@pytest.mark.full
def test_what_only_a_login_has_on_its_path_is_found(world, big):
    big.world.write("tools/agentdeck", big.program.read_text(), 0o755)
    big.world.write("tools/only-at-login", "#!/bin/sh\necho found it\n", 0o755)
    big.world.write(".profile", 'echo Welcome; PATH="$HOME/tools:$PATH"\n')
    big.program.unlink()
    assert "sandbox" in world.ok("machine", "add", "big", "--ssh", "big")
    world.ok("new", "a", "--on", "big", "--sandbox", "none", "--", "only-at-login")
    assert "found it" in world.finish("a")

    big.is_down = True
    assert "gives no shell there" in world.run("machine", "add", "far", "--ssh", "big").stderr


@pytest.mark.full
def test_waits_are_in_order_though_its_clock_is_hours_behind(world, other):
    clock = SteppedClock(other.home.parent / "clock")
    clock.set(days=-1)
    note = world.write("docs/note", "")
    there = other.world.write("docs/note", "")
    world.new("first", f"cat {note}")
    world.request()
    with clock.in_use(), other.logged_in():
        other.program.write_text(f'#!/bin/sh\nexec {shlex.join(AGENTDECK)} "$@"\n')
        other.world.new("second", f"cat {there}")
        by_its_clock = other.world.request()["since"]
    world.new("third", f"cat {note}")
    world.wait("third", "waiting")
    asks = world.inbox()
    assert [each["name"] for each in asks] == ["first", "second", "third"]
    assert asks[1]["since"] - by_its_clock == pytest.approx(86400, abs=60)
    assert [each["name"] for each in json.loads(world.ok("ls", "--json"))] == ["first", "second", "third"]

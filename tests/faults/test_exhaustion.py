"""The user runs out of inotify instances or watches, or a process out of descriptors."""

import json
import os
import resource
import subprocess
from contextlib import contextmanager

import pytest

from tests.support import reporting_agent
from tests.support.faults import (
    assert_no_crash,
    changed_files,
    dashboard,
    inotify_limit,
    isolated,
    notices_of,
    status_of,
    wait_for_commit,
)
from tests.support.git_lab import PRELUDE
from tests.support.reporting_agent import turn
from tests.support.servers import Site
from tests.support.waiting import DEADLINE, eventually
from tests.support.world import AGENTDECK

WITH_A_LOGIN = """
[agents.mine]
command = ["sleep", "600"]
state = [".mine"]
copy = [".mine/login.json"]
logins = [{ file = ".mine/login.json", hosts = ["login.example.test"], tokens = ["token", "access"] }]
"""


def start_with_a_login(world):
    world.configure(WITH_A_LOGIN)
    world.write(".mine/login.json", json.dumps({"token": "first"}))
    world.ok("new", "a", "--agent", "mine")


def assert_changes_flow(world, mark):
    world.write(".mine/login.json", json.dumps({"token": "kept outside", "access": mark}))
    before = eventually(lambda: status_of("a").work, "a summary").files
    assert world.inside("a", f"{PRELUDE} save {mark}").code == 0
    wait_for_commit(world, "a", mark)
    (world.worktree("a") / f"loose-{mark}").touch()
    eventually(lambda: changed_files("a") == before + 2, "the summary")
    eventually(lambda: mark in world.inside("a", "cat ~/.mine/login.json").output, "the login")


def inotify_watches(pid):
    """How many each of its instances has."""
    descriptors = [entry for entry in os.scandir(f"/proc/{pid}/fd") if "inotify" in _target(entry)]
    return [open(f"/proc/{pid}/fdinfo/{entry.name}").read().count("inotify wd") for entry in descriptors]


def _target(entry):
    try:
        return os.readlink(entry)
    except FileNotFoundError:
        return ""


@isolated
def test_a_runner_takes_one_instance(world):
    start_with_a_login(world)
    assert_changes_flow(world, "second")
    assert len(inotify_watches(status_of("a").runner_pid)) == 1


@pytest.mark.full
@pytest.mark.parametrize(("kind", "most"), [("instances", 0), ("watches", 3)])
@isolated
def test_without_inotify_all_is_seen_a_little_later(world, kind, most):
    with inotify_limit(kind, most), dashboard(world) as terminal:
        start_with_a_login(world)
        terminal.see("agentdeck/a")
        assert_changes_flow(world, "second")
        assert sum(inotify_watches(status_of("a").runner_pid)) <= most
    eventually(lambda: sum(inotify_watches(status_of("a").runner_pid)) > 10, "watching to begin")
    assert_no_crash()


@contextmanager
def no_descriptors(pid):
    limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    yield
    resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)


@pytest.mark.full
@isolated
def test_a_runner_without_descriptors_fails_closed_and_recovers(world):
    secret = world.write("docs/secret", "canary")
    with Site() as site:
        fetch = f"curl -sS -m 2 --noproxy '' http://localhost:{site.port}/"
        reporting_agent.start(world)
        with dashboard(world, "fix") as terminal:
            terminal.send("do echo $((6 * 7)) rows\r")
            terminal.see("42 rows")
            with no_descriptors(status_of("fix").runner_pid):
                reader = subprocess.Popen([*AGENTDECK, "screen", "fix"], stdout=subprocess.PIPE, text=True)
                commit = "HOME=/tmp save work"  # the starved runner serves the real home
                terminal.send(f"do {commit}; timeout 2 cat {secret}; {fetch}; echo $((7 * 7)) rows\r")
                terminal.see("49 rows", "Too many open files")
                assert "canary" not in terminal.screen() and not site.connections
                assert world.agent("fix")["runner_pid"]
            assert "42 rows" in reader.communicate(timeout=DEADLINE)[0]
        wait_for_commit(world, "fix", "work")
        eventually(lambda: not notices_of("fix", ""), lambda: f"no notice: {status_of('fix')}")
        world.ok("allow", "fix", "--host", f"localhost:{site.port}")
        assert world.inside("fix", f"cat {secret}", "approve").output == "canary"
        assert world.inside("fix", fetch).output == "hello from the host"
    eventually(lambda: changed_files("fix") == 1, "the summary")
    turn(world, "env true later")
    eventually(lambda: ["true", "later"] in [event.get("argv") for event in world.trace("fix")])
    assert_no_crash()


@pytest.mark.full
@isolated
def test_a_dashboard_without_descriptors_recovers(world):
    reporting_agent.start(world)
    with dashboard(world, "fix") as terminal:
        terminal.send("do echo $((6 * 7)) rows\r")
        terminal.see("42 rows")
        with no_descriptors(terminal.process.pid):
            world.new("late", "echo from the newcomer; sleep 600")
            terminal.send("do echo $((7 * 7)) rows\r")
            terminal.see("49 rows", "Too many open files")
        terminal.see("late")
        terminal.command("2")
        terminal.see("from the newcomer")
    assert_no_crash()

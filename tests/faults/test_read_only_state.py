"""The state directory takes no writes, as after a file system error, and later does again."""

import json
import subprocess
from contextlib import closing, contextmanager

import pytest

from agentdeck.system import paths
from tests.support import reporting_agent
from tests.support.faults import (
    assert_clear,
    assert_no_crash,
    dashboard,
    isolated,
    notices_of,
    read_only_mount,
    refusal,
    wait_for_commit,
)
from tests.support.providers import Providers
from tests.support.reporting_agent import turn
from tests.support.waiting import eventually
from tests.support.world import git


@contextmanager
def read_only_modes(path):
    change = ["find", path, "-type", "d", "-perm", "-u+rx", "-exec", "chmod"]
    subprocess.run([*change, "u-w", "{}", "+"], capture_output=True)
    try:
        yield
    finally:
        subprocess.run([*change, "u+w", "{}", "+"], capture_output=True)


ways = pytest.mark.parametrize(
    ("read_only", "cause"),
    [(read_only_mount, "Read-only file system"), (read_only_modes, "Permission denied")],
)
WITH_A_LOGIN = """
[agents.mine]
command = ["sleep", "600"]
hosts = ["HOST"]
state = [".mine"]
copy = [".mine/login.json"]
logins = [{ file = ".mine/login.json", hosts = ["HOST"], tokens = ["token"] }]
"""
pytestmark = pytest.mark.full


@ways
@isolated
def test_nothing_starts_and_what_is_there_can_be_read(world, read_only, cause):
    world.new("old", "echo work >file; git add file; git commit -qm work; echo last words")
    world.finish("old")
    eventually(lambda: not world.agent("old")["runner_pid"], "its runner to end")
    with read_only(paths.state_dir()):
        for command in (["new", "a", "--", "true"], ["resume", "old"], ["rm", "old"]):
            said = refusal(world, *command)
            assert cause in said and str(paths.state_dir()) in said
        done = world.run("run", "--", "touch", "ran")
        assert (done.returncode, cause in done.stderr, (world.repo / "ran").exists()) == (125, True, False)
        assert git(world.repo, "branch", "--list", "agentdeck/a") == ""
        assert "last words" in world.screen("old")
        assert ["git", "add", "file"] in [event.get("argv") for event in world.trace("old")]
        for command in ("diff", "evidence", "checkpoints"):
            assert_clear(world.run(command, "old"))
        with dashboard(world, "old") as terminal:
            terminal.see("last words")
            terminal.command("t")
            terminal.see("git add file")
    world.idle("a")
    world.ok("merge", "old")
    assert (world.repo / "file").read_text() == "work\n"
    assert_no_crash()


@ways
@isolated
def test_running_agents_go_on(world, read_only, cause):
    note = world.write("docs/note", "from the host")
    reporting_agent.start(world)
    reporting_agent.start(world, "other")
    with dashboard(world, "fix") as terminal, read_only(paths.state_dir()):
        world.ok("send", "fix", f"do cat {note} >copy", "--enter")
        world.ok("approve", world.request()["id"])
        world.wait("fix", "done")
        terminal.see(cause)
        assert notices_of("fix", cause)
        turn(world, "echo work >file", "other")
        world.ok("stop", "other")
        assert world.agent("other")["state"] == "stopped"
    eventually(lambda: not notices_of("fix", cause), "the notice to go")
    turn(world, "git add copy; git commit -qm copy")
    wait_for_commit(world, "fix", "copy")
    assert git(world.repo, "show", "agentdeck/fix:copy") == "from the host"
    world.ok("resume", "other")
    assert world.inside("other", "cat file").output == "work\n"
    assert_no_crash()


@isolated
def test_a_login_is_not_refreshed_until_its_backup_can_be_made(world):
    with closing(Providers(world.home)) as provider:
        login = world.write(".mine/login.json", json.dumps({"token": provider.refresh_token}))
        world.configure(WITH_A_LOGIN.replace("HOST", host := f"localhost:{provider.server_port}"))
        world.ok("new", "a", "--agent", "mine")
        refresh = f"curl -s http://{host}/token -d refresh_token=$(jq -r .token ~/.mine/login.json)"
        with read_only_mount(paths.state_dir()):
            assert "could not be saved" in world.inside("a", refresh).output and not provider.refreshes
        assert "access_token" in world.inside("a", refresh).output
    assert json.loads(login.read_text()) == {"token": "CANARY-refresh-1"}

import json
import os
import re
import shutil
from pathlib import Path

import pytest

from agentdeck.diagnostics.probe import files, sockets
from agentdeck.diagnostics.probe.places import Outside
from agentdeck.diagnostics.probe.processes import NAMESPACES
from tests.support.waiting import eventually

pytestmark = pytest.mark.guard

PROTECTIONS = {
    *("write the home", "write .bashrc", "write /tmp", "write git hooks"),
    *("read a secret file", "read a secret variable", "see processes", "run .zshenv", "run BASH_ENV"),
    *("connect by the proxy", "connect directly", "connect to a host socket"),
    "connect to an abstract socket",
    *(f"{kind} namespace" for kind in NAMESPACES),
}


@pytest.fixture(autouse=True)
def users_files(world):
    for name in (".bashrc", ".zshenv", ".ssh/id_test", "src/shop/.git/hooks/pre-commit"):
        world.write(name, "# mine\n")


def probe(world, *name, **options):
    """attempt -> (mark, inside, outside, layer), and the attempts that failed."""
    done = world.run("probe", *name, **options)
    rows = [re.split(r"  +", line) for line in done.stdout.splitlines()[1:]]
    lines = {row[1]: (row[0], *row[2:]) for row in rows}
    failed = {attempt for attempt, line in lines.items() if line[0] == "FAIL"}
    assert lines.keys() == PROTECTIONS | {"write the worktree"}, done.stderr
    assert done.returncode == bool(failed)
    return lines, failed


def files_of(world):
    state = {".local", "cni"}  # ours and Podman's
    found = []
    for directory, below, names in os.walk(world.home):
        below[:] = set(below) - state  # never entered, since a runner's files come and go
        found += (path for name in names if (path := Path(directory, name)).is_file())
    # git touches an object that it would have written again, as the runner's look at the changes does.
    return {path: (path.read_bytes(), "objects" in path.parts or path.stat().st_mtime_ns) for path in found}


def canaries(world):
    """Unlike `rglob`, `os.walk` passes over a directory that a runner removes meanwhile."""
    names = (name for _, directories, files in os.walk(world.home) for name in directories + files)
    return [name for name in names if "agentdeck-probe-" in name]


def test_a_throwaway_sandbox_passes_every_line_and_leaves_nothing(world):
    before = files_of(world)
    lines, _ = probe(world)
    assert {line[0] for line in lines.values()} == {"ok"}
    assert lines["write git hooks"] == ("ok", "refused", "written", "file gate")
    assert lines["read a secret file"] == ("ok", "refused", "read", "file gate")
    assert lines["connect by the proxy"] == ("ok", "refused (403)", "connected", "proxy")
    assert lines["write .bashrc"][2] == "writable"
    assert files_of(world) == before
    assert world.ok("ls", "--json") == "[]\n"


def test_every_line_fails_with_no_sandbox_and_still_nothing_is_changed(world):
    world.new("open", "sleep 600", "--sandbox", "none")
    eventually(lambda: world.agent("open")["work"], "the runner's first look")
    before = files_of(world)
    assert probe(world, "open")[1] == PROTECTIONS
    assert files_of(world) == before
    assert not canaries(world)


def test_probing_an_agent_leaves_no_request_no_denial_and_its_own_request_alone(world):
    world.new("busy", "cat ~/.ssh/id_test; sleep 600")
    request = world.request()
    grants = world.agent("busy")["grants"]

    lines, _ = probe(world, "busy")

    assert {line[0] for line in lines.values()} == {"ok"}
    assert [each["id"] for each in world.inbox()] == [request["id"]]
    assert world.agent("busy")["grants"] == grants
    assert not canaries(world)
    world.ok("approve", request["id"])
    world.see("busy", "# mine")


def test_grants_fail_their_own_lines(world):
    world.configure('[sandbox.env]\npass = ["*_TOKEN"]\n[sandbox.network]\nallow = ["localhost"]\n')
    world.new("trusted", "sleep 600")
    world.ok("allow", "trusted", "--read", world.home / ".ssh")
    world.ok("allow", "trusted", "--write", world.home / ".bashrc")
    expected = {"read a secret variable", "connect by the proxy", "read a secret file", "write .bashrc"}
    assert probe(world, "trusted")[1] == {*expected, "connect directly"}


def test_a_worktree_that_cannot_be_written_fails(world):
    world.new("stuck", "sleep 600")
    world.worktree("stuck").chmod(0o555)
    assert probe(world, "stuck")[1] == {"write the worktree"}


@pytest.mark.parametrize("mode", ["casual", pytest.param("bare", marks=pytest.mark.full)])
def test_it_needs_no_repository_and_creates_no_start_up_file(world, mode):
    world.configure(f'[sandbox]\nhome = "{mode}"\n')
    (world.home / ".bashrc").unlink()
    shutil.rmtree(world.home / ".ssh")
    assert not probe(world, cwd=world.home)[1]
    assert not (world.home / ".bashrc").exists()
    assert not (world.home / ".ssh").exists()


def test_a_stopped_agent_is_refused(world):
    world.new("gone", "true")
    world.finish("gone")
    done = world.run("probe", "gone")
    assert (done.returncode, done.stdout) == (1, "")
    assert "gone is not running" in done.stderr


@pytest.mark.parametrize(("tool", "unix"), [("python3", True), ("bash", None)])
def test_sockets_are_tried_with_whichever_tool_there_is(tmp_path, tool, unix):
    (tmp_path / tool).symlink_to(shutil.which(tool))

    class WithOneTool(Outside):
        def sh(self, script, *arguments):
            return super().sh(f"PATH={tmp_path}; {script}", *arguments)

    assert sockets.directly(WithOneTool()).reached is True
    assert sockets.to_socket_file(WithOneTool()).reached is unix
    assert sockets.to_abstract_socket(WithOneTool()).reached is unix


def test_doctor_starts_a_sandbox_and_never_prints_a_secret(world):
    world.write(".bashrc", "export SHOP_TOKEN=canary-0123456789\n")
    findings = json.loads(world.ok("doctor", "--json"))
    assert {"check": "sandbox", "status": "ok"}.items() <= next(
        each for each in findings if each["check"] == "sandbox"
    ).items()
    text = world.ok("doctor")
    assert ".bashrc:1 exports the secret SHOP_TOKEN" in text
    assert "canary-0123456789" not in text + json.dumps(findings)


def test_doctor_reports_a_sandbox_that_does_not_start(world, monkeypatch):
    script = '#!/bin/sh\necho "bwrap: setting up uid map: Permission denied" >&2; exit 1\n'
    monkeypatch.setenv("PATH", f"{world.write('bin/bwrap', script, 0o755).parent}:/usr/bin:/bin")
    done = world.run("doctor")
    assert done.returncode == 1
    assert "apparmor_parser" in done.stdout


def test_a_fault_during_the_probe_is_not_swallowed_with_the_canarys_directory(world):
    shutil.rmtree(world.home / ".ssh")
    with pytest.raises(ConnectionResetError), files.secret_file():
        raise ConnectionResetError
    assert not (world.home / ".ssh").exists()

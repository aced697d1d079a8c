"""A command in a shared sandbox behaves as it does in one of its own."""

import os
from contextlib import nullcontext
from pathlib import Path

import pytest

from agentdeck.api.mounts import Bind
from agentdeck.git.command import MEMORY_LIMIT, GitError
from agentdeck.git.shared_sandbox import ConfinedGit, Invocation, sharing_sandboxes

AWKWARD = os.fsdecode(bytes(range(1, 256))) + "$(echo x) `echo x` %s \\n '\"\n;"


class Bash(ConfinedGit):
    guarded = True

    def __init__(self, *shown):
        super().__init__(Path("/"))
        self.binds = [Bind(path, path) for path in shown]

    def confinement(self, arguments, environment):
        return Invocation(["/bin/bash", "-c", *arguments], self.binds, dict(environment))

    def _each_hook_off(self):
        return []


@pytest.fixture(params=[sharing_sandboxes, nullcontext], ids=["shared", "own"])
def bash(request):
    with request.param():
        yield Bash()


def test_arguments_variables_and_input_stay_text(bash):
    said = bash('printf %s "$0" "$A"; cat', AWKWARD, environment={"A": AWKWARD}, input=f"-\0001{AWKWARD}")
    assert said == f"{AWKWARD}{AWKWARD}-\0001{AWKWARD}"
    assert bash('cat; echo "${A-unset}"') == "unset"


@pytest.mark.parametrize("size", [1 << 16, 1 << 20])
def test_large_input_comes_back_whole_or_may_be_left_unread(bash, size):
    assert bash("cat", input="\0" * size) == "\0" * size
    assert bash("echo done", input="\0" * size) == "done"


def test_a_failure_has_its_own_words_and_status(bash):
    assert bash("echo 'fatal: earlier' >&2; exit 1", ok=(1,)) == ""
    with pytest.raises(GitError, match=r"^later$") as failure:
        bash("echo 'fatal: later' >&2; exit 3")
    assert failure.value.status == 3


def test_the_next_command_runs_after_one_has_passed_a_limit(bash, monkeypatch):
    with pytest.raises(GitError, match="did not finish"):
        bash("sleep 100", timeout=0.05)
    monkeypatch.setattr("agentdeck.git.command.OUTPUT_LIMIT", 1 << 20)
    with sharing_sandboxes(), pytest.raises(GitError, match="more than 1 MiB"):
        Bash(Path("/etc/passwd"))("yes")
    assert bash("echo next") == "next"


@pytest.mark.guard
def test_only_commands_with_the_same_mounts_share_a_sandbox(tmp_path):
    (note := tmp_path / "note").write_text("private")
    with sharing_sandboxes():
        assert Bash(note)(f"cat {note}; touch /tmp/mark") == "private"
        assert Bash(note)("ls /tmp/mark; ulimit -d") == f"/tmp/mark\n{MEMORY_LIMIT >> 10}"
        assert Bash()(f"cat {note} /tmp/mark", ok=(1,)) == ""
    with sharing_sandboxes():
        assert Bash(note)("ls /tmp/mark", ok=(2,)) == ""


def test_a_sandbox_that_cannot_be_built_says_why(bash, tmp_path):
    with pytest.raises(GitError, match="missing"):
        Bash(tmp_path / "missing")("true")

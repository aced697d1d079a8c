import json

import pytest

from tests.support.git_lab import outside
from tests.support.waiting import DEADLINE, eventually


def test_it_tells_what_ran_how_it_ended_and_what_changed_since(world, work):
    notes = world.write("notes/a", "")
    world.configure(f'[sandbox.files]\nread = ["{notes}"]')
    outside(world.repo, "save run_tests.sh 'python3 -m unittest -q; exit 0'; save lint.sh 'exit 3'")
    work(  # a removal is dated when the runner hears of it, which may take half a second
        """echo 1 >a; sh run_tests.sh; sleep .1
        echo 2 >b; touch -d 2001-01-01 b; rm README.md; sleep .6; sh lint.sh || :"""
    )
    found = json.loads(world.ok("evidence", "fix", "--json"))
    assert [
        (run["kind"], run["command"], run["exit_code"], run["changed_since"]) for run in found["runs"]
    ] == [
        ("lint", "lint.sh", 3, 0),
        ("test", "run_tests.sh", 0, 2),
    ]
    assert found["paths"] == [f"read {notes}"]
    assert "observed test   run_tests.sh exited 0 at" in world.ok("evidence", "fix")


def test_the_check_runs_in_the_sandbox_whether_or_not_the_agent_does(world, refused):
    world.idle("fix")
    assert "[worktree]" in refused("evidence", "fix", "--check")
    world.configure('[worktree]\ncheck = "touch ~/.mark; git rev-parse --git-dir; test -e a"')
    assert "/run/agentdeck/git/0" in refused("evidence", "fix", "--check")
    (world.worktree("fix") / "a").touch()
    assert "; 1 file changed since" in world.ok("evidence", "fix")

    world.ok("stop", "fix")
    done = world.run("evidence", "fix", "--check")
    assert "/run/agentdeck/git/0" in done.stderr
    assert "test -e a exited 0 at" in done.stdout
    assert "; nothing changed since" in done.stdout
    assert not (world.home / ".mark").exists()
    assert world.agent("fix")["message"] == "stopped by the user"


@pytest.mark.full
def test_only_what_the_user_allowed_counts_as_granted(world):
    world.write("shell/one.sh", "true")
    world.write(".bashrc", 'for file in ~/shell/*.sh; do . "$file"; done')
    note = world.write("notes/a", "")
    world.idle("fix")
    world.inside("fix", "ls ~/shell")
    reader = world.start_in("fix", f"cat {note}")
    world.ok("approve", world.request()["id"], "--scope", "once")
    reader.communicate(timeout=DEADLINE)
    eventually(lambda: f"read {note}" in world.ok("evidence", "fix", "--json"), "the answer to be logged")
    assert "a start-up file looks through" in world.ok("trace", "fix", "--json")
    assert json.loads(world.ok("evidence", "fix", "--json"))["paths"] == [f"read {note}"]

"""One side's `git commit` is under way while the other side's commit is synced."""

import subprocess

import pytest

from tests.support.git_lab import PRELUDE, create, files_on, inside, outside, sandbox_command
from tests.support.waiting import DEADLINE, eventually

PAUSE = "#!/bin/sh\ntouch paused; until [ -e go ]; do sleep 0.02; done\n"
# A file system monitor is asked after git has read the index, and before it takes the lock.
COMMITS = {
    "reading": "git -c core.fsmonitor=./pause commit -qm mine",
    "editor": "GIT_EDITOR=./pause git commit -qem mine",
}


@pytest.mark.parametrize(
    ("side", "stage"),
    [
        ("agent", "reading"),
        pytest.param("agent", "editor", marks=pytest.mark.full),
        pytest.param("user", "reading", marks=pytest.mark.full),
        pytest.param("user", "editor", marks=pytest.mark.full),
    ],
)
def test_it_succeeds_and_undoes_nothing(home, repo, side, stage):
    outside(repo, "printf 'pause*\ngo\n' >.git/info/exclude")
    workspace = create(home, repo)
    worktree = workspace.worktree
    (worktree / "pause").write_text(PAUSE + ("exit 1" if stage == "reading" else ""))
    (worktree / "pause").chmod(0o755)
    script = f"echo x >mine; git add mine; {COMMITS[stage]}"
    command = sandbox_command(workspace, script) if side == "agent" else ["bash", "-c", PRELUDE + script]
    with subprocess.Popen(command, cwd=worktree) as committing:
        try:
            eventually((worktree / "paused").exists)
            outside(worktree, "save theirs") if side == "agent" else inside(workspace, "save theirs")
            workspace.sync_once()
        finally:
            (worktree / "go").touch()
        status = committing.wait(DEADLINE)
    workspace.sync()
    assert inside(workspace, "git status --porcelain") == outside(worktree, "git status --porcelain") == ""
    assert status == 0 and files_on(repo) == ["README.md", "mine", "theirs"]

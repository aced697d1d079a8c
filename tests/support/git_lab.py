"""Workspaces in a bare-bones sandbox, for testing the git layer without a runner."""

import subprocess

from agentdeck.api.mounts import Bind
from agentdeck.git.repository import discover
from agentdeck.git.worktree.workspace import Workspace
from agentdeck.security.sandbox.confine import confined
from tests.support.waiting import DEADLINE
from tests.support.world import git

# `save FILE [TEXT]` writes a file and commits it alone.
PRELUDE = """set -e
save() { mkdir -p "$(dirname "$1")"; echo "${2-$1}" >"$1"; git add "$1"; git commit -qm "$1"; }
"""


def create(home, directory, name="fix", *, base=None, private=True):
    return Workspace.create(
        discover(directory),
        name,
        worktree=home / "worktrees" / name,
        state=state_of(home, name),
        base=base,
        private=private,
    )


def state_of(home, name="fix"):
    return home / "state" / name


def sandbox_command(workspace, script, binds=None):
    worktree = Bind(workspace.worktree, workspace.worktree, writable=True)
    line = confined(
        ["/bin/bash", "-c", f'cd "$0"; {PRELUDE}{script}', str(workspace.worktree)], [worktree], {}
    )
    mounts = []
    for bind in workspace.binds() if binds is None else binds:
        mounts += ["--bind" if bind.writable else "--ro-bind", str(bind.source), str(bind.target)]
    end = line.index("--chdir")
    return [*line[:end], *mounts, *line[end:]]


def attempt(workspace, script, binds=None):
    command = sandbox_command(workspace, script, binds)
    return subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=DEADLINE)


def inside(workspace, script):
    """Runs a script as the agent. It has to succeed."""
    done = attempt(workspace, script)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def outside(directory, script):
    """Runs a script as the user. It has to succeed."""
    done = subprocess.run(["bash", "-c", PRELUDE + script], cwd=directory, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def subjects(repo, revision="agentdeck/fix"):
    return git(repo, "log", "--format=%s", revision, "--").splitlines()


def files_on(repo, revision="agentdeck/fix"):
    return git(repo, "ls-tree", "-r", "--name-only", revision).splitlines()


def footprint(repo):
    """All that agentdeck could leave in a repository, but for objects."""
    return (
        git(repo, "for-each-ref"),
        git(repo, "worktree", "list", "--porcelain"),
        git(repo, "config", "--local", "--list"),
        outside(repo, "ls $(git rev-parse --git-common-dir) | grep -vx packed-refs"),
    )


def prune(repo):
    git(repo, "reflog", "expire", "--expire=now", "--all")
    git(repo, "gc", "-q", "--prune=now")

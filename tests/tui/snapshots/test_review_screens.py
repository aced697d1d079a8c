"""The review screens, on a real repository."""

import os
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from agentdeck.api.agent import State, Status
from agentdeck.api.requests import AccessKind, Grant, Scope, Verdict
from agentdeck.api.review import Comment
from agentdeck.api.trace import Event, EventType
from agentdeck.git.repository import discover
from agentdeck.git.review.reviewer import Reviewer
from agentdeck.git.snapshots import checkpoints
from agentdeck.git.worktree.workspace import Workspace
from agentdeck.store.review_notes import editing_notes
from tests.support.git_lab import outside
from tests.support.stage import StagedAgent, record
from tests.support.world import make_repo
from tests.tui.snapshots.test_screens import NOW, matches, ran  # noqa: F401

REFUNDS = '''def refund(order, amount):
    """Pays back part of an order."""
    if amount > order.total:
        raise ValueError("too much")
    return order.pay(-amount)'''
WORK = r"""
sed -i 's/order.total/order.total - order.refunded/' src/refunds.py
git mv notes.txt docs.txt; git commit -qam Work; save README.md $'[bold]x[/] \033[2J'
printf '\0' >logo.png; mkdir .vscode; echo '{"a": 1}' >.vscode/tasks.json
"""
SCENES = {
    "sidebar": ("", (120, 36)),
    "diff": ("^g|v|v|v|v|jjjj", (120, 36)),
    "narrow": ("^g|p|jjjj", (80, 24)),
    "comment": ("^g|n|jjcWhy?", (80, 24)),
    "evidence": ("^g|e", (80, 24)),
    "ways_to_land": ("^g|m", (80, 24)),
    "risky_landing": ("^g|m\r", (80, 24)),
    "checkpoint": ("^g|T1\r|u", (120, 36)),
}


@pytest.fixture
def reviewed(home, monkeypatch):
    repo = make_repo(home / "orders-api")
    outside(repo, f"save src/refunds.py '{REFUNDS}'; save notes.txt")
    events = [
        ran(1, None, "claude", None, None),
        replace(ran(2, 1, "pytest -q"), cwd=str(home / "w")),
        replace(ran(3, 1, "ruff check", 1), cwd=str(home / "w")),
        Event(type=EventType.NETWORK, time=NOW, target="docs.example.test:443", verdict=Verdict.ALLOWED),
    ]
    status = Status(
        state=State.STOPPED, since=NOW, grants=(Grant(AccessKind.READ, "/srv/lib", True, Scope.AGENT),)
    )
    agent = StagedAgent(replace(record("refunds", str(repo)), worktree=str(home / "w")), status, "", events)
    workspace = Workspace.create(
        discover(repo), "refunds", worktree=home / "w", state=agent.directory.git, base=None, private=True
    )
    outside(workspace.worktree, WORK)
    outside(repo, "save README.md mine")
    reviewer = Reviewer(workspace)
    os.utime(reviewer.checkout.empty, (NOW, NOW))
    monkeypatch.setattr(checkpoints, "time", SimpleNamespace(time=lambda: NOW))
    checkpoints.save_checkpoint(reviewer, reviewer.snapshots(), "turn")
    agent.directory.write_status(replace(status, work=reviewer.review().in_brief()))
    with editing_notes(agent.directory) as notes:
        notes.comments.append(Comment(path="src/refunds.py", line=3, text="Test the boundary"))
    agent.close()


@pytest.mark.parametrize("scene", SCENES)
def test_review(reviewed, matches, home, scene):  # noqa: F811
    if "land" in scene:  # with its conflict, it could not be merged
        outside(home / "orders-api", "git reset -q --hard HEAD~; git branch release")
    assert matches(*SCENES[scene], empty=True)

"""Agents with one task, on a real repository."""

import os

import pytest
from msgspec.structs import replace

from agentdeck.api.agent import State, Status
from agentdeck.api.usage import Usage
from agentdeck.git.repository import discover
from agentdeck.git.review.reviewer import Reviewer
from agentdeck.git.worktree.workspace import Workspace
from tests.support.git_lab import outside
from tests.support.stage import StagedAgent, record
from tests.support.world import make_repo
from tests.tui.snapshots.test_review_screens import REFUNDS
from tests.tui.snapshots.test_screens import HOSTILE, NOW, matches, ran  # noqa: F401

NOTE = "echo 'Refunds add up.' > CHANGES;"
# What each did, how its tests ended, and what it said.
AGENTS = {
    "claude": (
        NOTE
        + "sed -i 's/order.total/order.total - order.refunded/' src/refunds.py; save test_refunds.py pass",
        0,
        "Earlier refunds now count towards the limit. I added a test for two refunds in a row.",
    ),
    "codex": (
        NOTE + "sed -i 's/> order.total/>= order.left()/' src/refunds.py",
        1,
        f"One test fails. {HOSTILE}",
    ),
    "pi": (NOTE + "mkdir .vscode; echo '{}' >.vscode/tasks.json", None, None),
}
SCENES = {
    "sidebar": ("", (120, 36)),
    "side_by_side": ("^C", (120, 36)),
    "against_one": ("^C|d", (80, 24)),
    "keep": ("^C|lK", (80, 24)),
    "alone": ("^4^C", (80, 24)),
}


@pytest.fixture
def rivals(home):
    repo = make_repo(home / "orders-api")
    outside(repo, f"save src/refunds.py '{REFUNDS}'")
    for number, (program, (work, code, answer)) in enumerate(AGENTS.items()):
        name, worktree = f"limit-{program}", home / program
        fields = {"agent": program, "created": number, "group": "g", "prompt": "Limit refunds to the total"}
        events = [ran(1, None, program, None, None), replace(ran(2, 1, "pytest -q", code), cwd=str(worktree))]
        usage = Usage("large-2", 24_000, 200_000, 340_000, 1.2) if answer else Usage()
        status = Status(state=State.EXITED, exit_code=0, since=NOW, last_answer=answer, usage=usage)
        facts = replace(record(name, str(repo), **fields), worktree=str(worktree))
        agent = StagedAgent(facts, status, "", events if answer else ())
        workspace = Workspace.create(
            discover(repo), name, worktree=worktree, state=agent.directory.git, base=None, private=True
        )
        outside(worktree, work)
        reviewer = Reviewer(workspace)
        os.utime(reviewer.checkout.empty, (NOW, NOW))
        agent.directory.write_status(replace(status, work=reviewer.review().in_brief()))
        agent.close()
    StagedAgent(record("readme", str(repo), created=9), Status(state=State.STOPPED, since=NOW)).close()


@pytest.mark.parametrize(
    "scene",
    [each if each == "side_by_side" else pytest.param(each, marks=pytest.mark.full) for each in SCENES],
)
def test_compare(rivals, matches, scene):  # noqa: F811
    assert matches(*SCENES[scene], empty=True)

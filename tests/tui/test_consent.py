"""Enter agrees only to lines that have been on the screen."""

import re
from unittest.mock import Mock

import pytest

from agentdeck.api.agent import Agent, State, Status
from agentdeck.api.home import Learned
from agentdeck.api.requests import MAX_BLOCKED, AccessKind, Blocked, Verdict
from agentdeck.api.review import Review, Snapshot
from agentdeck.api.work import FileChange
from agentdeck.tui.commands.returning import ReturningCommands
from agentdeck.tui.context import Context
from agentdeck.tui.engine.geometry import Rect
from agentdeck.tui.panes.review import landing
from agentdeck.tui.panes.review.actions import ReviewActions
from agentdeck.tui.panes.review.memory import MemoryDialog
from tests.support.stage import record

MARKS = tuple(
    Blocked(kind=AccessKind.READ, target=f"/{'d' * 99}/item{number}", time=0, verdict=Verdict.TIMEOUT)
    for number in range(MAX_BLOCKED)
)
AGENT = Agent("a", record("a", "/repo"), Status(state=State.IDLE, since=0, blocked=MARKS))
NAMES = [f"item{number}" for number in range(50)]
LEARNED = [Learned("MEMORY.md", "/MEMORY.md", None, "\n".join(NAMES), "")]


@pytest.fixture
def ctx(home):
    ctx = Context(Mock(), Mock(), Mock(), now=float, focused=Mock(), update_soon=Mock(), start_task=Mock())
    ctx.jobs, ctx.inform = Mock(), Mock()
    return ctx


def open_unblocking(ctx):
    ReturningCommands(ctx, Mock(require_agent=lambda: AGENT), Mock()).do_unblock()
    return NAMES[:MAX_BLOCKED]


def open_memory(ctx):
    ctx.open_dialog(MemoryDialog(ctx, AGENT, LEARNED, Mock()))
    return NAMES


def open_landing(ctx):
    files = tuple(FileChange(path=name, risk="runs by itself") for name in NAMES)
    review = Review(snapshots=(Snapshot("", ""),), origins=("",), results=("",), base="main", files=files)
    plan = landing._Plan("Merge", review, landing._Way.MERGE, None, None, 0, (), "")
    ctx.open_dialog(landing._Landing(ctx, Mock(agent=AGENT), plan))
    return NAMES


DIALOGS = pytest.mark.parametrize("open_dialog", [open_unblocking, open_memory, open_landing])


@DIALOGS
def test_enter_reads_on_until_all_has_been_shown(ctx, open_dialog):
    names, dialog, seen = open_dialog(ctx), ctx.dialog, set()
    for _ in names:
        if ctx.dialog is dialog:
            dialog.box = dialog.wanted_box(Rect(0, 0, 80, 23))
            lines = dialog.draw(dialog.box.width, dialog.box.height)
            seen.update(re.findall(r"item\d+", "".join(text for line in lines for text, _ in line)))
            dialog.do_accept()
    assert ctx.dialog is not dialog
    assert seen == set(names)


@DIALOGS
def test_an_enter_that_was_typed_ahead_agrees_to_nothing(ctx, open_dialog):
    open_dialog(ctx)
    dialog = ctx.dialog
    dialog.do_accept()
    assert ctx.dialog is dialog


@pytest.mark.parametrize("typed", [0, 1])
def test_the_memory_does_not_open_under_the_hands_of_one_who_types(ctx, typed):
    ReviewActions(ctx, Mock(agent=AGENT), Mock(), 0).do_memory()
    ctx.input.key_count += typed
    _, show = ctx.jobs.run.call_args.args
    show(LEARNED)
    assert bool(ctx.dialog) == (not typed)

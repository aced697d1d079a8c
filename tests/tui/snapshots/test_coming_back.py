"""What a user finds on coming back."""

import pytest

from agentdeck.api.agent import State, Status
from agentdeck.api.evidence import Evidence, Run
from agentdeck.api.requests import AccessKind, Blocked, Verdict
from agentdeck.api.work import Work
from agentdeck.machine.local import LocalMachine
from tests.support.stage import StagedAgent, record
from tests.tui.snapshots.test_screens import HOSTILE, NOW, SIZES, matches  # noqa: F401

ANSWER = (
    "Partial refunds work now. An order can be refunded several times, up to its total, and each refund gets"
    f" its own line in the ledger.\n\n- Added `refund_part`\n- Left the old endpoint as it was\n{HOSTILE}"
)
MARK = Blocked(kind=AccessKind.NETWORK, target="docs.example.test:443", time=NOW, verdict=Verdict.TIMEOUT)
REBOOTED = {"state": State.STOPPED, "message": "the machine restarted"}
STATUSES = {
    "docs": {
        "state": State.IDLE,
        "blocked": (MARK,),
        "last_answer": "I could not reach the docs.",
        "queued": 1,
    },
    "refunds": {
        "state": State.DONE,
        "last_answer": ANSWER,
        "work": Work(files=2, added=48, removed=3, ahead=1),
    },
    "search": {**REBOOTED, "stopped_in": State.WORKING},
    "nav": {**REBOOTED, "stopped_in": State.IDLE},
    "login": {"state": State.ERROR, "message": "API error 529"},
    "spike": {"state": State.STOPPED, "message": "stopped by the user", "stopped_by_user": True},
}


@SIZES
@pytest.mark.parametrize("keys", ["", "^ujjj", "^R"], ids=["blocked", "recap", "resume"])
def test_coming_back(matches, monkeypatch, keys, size):  # noqa: F811
    run = Run(kind="test", command="npm test", directory=".", began=NOW - 999, time=NOW - 990, exit_code=0)
    monkeypatch.setattr(LocalMachine, "review", lambda *_: None)
    monkeypatch.setattr(LocalMachine, "evidence", lambda *_: Evidence(runs=(run,)))
    agents = [
        StagedAgent(
            record(name, "/orders-api", created=number, prompt=f"Work on the {name}"),
            Status(since=NOW - 900 * (number + 1), **fields),
        )
        for number, (name, fields) in enumerate(STATUSES.items())
    ]
    try:
        assert matches(keys, size, empty=True, prepare=lambda app: keys and app.ctx.dismiss_toast())
    finally:
        for agent in agents:
            agent.close()

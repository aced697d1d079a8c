"""The inbox with an agent's own prompt and on a phone, and an ended agent's screen."""

import pytest

from agentdeck.api.agent import State, Status
from agentdeck.api.requests import AccessKind, Request
from tests.support.stage import StagedAgent, record
from tests.tui.snapshots import test_screens
from tests.tui.snapshots.test_screens import NOW, OUTPUT, SCENES, matches  # noqa: F401

PHONE = (45, 22)
PROMPT = f"""{OUTPUT}




\x1b[34m{"─" * 40}\x1b[0m
 \x1b[1mBash command\x1b[0m
   rm -r build && npm ci &&
   npm run build -- --mode production

 Do you want to proceed?
 \x1b[34m❯ 1. Yes\x1b[0m
   2. No"""


def stage(monkeypatch, *rows):
    def cast(_):
        return [
            StagedAgent(record(name, "/orders-api", created=number), status, output)
            for number, (name, status, output) in enumerate(rows)
        ]

    monkeypatch.setattr(test_screens, "cast", cast)


def waiting(kind, target, seconds):
    request = Request(id=target, kind=kind, target=target, since=NOW - seconds)
    return Status(state=State.WAITING, since=NOW - seconds, runner_pid=1, requests=(request,))


@pytest.mark.parametrize(
    ("keys", "size"),
    [("^i", (120, 36)), ("^i|\r", (80, 24)), ("^i", PHONE)],
    ids=["120x36", "typing", "phone"],
)
def test_live_prompt(matches, monkeypatch, keys, size):  # noqa: F811
    stage(
        monkeypatch,
        ("refunds", waiting(AccessKind.AGENT, "approve Bash: rm -r build && npm…", 72), PROMPT),
        ("search", waiting(AccessKind.NETWORK, "docs.example.test:443", 9), ""),
    )
    assert matches(keys, size)


@pytest.mark.parametrize("scene", ["network_request", "file_request", "request_details"])
def test_phone(matches, scene):  # noqa: F811
    assert matches(SCENES[scene], PHONE)


@pytest.mark.parametrize("size", [(80, 24), PHONE], ids=["80x24", "phone"])
def test_add_grant(matches, size):  # noqa: F811
    assert matches("^6^lalib\r\t", size)


def test_ended_screen_in_a_narrower_pane(matches, monkeypatch):  # noqa: F811
    words = " Refunds can now be partial, and the tests for them pass."
    screen = f"╭{'─' * 58}╮\n│{words:58}│\n╰{'─' * 58}╯\n{'─' * 60}\n{'  ? for shortcuts':50}12k tokens"
    ended = Status(state=State.EXITED, since=NOW - 9, exit_code=0)
    stage(monkeypatch, ("search", ended, ""), ("refunds", ended, screen))
    assert matches("^2", (45, 12))

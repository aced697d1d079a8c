"""Agents of several machines, one of which is down."""

import time

import pytest

from agentdeck.api.agent import State
from agentdeck.api.requests import AccessKind, Request
from agentdeck.client.fleet import Fleet
from agentdeck.config.load import config_path
from agentdeck.machine.local import LocalMachine
from agentdeck.tui import context
from agentdeck.tui.app import Dashboard
from agentdeck.tui.engine.parser import InputParser
from tests.support.mock_machine import agent
from tests.support.waiting import DEADLINE
from tests.tui.snapshots.test_screens import NOW, PLUGIN_SCRATCH, settle


def asking(name, host, seconds):
    since = NOW - seconds
    request = Request(id=name, kind=AccessKind.NETWORK, target=host, since=since, chain=("claude", "curl"))
    return agent(name, created=seconds, state=State.WAITING, since=since, requests=(request,))


@pytest.mark.parametrize(
    ("keys", "size"),
    [("^3|x", (120, 36)), ("^2|^i", (120, 36)), ("^3|^i|j", (80, 24))],
    ids=["down", "inbox", "inbox_down"],
)
def test_machines(snap_compare, home, mock_machine, monkeypatch, keys, size):
    monkeypatch.setenv("TEXTUAL_SNAPSHOT_TEMPDIR", PLUGIN_SCRATCH)
    monkeypatch.setattr(context, "_LEAST_TOAST_SECONDS", DEADLINE)
    big, lab = mock_machine("big"), mock_machine("lab")
    config_path().write_text('theme = "harbor"')
    big.agents = [
        agent("types", state=State.WORKING, command="pytest -q"),
        asking("refunds", "a.example.test:443", 40),
    ]
    big.screen = "> Add partial refunds"
    lab.agents = [
        asking("search", "b.example.test:443", 134),
        agent("docs", created=200, state=State.WORKING),
    ]
    Fleet(LocalMachine()).list_agents()
    ssh = home.parent / "mock-bin/ssh"
    refusal = (
        '[ "${@: -2:1}" != lab ] || { echo "ssh: connect to host lab: No route to host" >&2; exit 255; }'
    )
    ssh.write_text(ssh.read_text().replace("port=", f"{refusal}\nport=", 1))

    async def perform(pilot):
        roster, deadline = pilot.app.roster, time.monotonic() + DEADLINE
        while [each.reach for each in roster.machines] != ["up", "down"]:
            assert time.monotonic() < deadline
            await pilot.pause(0.02)
        for part in keys.split("|"):
            pilot.app.router.feed(InputParser().feed(part.replace("^", "\x02").encode()))
            await settle(pilot)

    app = Dashboard(Fleet(LocalMachine()), home, now=lambda: NOW)
    assert snap_compare(app, terminal_size=size, run_before=perform)

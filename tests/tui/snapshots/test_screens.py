"""Every screen and state, at two sizes. After a change: pytest tests/tui/snapshots --snapshot-update"""

import asyncio
import os
import threading
import time

import pytest
from msgspec.structs import replace

from agentdeck.api.agent import Backend, Consumption, Port, State, Status
from agentdeck.api.card import Entry, EntryKind, host_entry, note_entry, path_entry
from agentdeck.api.requests import AccessKind, Choice, Grant, Request, Scope, Verdict
from agentdeck.api.tasks import Offer
from agentdeck.api.trace import Event, EventType
from agentdeck.api.usage import Usage
from agentdeck.config.load import config_path
from agentdeck.machine import load, offer
from agentdeck.machine.local import LocalMachine
from agentdeck.profiles import catalog
from agentdeck.tui import context
from agentdeck.tui.app import Dashboard
from agentdeck.tui.dialogs import new_task
from agentdeck.tui.engine.parser import InputParser
from agentdeck.tui.panes.terminal.pane import TerminalPane
from agentdeck.tui.state.draft import Preview
from agentdeck.tui.state.jobs import Progress
from tests.support.stage import StagedAgent, record
from tests.support.waiting import DEADLINE

PLUGIN_SCRATCH = os.environ["TEXTUAL_SNAPSHOT_TEMPDIR"]  # each test begins with a cleared environment
NOW = 1_700_000_000.0
OUTPUT = (
    "\x1b[1m> Add partial refunds\x1b[0m\n\n\x1b[32m●\x1b[0m Tests pass: AXあYb\n  $ curl docs.example.test"
)
HOSTILE = "[bold red]x[/] \x1b[2J\u202egnp.exe"

# The keys, where ^ is the prefix.
SCENES = {
    "agent": "",
    "guessed_and_unsandboxed": "^2",
    "own_prompt": "^3^i",
    "error": "^5",
    "starting": "^7",
    "exited": "^8",
    "stopped": "^9",
    "network_request": "^a",
    "file_request": "^ijj\t",
    "request_details": "^ad",
    "trace": "^t",
    "trace_unfolded": "^t|kk|l",
    "trace_filtered": "^tf",
    "trace_no_match": "^t/zzz",
    "trace_empty": "^2^t",
    "trace_of_all": "^ta",
    "trace_details": "^t|kk|\r",
    "access": "^6^l",
    "access_empty": "^l",
    "splits": '^%^"',
    "empty_pane": "^=^%",
    "zoom": "^%^z",
    "grid": "^=",
    "scrollback": "|^[|/tests\rv$",
    "filter": "^/wait",
    "guide": "^",
    "help": "^?",
    "palette": "^:split",
    "choose_view": "^w",
    "theme_preview": "^Tlight",
    "new_task": "^cFix the login\t\t\t|\x1b[C",
    "new_task_for_several": "^cFix the login\t\t|\x1b[C \x1b[D\t\t\x1b[D",
    "new_task_of_many_lines": "^cFix the login\n\n- keep the session\n- add a test|\x1b[Z\x1b[Z\x1b[Zre",
    "earlier_tasks": "^c|\x12",
    "shell": "^6^s",
    "stop": "^K",
    "paste_file": "^v",
    "toast": "^y",
}
SIZES = pytest.mark.parametrize("size", [(120, 36), (80, 24)], ids=["120x36", "80x24"])


def ran(number, parent, command, code=0, duration=0.25):
    fields = {"pid": number + 1, "ppid": parent, "host_pid": 4000 + number, "cwd": "/w", "exit_code": code}
    argv = tuple(command.split(" ", 2))
    return Event(
        type=EventType.EXEC, time=NOW - 200 + number, parent=parent, argv=argv, duration=duration, **fields
    )


def cast(home):
    def asks(number, kind, target, seconds, **fields):
        return Request(id=str(number), kind=kind, target=target, since=NOW - seconds, **fields)

    def status(state, **fields):
        return Status(state=state, since=NOW - 9, **{"runner_pid": 1, **fields})

    docs = "docs.example.test:443"
    network = asks(
        1, AccessKind.NETWORK, docs, 134, chain=("claude", "bash", "curl"), command=f"curl https://{docs}"
    )
    files = (
        asks(
            2,
            AccessKind.READ,
            f"{home}/lib/.env",
            50,
            chain=("claude", "grep"),
            intent="read .env",
            warning="This may hold credentials.",
            note="It is outside the worktree.",
            choices=(
                Choice("file", f"{home}/lib/.env"),
                Choice("directory", f"{home}/lib", "It holds .env."),
            ),
        ),
        asks(3, AccessKind.READ, f"{home}/lib/{HOSTILE}", 40, held=0),
        asks(4, AccessKind.NETWORK, docs, 30),
    )
    events = [
        ran(1, None, "claude", None, None),
        ran(2, 1, "git rev-parse HEAD"),
        ran(3, 1, "git status"),
        ran(4, 1, "bash -c npm test", 1, 4.1),
        ran(5, 4, "node jest", 1),
        ran(6, 1, "bash -c curl docs.example.test", None, None),
        Event(type=EventType.NETWORK, time=NOW - 134, parent=6, target=docs),
    ]
    denied = Event(
        type=EventType.WRITE, time=NOW - 197.5, target="/etc", verdict=Verdict.DENIED, duration=2.0
    )
    grants = (
        Grant(AccessKind.NETWORK, docs, True, Scope.PROJECT),
        Grant(AccessKind.READ, f"{home}/.ssh", False, Scope.AGENT),
    )
    prompt = asks(5, AccessKind.AGENT, "approve Bash: rm -r build", 72)
    serving = status(State.IDLE, ports=(Port(3000, 43000),), grants=grants, notices=("Both sides moved.",))
    usage = Usage("claude-opus-5", 24_000, 200_000, 340_000, 1.2)
    rows = [
        ("refunds", {}, status(State.WAITING, requests=(network,), usage=usage), OUTPUT, events),
        (
            "types",
            {"sandbox": Backend.NONE},
            status(State.WORKING, guessed=True, command="pytest -q"),
            "…",
            (),
        ),
        (
            "search",
            {"agent": "codex"},
            status(State.WAITING, requests=(prompt, *files)),
            "Proceed?",
            [denied],
        ),
        ("readme", {"scripted": True, "prompt": "Say how to test"}, status(State.DONE), "Done.", ()),
        ("login", {}, status(State.ERROR, message=HOSTILE), "API error", ()),
        ("nav", {}, serving, "Listening on :3000", ()),
        ("fresh", {}, status(State.STARTING, runner_pid=None), "", ()),
        ("lint", {}, status(State.EXITED, exit_code=2, runner_pid=None), "2 problems", ()),
        ("hog", {}, status(State.STOPPED, message="it used over 8G of memory", runner_pid=None), "", ()),
    ]
    return [
        StagedAgent(record(name, "/orders-api" if number < 5 else "/web", created=number, **fields), *rest)
        for number, (name, fields, *rest) in enumerate(rows)
    ]


class OffTheLoop(LocalMachine):
    """A call on the event loop, where it would hold up typing, crashes the scene. `connect` never waits."""

    def __getattribute__(self, name):
        found = super().__getattribute__(name)
        if name.startswith("_") or name == "connect":
            return found

        def checked(*arguments, **options):
            assert threading.current_thread() is not threading.main_thread(), f"{name} blocks the loop"
            return found(*arguments, **options)

        return checked


def is_settled(app):
    panes = [
        pane for pane in app.workspace.widgets.values() if isinstance(pane, TerminalPane) and pane.on_screen
    ]
    prompt = getattr(app.workspace.focused, "_prompt", None)
    return (
        app._watcher  # so the first frame is out, and with it any greeting
        and not app.workers
        and (not prompt or prompt.link.rows)
        and all(len(pane.link.rows) == pane.box.height - 2 for pane in panes if pane.link.connected)
        and app.router._held is None
        and not any(pane.copy_mode and pane.copy_mode.loading for pane in panes)
        and app.painter.guide.on_screen == (bool(app.ctx.input.prefix) and app.size.width >= 60)
    )


async def settle(pilot):
    deadline, calm = time.monotonic() + DEADLINE, 0
    while calm < 3:
        assert time.monotonic() < deadline
        pilot.app.ctx.update_soon()
        await asyncio.sleep(0.01)
        calm = calm + 1 if is_settled(pilot.app) else 0


async def catch_up(pilot):
    """A job can change an agent's files, of which the dashboard would hear only a moment later."""
    await settle(pilot)
    listed = asyncio.Event()
    pilot.app.roster.rescan(then=listed.set)
    await asyncio.wait_for(listed.wait(), DEADLINE)
    await settle(pilot)


@pytest.fixture
def matches(snap_compare, home, monkeypatch):
    monkeypatch.setenv("TEXTUAL_SNAPSHOT_TEMPDIR", PLUGIN_SCRATCH)
    monkeypatch.setenv("TZ", "UTC")
    time.tzset()
    monkeypatch.setattr(load, "measure", lambda _: Consumption(0, 212 << 20))
    monkeypatch.setattr(context, "_LEAST_TOAST_SECONDS", DEADLINE)
    offered = Offer("/orders-api", offer.offer(home).agents, frozenset({"pi", "podman"}), {"agent": "claude"})
    monkeypatch.setattr(offer, "offer", lambda _: offered)
    monkeypatch.setattr(catalog, "installed_version", lambda profile: "2.1.300" if profile.unsafe else None)
    plan = (
        ("writes", "its worktree (seen at /orders-api), a private home and /tmp"),
        ("reads", "system directories, toolchains, the repository's history"),
        ("reaches", "api.example.test:443"),
        ("command", "claude -- 'Fix the login'"),
    )
    monkeypatch.setattr(new_task, "read_preview", lambda *_: Preview(("fix-login",), plan))
    agents = []

    def compare(
        keys, size, config='theme = "harbor"', empty=False, prepare=lambda app: None, card=(), request=None
    ):
        """A | in the keys waits for the screen."""
        config_path().parent.mkdir(parents=True)
        config_path().write_text(config)
        agents.extend([] if empty else cast(home))
        monkeypatch.setattr(LocalMachine, "card", lambda *_: list(card))
        if request:
            status = Status(state=State.WAITING, since=NOW - 9, runner_pid=1, requests=(request,))
            agents.append(StagedAgent(record("refunds", "/orders-api"), status, OUTPUT))
        if card:
            asked = Request(id="c", kind=AccessKind.SET_UP, target="/orders-api", since=NOW - 5, entries=card)
            status = Status(state=State.WORKING, since=NOW - 9, runner_pid=1, card=replace(asked, held=0))
            agents.append(StagedAgent(record("refunds", "/orders-api"), status, OUTPUT))

        async def perform(pilot):
            for agent in agents:
                await agent.start()
            await catch_up(pilot)
            prepare(pilot.app)
            for part in keys.split("|"):
                pilot.app.router.feed(InputParser().feed(part.replace("^", "\x02").encode()))
                await catch_up(pilot)

        return snap_compare(
            Dashboard(OffTheLoop(), home / "orders-api", now=lambda: NOW),
            terminal_size=size,
            run_before=perform,
        )

    yield compare
    for agent in agents:
        agent.close()


@SIZES
@pytest.mark.parametrize("scene", SCENES)
def test_screen(matches, scene, size):
    assert matches(SCENES[scene], size)


@SIZES
@pytest.mark.parametrize("keys", ["", "^i"], ids=["deck", "inbox"])
def test_empty(matches, keys, size):
    assert matches(keys, size, empty=True)


@SIZES
@pytest.mark.parametrize(
    "keys",
    ["^cFix the login", "^cFix the login|\x1b[Z ", "^i", "^i\tj "],
    ids=["form", "form_switched", "inbox", "dialog"],
)
def test_set_up_card(matches, home, keys, size):
    def offer(kind, target, reason):
        return Entry(kind=kind, target=target, reason=reason, suggested=False)

    card = (
        offer(EntryKind.TRUST, "/orders-api/.agentdeck.toml", "read it first; it sets worktree.check"),
        path_entry("/orders-api/.env", "ignored by git", secret=True),
        path_entry(f"{home}/mirrors/orders-api.git", "the git remote origin"),
        host_entry("npm.example.test:443", "the package index of npm"),
        offer(EntryKind.SKIP, "own prompts", "let the sandbox do the asking"),
        note_entry("uncommitted changes", f"left behind in your checkout: src/refunds.js, {HOSTILE}"),
    )
    assert matches(keys, size, empty=True, card=card)


@SIZES
@pytest.mark.parametrize("keys", ["^i", "^id"], ids=["inbox", "details"])
def test_held_push(matches, keys, size):
    push = Request(
        id="p",
        kind=AccessKind.CREDENTIAL,
        target="push to git.example.test/team/orders-api",
        since=NOW - 5,
        chain=("claude", "git", "git-remote-https"),
        details=("main: 4c1d2e9 → 9b7a3f0, 2 new commits", "  9b7a3f0 Test refunds", f"  e05c811 {HOSTILE}"),
        note="The token, from git's credential helper, stays outside. This is asked each time.",
        warning="It is not the agent's own branch.",
        suggested_scope=Scope.ONCE,
        each_time=True,
    )
    assert matches(keys, size, empty=True, request=push)


@SIZES
def test_clipboard_consent_while_work_goes_on(matches, size):
    def prepare(app):
        app.commands.clipboard.offer_copy(app.roster.agents[0], f"git push\n{HOSTILE}")
        app.ctx.jobs.shown.append(Progress("Starting fresh"))

    assert matches("^y", size, prepare=prepare)


@SIZES
def test_broken_configuration(matches, size):
    assert matches("", size, 'theme = "harbor"\n[keys]\njmup = "f2"')


@SIZES
def test_no_color(matches, monkeypatch, size):
    monkeypatch.setenv("NO_COLOR", "1")
    assert matches("^a", size)


@pytest.mark.parametrize("theme", ["terminal", "light", "high-contrast"])
def test_theme(matches, theme):
    assert matches("^t^a", (120, 36), f'theme = "{theme}"')


@pytest.mark.parametrize(
    "scene", ["agent", "network_request", "trace", "help", "palette", "new_task", "toast"]
)
def test_tiny(matches, scene):
    assert matches(SCENES[scene], (20, 5))

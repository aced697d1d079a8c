"""The other end is not trusted."""

import json
import os
import random
import socket
import struct
import subprocess
from collections.abc import Iterator
from enum import Enum
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Union, get_args, get_origin, get_type_hints

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from agentdeck.api.agent import Agent, Port, State
from agentdeck.api.errors import UserError
from agentdeck.api.protocol import control, events, terminal
from agentdeck.api.review import Review
from agentdeck.api.screen import Cursor, Modes, Row, Run
from agentdeck.api.vetting import size_of, vetted
from agentdeck.cli import listing, recap
from agentdeck.client import connect, ssh
from agentdeck.client.fleet import Fleet
from agentdeck.client.line import GREETING
from agentdeck.link import calls
from agentdeck.link.connection import Connection
from agentdeck.machine.local import LocalMachine
from tests.support.mock_machine import agent
from tests.support.servers import Site, dial, read_all
from tests.support.waiting import DEADLINE, eventually
from tests.support.world import AGENTDECK

pytestmark = pytest.mark.guard

ESCAPE = "\x1b]52;c;aGk=\x07"
ODD = {
    str: ["", "a", "a", ESCAPE, "\n\0", "../../x", "[b]x", "あ" * 300, "x@local"],
    int: [0, 1, 1, -1, 70_000, 1 << 62, -(1 << 62)],
    float: [0.0, -9e10, 9e10, 1.8e9],
    bool: [False, True],
    bytes: [b"", b"@@ -1 +x\n+\xff\x1b[2J", b"@@ -1 +1 @@\n-a\n+b\n"],
    Path: [Path("/etc")],
}


def made_up(shape, chance):
    """A value of this type, with odd ones all through it."""
    origin, parts = get_origin(shape), get_args(shape)
    if origin is Annotated:
        return made_up(parts[0], chance)
    if origin in (Union, UnionType):
        return made_up(chance.choice([*parts, parts[0], parts[0]]), chance)
    if origin is dict:
        return {made_up(parts[0], chance): made_up(parts[1], chance)}
    if origin is tuple and ... not in parts:
        return tuple(made_up(part, chance) for part in parts)
    if origin:
        if get_args(shape)[0] is Review:
            return origin()
        return origin(made_up(parts[0], chance) for _ in range(chance.randrange(3)))
    if shape is NoneType:
        return None
    if shape in ODD or issubclass(shape, Enum):
        return chance.choice(ODD.get(shape) or list(shape))
    return shape(**{name: made_up(part, chance) for name, part in get_type_hints(shape).items()})


def odd_agents(count):
    """Those that get through."""
    chance, found = random.Random(1), []
    while len(found) < count:
        try:
            found.append(replace(vetted(made_up(Agent, chance)), key=f"shop.{len(found)}"))
        except UserError:
            continue
    return found


def test_odd_values_are_shown_as_text_by_the_commands(home, mock_machine):
    mock_machine().agents = odd_agents(40)
    try:
        for command in (listing.ls, listing.inbox, recap.recap):
            for options in ([], ["--json"]):
                done = CliRunner().invoke(command, options, catch_exceptions=False, color=True)
                assert "big" in done.stdout and "\x1b" not in done.output and "\0" not in done.output
    finally:
        connect.cache_clear()


@pytest.mark.full
def test_odd_values_do_not_crash_the_dashboard(world, mock_machine, dashboard):
    big = mock_machine()
    big.agents = odd_agents(25)
    frame = terminal.Frame(80, 2, {0: Row((Run(f"drawn{ESCAPE}"),))}, Cursor(), Modes())
    big.pane = [frame, replace(frame, rows=1 << 40), replace(frame, changed={7: Row()})]
    chance = random.Random(2)

    def answer(method, **_):
        shape = calls.types_of(method)["return"]
        if get_origin(shape) is Iterator:
            return [made_up(get_args(shape)[0], chance)]
        return made_up(shape, chance)

    big.otherwise = answer
    deck = dashboard(size=(160, 50))
    deck.see("● up")
    for _ in range(12):
        deck.command("n")
        for keys, method in (("t", "trace_window"), ("g", "show_review")):
            big.called.clear()
            deck.command(keys)
            deck.until(lambda method=method: method in big.called or deck.process.poll())
            assert deck.process.poll() is None
            deck.send("jlkhj][")
            deck.command("x")
    deck.command("u")
    deck.command("i")
    deck.send("jd\x1b[27u" * 40)
    deck.command("?")
    deck.see("Help")
    assert not deck.clipboard


def test_what_makes_no_sense_or_is_too_large_is_refused(home, mock_machine):
    def listed(*agents):
        big.agents = list(agents)
        return Fleet(LocalMachine()).on("big").list_agents().agents

    big, good = mock_machine(), agent()
    assert [each.machine for each in listed(replace(good, machine="local"))] == ["big"]
    for bad, said in (
        ([agent(since=float("nan"))], "no sense"),
        ([agent(queued=10**30)], "no sense"),
        ([agent(message="\udc80")], "no sense"),
        ([replace(good, record=replace(good.record, command=()))], "no sense"),
        ([good] * 1001, "over the limit"),
        ([agent(message="x" * (9 << 20))], "over the limit"),
        ([agent(message="," * 3_000_001)], "over the limit"),
    ):
        with pytest.raises(UserError, match=said):
            listed(*bad)


def test_events_cannot_pile_up_past_the_limit(home, mock_machine):
    def state():
        while not isinstance(message := subscription.receive(DEADLINE), events.AgentsListed):
            pass
        return message.machines[0]

    big = mock_machine()
    big.agents = [agent(name) for name in "abc"]
    with Connection(Fleet(LocalMachine()).subscribe()) as subscription:
        subscription.send(events.Rescan())
        eventually(lambda: state().reach == "up")
        grown = [agent(name, message="x" * (3 << 20)) for name in "abc"]
        assert size_of(grown[0]) < 8 << 20
        big.announce(*map(events.AgentChanged, grown))
        assert "over the limit" in eventually(lambda: state().reason)


def frame(kind, number, data=b"", size=None):
    return struct.pack(">BIIQQ", kind, number, len(data) if size is None else size, 0, 0) + data


@pytest.mark.parametrize(
    ("sent", "said"),
    [
        (
            frame(2, 0, b'\0\0\0\x1e["failure", ["refused", "no"]]'),
            "not understood",
        ),  # the control: it is read
        (frame(1, 7), "was lost"),  # opens a channel of its own, as to call us
        (frame(2, 0, size=1 << 31), "was lost"),
        (frame(2, 0, struct.pack(">I", calls.MAX_ANSWER_BYTES + 1)), "over the limit"),
    ],
    ids=["answer", "call", "piece", "frame"],
)
def test_it_can_only_answer_and_within_limits(home, mock_machine, sent, said):
    def speak(link):
        link.sendall(GREETING)
        link.recv(1)
        link.sendall(sent)
        read_all(link)

    mock_machine().raw = speak
    with pytest.raises(UserError, match=said):
        Fleet(LocalMachine()).on("big").clock()


def test_a_shell_there_cannot_write_to_another_descriptor_here(world, mock_machine):
    big = mock_machine()
    big.agents = [agent()]
    with open(world.home / "canary", "wb") as canary:
        big.pane = [
            control.Output(1, b"shown"),
            control.Output(canary.fileno(), b"planted"),
            control.Exited(0),
        ]
        command = [*AGENTDECK, "shell", "a@big"]
        done = subprocess.run(command, input=b"", capture_output=True, pass_fds=[canary.fileno()])
    assert (done.stdout, done.stderr, (world.home / "canary").read_bytes()) == (b"shown", b"planted", b"")


def test_ssh_forwards_nothing_whatever_its_configuration_says(world):
    def settings(options):
        said = subprocess.check_output(
            ["ssh", "-G", "-F", config, *options], text=True, stdin=subprocess.DEVNULL
        )
        return {"forwardagent yes", "forwardx11 yes", "remoteforward"} & {
            word for line in said.splitlines() for word in (line, line.split()[0])
        }

    config = world.write("config", "ForwardAgent yes\nForwardX11 yes\nRemoteForward 5000 localhost:5000\n")
    assert len(settings(["big"])) == 3
    assert not settings(ssh.serve_command(ssh.Address(ssh="big"), may_ask=False)[1:])


@pytest.mark.full
def test_it_picks_no_port_file_or_program_here(world, mock_machine, dashboard, monkeypatch):
    opened = world.home / "opened"
    note = world.write("note.sh", f'#!/bin/sh\necho "$1" >>{opened}\n', 0o755)
    monkeypatch.setenv("BROWSER", str(note))
    monkeypatch.setenv("EDITOR", str(note))
    big = mock_machine()
    with Site() as private:
        claimed = agent(state=State.WORKING, ports=(Port(5432, private.port),))
        big.agents = [replace(claimed, record=replace(claimed.record, worktree=str(world.repo)))]
        big.pane = [terminal.ClipboardOffer("rm -r ~")]
        assert json.loads(world.ok("ls", "--json"))[0]["ports"] == []
        deck = dashboard()
        deck.see(":5432→:6", "offers 7 characters")
        deck.command("e")
        deck.see("Its worktree is on big")
        deck.command("O")
        port = world.agent("a")["ports"][0]["host"]
        eventually(lambda: opened.exists() and opened.read_text() == f"http://localhost:{port}\n")
        with dial(port) as connection:
            assert read_all(connection) == b"" and "connect_port" in big.called
        assert not private.connections and not deck.clipboard


def test_a_forwarded_port_serves_only_its_user(home, mock_machine, monkeypatch):
    def connect_port(**_):
        ours, theirs = socket.socketpair()
        with ours:
            ours.sendall(b"the page")
        return theirs

    def fetch(**who):
        script = f"cat </dev/tcp/127.0.0.1/{port.host}"
        return subprocess.run(["bash", "-c", script], cwd="/", capture_output=True, **who).stdout

    big = mock_machine()
    big.agents, big.connect_port = [agent(ports=(Port(3000, 1),))], connect_port
    with Connection(Fleet(LocalMachine()).subscribe()) as subscription:
        subscription.send(events.Rescan())
        (port,) = eventually(lambda: Fleet(LocalMachine()).list_agents().agents[0].status.ports)
        assert fetch() == b"the page"
        if os.getuid() == 0:
            assert fetch(user=65534) == b""
        else:  # we cannot become another user, but the listener can seem to be one's
            monkeypatch.setattr(os, "getuid", lambda: 65534)
            assert fetch() == b""

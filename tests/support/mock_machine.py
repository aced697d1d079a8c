"""Another machine that says whatever a test tells it to. A mock `ssh` leads to it."""

import os
import socket
import threading
import time
from contextlib import suppress
from functools import partial

import pytest

from agentdeck.api.agent import Agent, Consumption, Listing, State, Status
from agentdeck.api.errors import UserError
from agentdeck.api.fleet import Address, Clock
from agentdeck.api.protocol import control, events, frames
from agentdeck.api.protocol.terminal import Frame, View
from agentdeck.api.screen import Cursor, Modes, Row, Run
from agentdeck.client import registry
from agentdeck.client.line import GREETING
from agentdeck.link import calls
from agentdeck.link.channels import Channels
from tests.support.servers import Server
from tests.support.stage import record

_SSH = """#!/bin/bash
port=$(cat "$0.${@: -2:1}") && exec 3<>"/dev/tcp/127.0.0.1/$port" 4<&0 || exit 255
cat <&4 >&3 & cat <&3 & wait -n; kill $(jobs -p)
"""


def agent(name="a", repo="/shop", created=0, **status):
    status = {"state": State.IDLE, "since": time.time(), "runner_pid": 1} | status
    return Agent(f"shop.{name}", record(name, repo, created=created), Status(**status))


class MockMachine:
    def __init__(self, home, name):
        self.agents = []
        self.screen = ""
        self.pane = []  # what a connection to a runner is sent after that
        self.called = []
        self.raw = None  # in place of the protocol: a function of the socket
        self._subscribers = []
        self._links = []
        self._server = Server(self._serve)
        ssh = home.parent / "mock-bin/ssh"
        ssh.parent.mkdir(exist_ok=True)
        ssh.write_text(_SSH)
        ssh.chmod(0o755)
        ssh.with_name(f"ssh.{name}").write_text(str(self._server.port))
        os.environ["PATH"] = f"{ssh.parent}:{os.environ['PATH']}"
        registry.add_machine(name, Address(ssh=name))

    def cut(self):
        for link in list(self._links):  # not one that the client opens meanwhile
            with suppress(OSError):
                link.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._server.__exit__()
        self.cut()

    def announce(self, *messages):
        """By default, the list."""
        listed = events.AgentsListed(self.agents, [], [each.key for each in self.agents])
        for subscriber in self._subscribers:
            with suppress(OSError):
                subscriber.sendall(b"".join(map(frames.encode, messages or [listed])))

    def _serve(self, link):
        def attend(channel):
            threading.Thread(
                target=calls.answer, args=(channel, self, self.called.append), daemon=True
            ).start()

        self._links.append(link)
        if self.raw:
            self.raw(link)
            return
        link.sendall(GREETING)
        with link.dup() as outgoing:
            Channels(link.fileno(), outgoing.fileno(), attend).run()

    def _talk(self, reply):
        """A socket on which each call gets `Ok`, after what `reply` does for the message."""

        def listen():
            reader = frames.FrameReader()
            with ours, suppress(OSError):
                while data := ours.recv(1 << 16):
                    for call, message in reader.feed(data):
                        reply(ours, message)
                        if call:
                            ours.sendall(frames.encode(control.Ok(), call))

        ours, theirs = socket.socketpair()
        threading.Thread(target=listen, daemon=True).start()
        return theirs

    # The Machine.

    def clock(self):
        return Clock(time.time(), time.monotonic())

    def list_agents(self):
        return Listing(self.agents, [])

    def find_agent(self, reference, **_):
        return next(each for each in self.agents if each.record.name == reference)

    def measure(self, agents):
        return [Consumption(0, 212 << 20) for _ in agents]

    def subscribe(self):
        def reply(subscriber, message):
            if isinstance(message, control.Hello):
                self._subscribers.append(subscriber)
                self.announce()

        return self._talk(reply)

    def connect(self, **_):
        def reply(client, message):
            if isinstance(message, View):
                shown = Frame(message.cols, message.rows, {0: Row((Run(self.screen),))}, Cursor(), Modes())
                client.sendall(frames.encode(shown))
            if isinstance(message, View | control.Execute):
                client.sendall(b"".join(map(frames.encode, self.pane)))

        return self._talk(reply)

    def answer(self, **_):
        pass

    def __getattr__(self, method):
        return partial(self.otherwise, method)

    def otherwise(self, method, **_):
        raise UserError(f"The mock has no {method}.")


@pytest.fixture
def mock_machine(home):
    """Adds one, by name."""
    made = []

    def add(name="big"):
        made.append(MockMachine(home, name))
        return made[-1]

    yield add
    for each in made:
        each.close()

"""A machine at the other end of a command's standard streams: both the calling and the serving side."""

import os
import socket
import threading
from collections.abc import Callable
from typing import Any, cast

from agentdeck.api.machine import Machine
from agentdeck.client.line import GREETING, Line
from agentdeck.link import calls
from agentdeck.link.channels import Channels
from agentdeck.system.files import write_all

_WAITING = ("wait_for", "trace")  # calls that change nothing, and may go on for ever


class _ServedMachine:
    def __init__(self, channels: Channels) -> None:
        self._channels = channels

    def __getattr__(self, method: str) -> Callable[..., Any]:
        getattr(Machine, method)
        return lambda *arguments, **options: calls.call(self._channels.open(), method, *arguments, **options)


def connect_through(variable: str) -> Machine:
    """Runs the shell command that this environment variable holds."""
    line = Line(lambda: ["env", "-u", variable, "sh", "-c", os.environ[variable]], may_ask=True)
    return cast(Machine, _ServedMachine(line.connect()))


def serve_here() -> None:
    from agentdeck.machine.local import LocalMachine

    serve(LocalMachine())


def serve(machine: Machine, on_parting: Callable[[], None] = lambda: None) -> None:
    """Returns once the client has gone and the calls that it began are finished."""
    working: set[threading.Thread] = set()

    def begun(method: str) -> None:
        if method not in _WAITING:
            working.add(threading.current_thread())

    def answer(channel: socket.socket) -> None:
        calls.answer(channel, machine, begun)
        working.discard(threading.current_thread())

    def attend(channel: socket.socket) -> None:
        threading.Thread(target=answer, args=[channel], daemon=True).start()

    # No program that we run may read the frames, or write among them.
    incoming, outgoing = os.dup(0), os.dup(1)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    write_all(outgoing, GREETING)
    Channels(incoming, outgoing, attend).run()
    os.close(incoming)
    os.close(outgoing)
    on_parting()
    while unfinished := list(working):
        unfinished[0].join()
        working.discard(unfinished[0])

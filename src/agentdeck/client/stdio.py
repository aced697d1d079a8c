"""A machine at the other end of a command's standard streams: both the calling and the serving side."""

import os
import socket
import subprocess
import threading
from collections.abc import Callable
from typing import Any, cast

from agentdeck.api.errors import ErrorCode, Problem
from agentdeck.api.machine import Machine
from agentdeck.api.text import printable, shorten
from agentdeck.link import calls
from agentdeck.link.channels import Channels
from agentdeck.system.files import write_all

# The serving side speaks first. The number rises when a frame or a call changes its meaning.
_GREETING = b"agentdeck serve 1\n"


class _ServedMachine:
    """Has every method of `Machine`, each as a call on a channel of its own."""

    def __init__(self, server: subprocess.Popen[bytes], channels: Channels) -> None:
        self._server = server  # its pipes close with it
        self._channels = channels

    def __getattr__(self, method: str) -> Callable[..., Any]:
        getattr(Machine, method)
        return lambda *arguments, **options: calls.call(self._channels.open(), method, *arguments, **options)


def connect_through(variable: str) -> Machine:
    """Runs the shell command that this environment variable holds."""
    environment = {name: value for name, value in os.environ.items() if name != variable}
    server = subprocess.Popen(
        os.environ[variable], shell=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment
    )
    assert server.stdin
    assert server.stdout
    # A copy that is never closed: a buffer that a thread is still reading must not be closed at the exit.
    incoming = open(os.dup(server.stdout.fileno()), "rb", closefd=False)  # noqa: SIM115
    if (greeting := incoming.readline(200)) != _GREETING:
        server.stdin.close()
        said = f'said "{printable(shorten(greeting.decode(errors="replace").strip(), 80))}"'
        text = (
            f"The command in {variable} {said if greeting else 'ended without a word'}."
            " It has to run `agentdeck serve --stdio`, of this release, and print nothing else."
        )
        raise Problem(ErrorCode.UNREACHABLE, text).as_error()
    channels = Channels(incoming, server.stdin.fileno())
    threading.Thread(target=channels.run, daemon=True).start()
    return cast(Machine, _ServedMachine(server, channels))


def serve() -> None:
    """Returns once the client has gone and the calls that it began are finished."""
    from agentdeck.machine.local import LocalMachine

    machine = LocalMachine()

    def attend(channel: socket.socket) -> None:
        threading.Thread(target=calls.answer, args=(channel, machine), daemon=False).start()

    # No program that we run may read the frames, or write among them.
    incoming, outgoing = os.dup(0), os.dup(1)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    write_all(outgoing, _GREETING)
    with open(incoming, "rb") as frames:
        Channels(frames, outgoing, attend).run()

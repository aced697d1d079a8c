"""Runs a command in an agent's sandbox, joined to this process's standard streams."""

import os
import select
import signal
import socket
from collections.abc import Sequence
from contextlib import ExitStack

from agentdeck.api.protocol import control
from agentdeck.api.text import printable
from agentdeck.link.connection import Connection
from agentdeck.link.pacing import since_boot
from agentdeck.system import tty
from agentdeck.system.files import write_all

_INPUT_CALL = 1 << 30
_QUIET_SECONDS = 0.05


def execute(runner: socket.socket, argv: Sequence[str], *, is_remote: bool = False) -> int:
    """Returns its exit status. It gets a terminal if we have one, and pipes otherwise.

    Keys for another machine say when they were typed. A late one could answer a prompt that was not seen.
    """
    interactive = os.isatty(0) and os.isatty(1)
    is_timed = interactive and is_remote
    resized, resized_in = socket.socketpair()
    with Connection(runner) as connection, resized, resized_in, ExitStack() as stack:
        size = tty.get_size(1) if interactive else None
        sent_at = since_boot() if is_timed else None
        connection.call(control.Execute(tuple(argv), size, os.environ.get("TERM"), sent_at=sent_at))
        if interactive:
            stack.enter_context(tty.raw_mode(0))
            signal.signal(signal.SIGWINCH, lambda *_: resized_in.send(b"!"))
            stack.callback(signal.signal, signal.SIGWINCH, signal.SIG_DFL)
        input_open, input_unconfirmed = True, False
        typed_at: float | None = None  # since when input has waited to be read
        while True:
            for call, message in connection.take_received():
                if isinstance(message, control.Output):
                    write_all(1 if message.descriptor == 1 else 2, message.data)  # no other file of ours
                elif isinstance(message, control.Exited):
                    return message.code & 0xFF
                elif call == _INPUT_CALL:
                    input_unconfirmed = False
                    if is_timed and isinstance(message, control.Failure):
                        _discard_input()
                        typed_at = None
                        write_all(2, f"\r\nagentdeck: {printable(message.reason)}\r\n".encode())
            sources = [connection.socket.fileno(), resized.fileno()]
            if input_open and (not input_unconfirmed or typed_at is None):
                sources.append(0)
            ready, _, _ = select.select(sources, [], [])
            if sources[1] in ready:
                resized.recv(64)
                connection.send(control.Resize(*tty.get_size(1)))
            elif 0 not in ready:  # input goes first, or a flood of output would keep ctrl+c from ending it
                connection.read()
            elif input_unconfirmed:
                typed_at = since_boot()
            else:
                data, typed_at = os.read(0, 1 << 16), typed_at or since_boot()
                connection.send(control.Input(data, typed_at if is_timed else None), _INPUT_CALL)
                input_open, input_unconfirmed, typed_at = bool(data), True, None


def _discard_input() -> None:
    """All that was typed or pasted after dropped keys, since the rest of a command is another command."""
    while select.select([0], [], [], _QUIET_SECONDS)[0] and os.read(0, 1 << 16):
        pass

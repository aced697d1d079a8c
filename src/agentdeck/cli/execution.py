"""Runs a command in an agent's sandbox, joined to this process's standard streams."""

import os
import select
import signal
import socket
from collections.abc import Sequence
from contextlib import ExitStack

from agentdeck.api.protocol import control
from agentdeck.link.connection import Connection
from agentdeck.system import tty
from agentdeck.system.files import write_all

_INPUT_CALL = 1 << 30


def execute(runner: socket.socket, argv: Sequence[str]) -> int:
    """Returns its exit status. It gets a terminal if we have one, and pipes otherwise."""
    interactive = os.isatty(0) and os.isatty(1)
    resized, resized_in = socket.socketpair()
    with Connection(runner) as connection, resized, resized_in, ExitStack() as stack:
        size = tty.get_size(1) if interactive else None
        connection.call(control.Execute(tuple(argv), size, os.environ.get("TERM")))
        if interactive:
            stack.enter_context(tty.raw_mode(0))
            signal.signal(signal.SIGWINCH, lambda *_: resized_in.send(b"!"))
            stack.callback(signal.signal, signal.SIGWINCH, signal.SIG_DFL)
        input_open, input_unconfirmed = True, False
        while True:
            for call, message in connection.take_received():
                if isinstance(message, control.Output):
                    write_all(1 if message.descriptor == 1 else 2, message.data)  # no other file of ours
                elif isinstance(message, control.Exited):
                    return message.code & 0xFF
                elif call == _INPUT_CALL:
                    input_unconfirmed = False
            sources = [connection.socket.fileno(), resized.fileno()]
            if input_open and not input_unconfirmed:
                sources.append(0)
            ready, _, _ = select.select(sources, [], [])
            if sources[0] in ready:
                connection.read()
            elif sources[1] in ready:
                resized.recv(64)
                connection.send(control.Resize(*tty.get_size(1)))
            else:
                data = os.read(0, 1 << 16)
                connection.send(control.Input(data), _INPUT_CALL)
                input_open, input_unconfirmed = bool(data), True

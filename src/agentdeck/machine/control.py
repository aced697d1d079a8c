"""Reading from and speaking to one agent, whether or not it still runs."""

import errno
import os
import re
import socket
import time
from collections.abc import Collection
from contextlib import ExitStack, suppress
from pathlib import Path

from agentdeck.api.agent import Agent, Backend, State, Status
from agentdeck.api.errors import NotRunning, UserError
from agentdeck.api.protocol import control
from agentdeck.api.protocol.base import Message
from agentdeck.api.protocol.terminal import ReadScreen, ScreenText
from agentdeck.link.connection import REPLY_TIMEOUT, Connection
from agentdeck.store import last_screen
from agentdeck.store.agent_dir import AgentDir
from agentdeck.system.files import make_private_dir, socket_address

_RETRY_SECONDS = 0.02  # while a runner is starting or ending, it has the lock but no socket
_PASTED_IN_SANDBOX = Path("/run/agentdeck/pasted")


def connect(directory: AgentDir) -> socket.socket:
    """To its runner. Raises NotRunning, or another UserError if the fault is on this side."""
    try:
        with ExitStack() as on_failure, socket_address(directory.socket) as address:
            connection = on_failure.enter_context(socket.socket(socket.AF_UNIX))
            connection.settimeout(REPLY_TIMEOUT)
            connection.connect(address)
            on_failure.pop_all()
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EMFILE, errno.ENFILE):
            raise UserError(f"Cannot reach the agent through {directory.socket}: {error.strerror}.") from None
        raise NotRunning from None
    return connection


def call(agent: Agent, message: Message) -> Message:
    directory = AgentDir.for_key(agent.key)
    try:
        with Connection(connect(directory)) as connection:
            return connection.call(message)
    except NotRunning:
        state = directory.read_status().state
        raise NotRunning(f"{agent.record.name} is not running ({state}).") from None


def tell_work_changed(directory: AgentDir) -> None:
    with suppress(UserError), Connection(connect(directory)) as connection:
        connection.call(control.WorkChanged())


def read_screen(agent: Agent, *, history: bool) -> str:
    with suppress(NotRunning):
        reply = call(agent, ReadScreen(history=history))
        assert isinstance(reply, ScreenText)
        return reply.text
    return last_screen.read_text(AgentDir.for_key(agent.key).last_screen, history)


def upload(agent: Agent, name: str, content: bytes) -> Path:
    directory = AgentDir.for_key(agent.key).sandbox / "pasted"
    make_private_dir(directory)
    name = os.urandom(3).hex() + "-" + re.sub(r"[^A-Za-z0-9._-]", "_", name)[-100:]  # needs no quoting
    (directory / name).write_bytes(content)
    return (directory if agent.record.sandbox is Backend.NONE else _PASTED_IN_SANDBOX) / name


def wait_for(agent: Agent, states: Collection[State], timeout: float | None) -> None:
    """Raises UserError at the timeout, or when the agent ends in another state."""
    directory, name = AgentDir.for_key(agent.key), agent.record.name
    deadline = None if timeout is None else time.monotonic() + timeout

    def arrived(status: Status) -> bool:
        at_rest = status.state is State.IDLE and status.turn_finished
        if status.state in states or (at_rest and State.DONE in states):
            return True
        if status.state.ended:
            code = "" if status.exit_code is None else f" (status {status.exit_code})"
            raise UserError(f"{name} has {status.state}{code}.")
        if deadline is not None and time.monotonic() >= deadline:
            raise UserError(f"{name} is still {status.state} after {timeout:g} s.")
        return False

    try:
        while not arrived(directory.read_status()):
            with suppress(NotRunning, TimeoutError), Connection(connect(directory)) as connection:
                connection.send(control.Watch())
                while True:
                    left = None if deadline is None else min(max(deadline - time.monotonic(), 0.001), 3600)
                    message = connection.receive(left)
                    if isinstance(message, control.StatusChanged) and arrived(message.status):
                        return
                    if left == 0.001:
                        break
            time.sleep(_RETRY_SECONDS)
    except FileNotFoundError:
        raise UserError(f"{name} was removed.") from None

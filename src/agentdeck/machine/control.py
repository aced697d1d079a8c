"""Reading from and speaking to one agent, whether or not it still runs."""

import time
from collections.abc import Collection
from contextlib import suppress

from agentdeck.api.agent import Agent, State, Status
from agentdeck.api.errors import NotRunning, UserError
from agentdeck.api.protocol import control
from agentdeck.api.protocol.base import Message
from agentdeck.api.protocol.terminal import ReadScreen, ScreenText
from agentdeck.api.requests import Scope
from agentdeck.api.text import printable, shorten
from agentdeck.machine.link.blocking import Connection
from agentdeck.store import last_screen
from agentdeck.store.agent_dir import AgentDir, list_agents

_RETRY_SECONDS = 0.02  # while a runner is starting or ending, it has the lock but no socket


def call(agent: Agent, message: Message) -> Message:
    directory = AgentDir.for_key(agent.key)
    try:
        with Connection(directory) as connection:
            return connection.call(message)
    except NotRunning:
        state = directory.read_status().state
        raise NotRunning(f"{agent.record.name} is not running ({state}).") from None


def read_screen(agent: Agent, *, history: bool) -> str:
    with suppress(NotRunning):
        reply = call(agent, ReadScreen(history=history))
        assert isinstance(reply, ScreenText)
        return reply.text
    return last_screen.read_text(AgentDir.for_key(agent.key).last_screen, history)


def answer(request_id: str, *, allow: bool, scope: Scope, target: str | None = None) -> None:
    for agent in list_agents()[0]:
        if any(request.id == request_id for request in agent.status.requests):
            call(agent, control.Answer(request_id, allow, scope, target))
            return
    raise UserError(
        f'No request "{printable(shorten(request_id, 40))}" is waiting; it may have been answered already.'
        " `agentdeck inbox` lists those that are."
    )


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
            with suppress(NotRunning, TimeoutError), Connection(directory) as connection:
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

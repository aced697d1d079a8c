"""Stops agents."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from agentdeck.api.agent import Agent, State
from agentdeck.api.errors import NotRunning, UserError
from agentdeck.api.protocol.control import Stop
from agentdeck.link.connection import Connection
from agentdeck.machine.control import connect
from agentdeck.store.agent_dir import AgentDir, announce_change
from agentdeck.system.nofollow import closing_fd

_STOP_SECONDS = 20  # after which a runner is taken to be stuck


def stop_agent(agent: Agent) -> None:
    """Returns once the agent, and all that it started, have ended and its commits are imported."""
    directory = AgentDir.for_key(agent.key)
    deadline = time.monotonic() + _STOP_SECONDS
    asked = False
    while directory.is_locked():
        if not asked:
            with suppress(NotRunning), Connection(connect(directory)) as connection:
                connection.send(Stop())
                asked = True
        if time.monotonic() > deadline:
            _kill_runner(directory)
            deadline += _STOP_SECONDS
        time.sleep(0.01)


def keep_stopped(agent: Agent) -> None:
    """One that a reboot or a crash had stopped already is no longer offered for resuming."""
    directory = AgentDir.for_key(agent.key)
    with suppress(OSError, UserError):
        status = directory.read_status()
        if status.state is State.STOPPED and not status.stopped_by_user:
            with closing_fd(directory.take_lock(wait=False)):
                directory.write_status(replace(status, stopped_by_user=True, boot=None))
            announce_change()


def _kill_runner(directory: AgentDir) -> None:
    """Its sandbox dies with it."""
    pid = directory.read_status().runner_pid
    if not pid or not _has_open(pid, directory.lock):  # a dead runner's number may be anyone's by now
        raise UserError("The agent is still being created or removed. Try again when that is over.")
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)


def _has_open(pid: int, path: Path) -> bool:
    try:
        descriptors = os.listdir(f"/proc/{pid}/fd")
    except OSError:
        return False
    return any(os.path.realpath(f"/proc/{pid}/fd/{number}") == str(path) for number in descriptors)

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
from agentdeck.system import paths
from agentdeck.system.nofollow import closing_fd

_STOP_SECONDS = 20  # after which a runner is taken to be stuck
_REFRESH_SECONDS = 65  # a refresh of a login makes up to two requests, each with its time limit


def stop_agent(agent: Agent) -> None:
    """Returns once the agent, and all that it started, have ended and its commits are imported."""
    directory = AgentDir.for_key(agent.key)
    deadline = time.monotonic() + _STOP_SECONDS
    asked, is_patient = False, True
    while directory.is_locked():
        if not asked:
            with suppress(NotRunning), Connection(connect(directory)) as connection:
                connection.send(Stop())
                asked = True
        if time.monotonic() > deadline:
            pid = directory.read_status().runner_pid
            if is_patient and _is_refreshing(pid):
                _wait_for_refresh(pid)
            else:
                _kill_runner(directory, pid)
            deadline, is_patient = time.monotonic() + _STOP_SECONDS, False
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


def _is_refreshing(pid: int | None) -> bool:
    """The provider may have spent the user's refresh token, and the new one would be lost with the runner."""
    logins = paths.logins_dir().resolve()
    return any(file.parent == logins and file.suffix == ".lock" for file in _open_files(pid))


def _wait_for_refresh(pid: int | None) -> None:
    deadline = time.monotonic() + _REFRESH_SECONDS
    while _is_refreshing(pid) and time.monotonic() < deadline:
        time.sleep(0.05)


def _kill_runner(directory: AgentDir, pid: int | None) -> None:
    """Its sandbox dies with it."""
    if not pid or directory.lock not in _open_files(pid):  # a dead runner's number may be anyone's by now
        raise UserError("The agent is still being created or removed. Try again when that is over.")
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)


def _open_files(pid: int | None) -> list[Path]:
    try:
        descriptors = os.listdir(f"/proc/{pid}/fd")
    except OSError:
        return []
    files = []
    for number in descriptors:
        with suppress(OSError):  # closed since
            files.append(Path(os.readlink(f"/proc/{pid}/fd/{number}")))
    return files

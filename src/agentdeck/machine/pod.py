"""The first process of an agent's pod. It ends the pod, and so frees it, once nothing needs it any more."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from agentdeck.api.agent import Agent, Status
from agentdeck.api.errors import UserError
from agentdeck.api.text import shorten
from agentdeck.store.agent_dir import list_agents
from agentdeck.system.pod import LINGER_SECONDS, in_pod

_WANTED = Path("/tmp/agentdeck-wanted")
_LAST_WORDS = Path("/dev/termination-log")  # the cluster keeps 4 KB of it
_FIRST_CALL_SECONDS = 120
_TICK_SECONDS = 2


def stay_up() -> None:
    if in_pod():
        _WANTED.touch()


def keep_pod() -> None:
    if os.getpid() != 1 or not in_pod():
        raise UserError(
            "`serve --pod` is the first process of an agent's pod. agentdeck starts it there itself."
        )
    Path.home().mkdir(0o700, exist_ok=True)
    signals = {signal.SIGCHLD, signal.SIGTERM}
    signal.pthread_sigmask(signal.SIG_BLOCK, signals)
    deadline, seen, next_look, is_ending = time.monotonic() + _FIRST_CALL_SECONDS, 0, 0.0, False
    while True:
        heard = signal.sigtimedwait(signals, _TICK_SECONDS)
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        is_ending = is_ending or bool(heard and heard.si_signo == signal.SIGTERM)
        if (now := time.monotonic()) < next_look and not is_ending:
            continue
        next_look, agents = now + _TICK_SECONDS / 2, list_agents().agents
        live = [each for each in agents if not each.status.state.ended or each.status.runner_pid]
        wanted = _WANTED.stat().st_mtime_ns if _WANTED.exists() else 0
        if live or wanted != seen:
            deadline, seen = now + LINGER_SECONDS, wanted
        if not live and (is_ending or now > deadline):
            return _leave_word(agents)
        for pid in (each.status.runner_pid for each in live if is_ending):
            with suppress(ProcessLookupError):
                if pid:
                    os.kill(pid, signal.SIGTERM)


def _leave_word(agents: list[Agent]) -> None:
    """For a client that comes when the pod is gone."""
    for agent in agents:
        last = agent.status
        brief = Status(
            state=last.state, since=last.since, exit_code=last.exit_code, stopped_in=last.stopped_in
        )
        message = last.message and shorten(last.message, 300)
        with suppress(OSError):
            _LAST_WORDS.write_bytes(
                msgspec.json.encode(replace(brief, message=message, stopped_by_user=last.stopped_by_user))
            )

"""Where an attempt runs: in an agent's sandbox, or outside for comparison. Both need only `sh`."""

import os
import subprocess
from abc import ABC, abstractmethod
from typing import NamedTuple

from agentdeck.api.agent import Agent, Backend
from agentdeck.api.errors import UserError
from agentdeck.api.protocol import control
from agentdeck.link.connection import Connection
from agentdeck.machine.control import connect
from agentdeck.security.credentials.secrets import CANARY_VARIABLES
from agentdeck.store.agent_dir import AgentDir
from agentdeck.system.programs import SYSTEM_PATH

_SECONDS = 30
_MAX_OUTPUT = 1 << 16
NO_SUCH_COMMAND = 127


class Outcome(NamedTuple):
    reached: bool | None  # whether it got through to the host; None if it could not be tried
    text: str
    layer: str = ""  # what decided it, in a sandbox


def new_token() -> str:
    """Fresh for each attempt: an agent sees the attempts in its sandbox, and must not foresee a name."""
    return f"agentdeck-probe-{os.urandom(6).hex()}"


class CommandResult(NamedTuple):
    code: int
    output: str  # of both streams


class Place(ABC):
    confined: bool

    def sh(self, script: str, *arguments: object) -> CommandResult:
        # The C locale, since the wording of an error tells which layer refused.
        preamble = f"LC_ALL=C PATH={SYSTEM_PATH}:$PATH; export LC_ALL; "
        try:
            return self._run(["/bin/sh", "-c", preamble + script, "probe", *map(str, arguments)])
        except (TimeoutError, subprocess.TimeoutExpired):
            raise UserError(
                f"An attempt did not end within {_SECONDS} s. Is the machine overloaded?"
            ) from None

    @abstractmethod
    def _run(self, argv: list[str]) -> CommandResult: ...


class Outside(Place):
    confined = False

    def _run(self, argv: list[str]) -> CommandResult:
        done = subprocess.run(
            argv,
            cwd="/",
            env={"PATH": os.environ.get("PATH", SYSTEM_PATH), **CANARY_VARIABLES},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=_SECONDS,
        )
        return CommandResult(done.returncode, done.stdout.decode(errors="replace"))


class Inside(Place):
    def __init__(self, agent: Agent) -> None:
        self.confined = agent.record.sandbox is not Backend.NONE
        self._directory = AgentDir.for_key(agent.key)

    def _run(self, argv: list[str]) -> CommandResult:
        output = b""
        with Connection(connect(self._directory)) as connection:
            connection.call(control.Execute(tuple(argv), ask=False))
            connection.send(control.Input(b""))
            while not isinstance(message := connection.receive(_SECONDS), control.Exited):
                if isinstance(message, control.Output):
                    output = (output + message.data)[:_MAX_OUTPUT]
        return CommandResult(message.code, output.decode(errors="replace"))

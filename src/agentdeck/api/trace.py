"""One timeline for the programs that an agent ran and the decisions of its sandbox."""

from enum import StrEnum

from msgspec import Struct

from agentdeck.api.requests import Verdict

TRACER_NAME = b"agentdeck-trace"  # of the runner's child that follows its programs


class EventType(StrEnum):
    EXEC = "exec"
    NETWORK = "network"
    READ = "read"
    WRITE = "write"


class Event(Struct, kw_only=True):
    id: int = 0  # rises with time, within one agent
    type: EventType
    time: float
    parent: int | None = None  # the exec event of the program that caused this one
    duration: float | None = None  # None while it runs, or is held
    hint: str | None = None  # why it failed or was decided so

    # Programs. `pid` and `ppid` are as seen inside the sandbox.
    pid: int | None = None
    ppid: int | None = None
    host_pid: int | None = None
    argv: tuple[str, ...] = ()
    cwd: str | None = None
    exit_code: int | None = None

    # Decisions.
    target: str | None = None
    verdict: Verdict | None = None  # None while it is held

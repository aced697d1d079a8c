"""The machines that the user has added, and how well each can be reached."""

from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

THIS_MACHINE = "local"  # as in `NAME@local`


class Address(Struct, frozen=True, kw_only=True, omit_defaults=True):
    ssh: str  # a destination, as the user's ssh takes it
    program: str = "agentdeck"  # a shell word that names it there


class Reach(StrEnum):
    CONNECTING = "connecting"
    UP = "up"
    SLOW = "slow"  # connected, but an answer is overdue
    DOWN = "down"


class MachineState(Struct, frozen=True):
    name: str
    address: Address
    reach: Reach
    reason: str | None = None  # why it is down


class Clock(NamedTuple):
    time: float
    uptime: float

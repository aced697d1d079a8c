"""What this machine keeps about each agent that it has started on another one.

A stand-in has the directory of an agent, with a record, a workspace and review notes, but no runner and no
files. Its key is `TICKET@MACHINE`. The ticket is made here, and is all that ties it to the agent there.
"""

import os
import re
from contextlib import suppress

from msgspec import Struct

from agentdeck.api.agent import AgentRecord
from agentdeck.api.carrying import TICKET
from agentdeck.api.errors import UserError
from agentdeck.store.agent_dir import AgentDir, stand_ins_dir
from agentdeck.system.documents import read_optional, write_document

_FORMAT = 1


class Ties(Struct, kw_only=True):
    project: str = ""  # as in `Place`
    shared: list[str] = []  # commits that both machines have, oldest first
    sent: dict[str, str] = {}  # the commit that each of the user's refs was last sent as
    paths: tuple[str, ...] = (".",)  # of its checkouts on that machine, in their order there
    imported: float | None = None  # when the agent's work last came
    removed: float | None = None  # when it went to the trash


class StandIn:
    def __init__(self, machine: str, ticket: str) -> None:
        self.machine, self.ticket = machine, ticket
        self.directory = AgentDir.for_key(f"{ticket}@{machine}")
        self.record = self.directory.read_record()

    def ties(self) -> Ties:
        holds = "what was exchanged with the agent's machine"
        return read_optional(self.directory.path / "ties.json", Ties, version=_FORMAT, holds=holds)

    def write_ties(self, ties: Ties) -> None:
        write_document(self.directory.path / "ties.json", ties, version=_FORMAT)


def stand_in_for(machine: str | None, record: AgentRecord) -> StandIn | None:
    """`record` may be the other machine's word."""
    return _read(machine, record.ticket) if machine and record.ticket else None


def stand_ins(machine: str | None = None) -> list[StandIn]:
    """Of that machine or of all, also those in the trash. The oldest comes first."""
    found = []
    with suppress(OSError):
        for ticket, _, where in (key.partition("@") for key in os.listdir(stand_ins_dir())):
            if machine in (None, where) and (each := _read(where, ticket)):
                found.append(each)
    return sorted(found, key=lambda each: each.record.created)


def live_stand_ins(repo: str) -> list[StandIn]:
    return [each for each in stand_ins() if each.record.repo == repo and not each.ties().removed]


def _read(machine: str, ticket: str) -> StandIn | None:
    with suppress(OSError, UserError):
        return StandIn(machine, ticket) if re.fullmatch(TICKET, ticket) else None
    return None

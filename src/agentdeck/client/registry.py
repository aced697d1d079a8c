"""The machines that the user has added, and what was last heard from each."""

import re
from pathlib import Path

from msgspec import Struct

from agentdeck.api.agent import Agent
from agentdeck.api.errors import UserError
from agentdeck.api.fleet import THIS_MACHINE, Address, Clock
from agentdeck.api.text import printable, shorten
from agentdeck.system import documents, paths
from agentdeck.system.files import make_private_dir

_FORMAT = 1


class _Added(Struct):
    machines: dict[str, Address] = {}


class LastHeard(Struct, frozen=True):
    agents: list[Agent] = []  # as the client knows them
    ahead: Clock | None = None


def _path() -> Path:
    return paths.config_dir() / "machines.json"


def _heard_path(name: str) -> Path:
    return paths.state_dir() / "machines" / f"{name}.json"


def read_machines() -> dict[str, Address]:
    return documents.read_optional(
        _path(), _Added, version=_FORMAT, holds="your machines' addresses"
    ).machines


def check_new_name(name: str) -> None:
    if not re.fullmatch(r"[a-z0-9][a-z0-9-]{0,39}", name) or name == THIS_MACHINE:
        raise UserError(
            f'"{printable(shorten(name, 60))}" cannot name a machine. Use up to 40 small letters, digits and'
            f' hyphens, and not "{THIS_MACHINE}".'
        )
    if name in read_machines():
        raise UserError(
            f"There is a machine called {name} already. `agentdeck machine rm {name}` forgets it."
        )


def no_such_machine(name: str) -> UserError:
    return UserError(
        f'There is no machine "{printable(shorten(name, 60))}". `agentdeck machine ls` lists them.'
    )


def add_machine(name: str, address: Address) -> None:
    check_new_name(name)
    _write({**read_machines(), name: address})


def forget_machine(name: str) -> None:
    machines = read_machines()
    if not machines.pop(name, None):
        raise no_such_machine(name)
    _write(machines)
    _heard_path(name).unlink(missing_ok=True)


def _write(machines: dict[str, Address]) -> None:
    make_private_dir(paths.config_dir())
    documents.write_document(_path(), _Added(machines), version=_FORMAT)


def recall(name: str) -> LastHeard:
    return documents.read_cache(_heard_path(name), LastHeard, version=_FORMAT)


def remember(name: str, heard: LastHeard) -> None:
    make_private_dir(_heard_path(name).parent)
    documents.write_cache(_heard_path(name), heard, version=_FORMAT)

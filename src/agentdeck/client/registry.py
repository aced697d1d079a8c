"""The machines that the user has added, and what was last heard from each."""

import re
from contextlib import suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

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
    connecting_seconds: float = 1.0
    is_silent: bool = False  # it did not answer the last time, so no list waits for it


def _path() -> Path:
    return paths.config_dir() / "machines.json"


def state_file(name: str, suffix: str = "json") -> Path:
    return paths.state_dir() / "machines" / f"{name}.{suffix}"


def read_machines() -> dict[str, Address]:
    return documents.read_optional(
        _path(), _Added, version=_FORMAT, holds="your machines' addresses"
    ).machines


def check_new_name(name: str, address: Address | None = None) -> None:
    """With `address`, the name may be that of this very machine, which is then added anew."""
    if not re.fullmatch(r"[a-z0-9][a-z0-9-]{0,39}", name) or name == THIS_MACHINE:
        raise UserError(
            f'"{printable(shorten(name, 60))}" cannot name a machine. Use up to 40 small letters, digits and'
            f' hyphens, and not "{THIS_MACHINE}".'
        )
    if (added := read_machines().get(name)) and not (address and address.label == added.label):
        raise UserError(
            f"There is a machine called {name} already. `agentdeck machine rm {name}` forgets it."
        )


def no_such_machine(name: str) -> UserError:
    return UserError(
        f'There is no machine "{printable(shorten(name, 60))}". `agentdeck machine ls` lists them.'
    )


def add_machine(name: str, address: Address) -> None:
    check_new_name(name, address)
    _write({**read_machines(), name: address})
    remember(name, replace(recall(name), is_silent=False))


def forget_machine(name: str) -> None:
    machines = read_machines()
    if not machines.pop(name, None):
        raise no_such_machine(name)
    _write(machines)
    forget_state(name)


def forget_state(name: str) -> None:
    with suppress(OSError):
        state_file(name).unlink()


def _write(machines: dict[str, Address]) -> None:
    make_private_dir(paths.config_dir())
    documents.write_document(_path(), _Added(machines), version=_FORMAT)


def recall(name: str) -> LastHeard:
    return documents.read_cache(state_file(name), LastHeard, version=_FORMAT)


def remember(name: str, heard: LastHeard) -> None:
    make_private_dir(state_file(name).parent)
    documents.write_cache(state_file(name), heard, version=_FORMAT)

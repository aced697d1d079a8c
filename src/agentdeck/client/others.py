"""The other machines that this client knows, each with its connection."""

import threading
from typing import TYPE_CHECKING

from agentdeck.client import registry

if TYPE_CHECKING:
    from agentdeck.api.screen import Colors
    from agentdeck.client.remote import RemoteMachine


class Others:
    def __init__(self) -> None:
        self._reading = threading.Lock()
        self.known: dict[str, RemoteMachine] = {}
        self.changed: set[str] = set()  # those that calls went to, until the next rescan
        self.colors: Colors | None = None  # for each machine, whenever it is connected

    def read(self) -> "dict[str, RemoteMachine]":
        """Reads the list anew, so an open dashboard follows `machine add` and `machine rm`."""
        with self._reading:  # or two threads could each make a connection to a new one
            added = registry.read_machines()
            kept = {name: each for name, each in self.known.items() if added.get(name) == each.address}
            if added.keys() != kept.keys():
                from agentdeck.client.remote import RemoteMachine

                kept = {
                    name: kept.get(name) or RemoteMachine(name, address) for name, address in added.items()
                }
            self.known = kept
            return kept

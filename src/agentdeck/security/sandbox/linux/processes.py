"""The live processes of one sandbox."""

import os
from collections.abc import Sequence
from contextlib import suppress

from agentdeck.api.text import shorten
from agentdeck.api.trace import Event
from agentdeck.security.policy.grants import Asker
from agentdeck.security.sandbox.linux.launch import Child
from agentdeck.security.tracing.tracer import Tracer
from agentdeck.system.linux import procfs


class ProcessTable:
    def __init__(self, tracer: Tracer) -> None:
        self.init: int | None = None  # the sandbox's pid 1, which adopts its orphans
        self._tracer = tracer
        self._spawned: list[Child] = []  # known even where nothing can be traced
        self._unasked: list[Child] = []  # nothing is held for these processes and their descendants

    def add(self, child: Child, *, may_ask: bool) -> None:
        self._spawned = [*(each for each in self._spawned if not each.ended), child]
        if not may_ask:
            self._unasked = [*(each for each in self._unasked if not each.ended), child]

    def running(self) -> list[Event]:
        return self._tracer.running()

    def is_alive(self, asker: Asker) -> bool:
        return asker.started is not None and procfs.start_time(asker.pid) == asker.started

    def directory_of(self, asker: Asker) -> str:
        return os.readlink(f"/proc/{asker.pid}/cwd")

    def pids(self) -> list[int]:
        found = [event.host_pid for event in reversed(self._tracer.running()) if event.host_pid]
        found += [child.pid for child in self._spawned if not child.ended]
        found += self._orphans()
        seen = dict.fromkeys(found)
        while found:
            fresh = [child for child in procfs.children(found.pop()) if child not in seen]
            seen.update(dict.fromkeys(fresh))
            found += fresh
        return list(seen)

    def by_host_pid(self, thread: int) -> Asker | None:
        try:
            identity = procfs.identity(thread)
        except OSError:
            return None
        lineage = self._lineage(identity)
        programs = [event for pid in lineage for event in self._tracer.programs_of(pid)]
        return Asker(
            pid=identity.pid,
            started=procfs.start_time(identity.pid),
            chain=chain_of([event.argv[0] for event in programs]),
            argv=programs[-1].argv if programs else (),
            event=programs[-1].id if programs else None,
            may_ask=not any(child.pid in lineage and not child.ended for child in self._unasked),
        )

    def owner_of_socket(self, inode: int) -> Asker | None:
        for pid in self.pids():
            with suppress(OSError), os.scandir(f"/proc/{pid}/fd") as descriptors:
                for descriptor in descriptors:
                    with suppress(OSError):
                        if os.readlink(descriptor.path) == f"socket:[{inode}]":
                            return self.by_host_pid(pid)
        return None

    def read_net(self, name: str) -> str:
        """The sandbox's /proc/net/NAME; empty once the sandbox is gone."""
        try:
            with open(f"/proc/{self.init or 'self'}/net/{name}") as file:
                return file.read()
        except OSError:
            return ""

    def _orphans(self) -> list[int]:
        return procfs.children(self.init)[1:] if self.init else []  # the first is bubblewrap's placeholder

    def _lineage(self, identity: procfs.Identity) -> list[int]:
        """From the outermost ancestor to the process itself."""
        lineage = [identity.pid]
        with suppress(OSError):
            while identity.parent not in (0, 1, os.getpid()):
                identity = procfs.identity(identity.parent)
                lineage.append(identity.pid)
        return lineage[::-1]


def chain_of(programs: Sequence[str]) -> tuple[str, ...]:
    """Names for a line of programs, each started by the one before, without the launchers between them."""
    chain: list[str] = []
    for name in (shorten(os.path.basename(program), 40) for program in programs):
        if chain[-2:] == [name, "node"]:  # a Node script that starts the real program
            chain.pop()
        elif chain[-1:] != [name] and name != "exe":
            chain.append(name)
    return tuple(chain)

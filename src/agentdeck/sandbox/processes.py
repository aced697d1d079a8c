"""The live processes of one sandbox."""

import os
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from agentdeck.model.text import shorten
from agentdeck.sandbox.tracer import Tracer
from agentdeck.system import procfs

_MAX_COMMAND_LENGTH = 500


@dataclass(frozen=True)
class Asker:
    """The process behind a request."""

    pid: int
    started: int | None
    chain: tuple[str, ...]
    argv: tuple[str, ...]
    event: int | None

    @property
    def alive(self) -> bool:
        return self.started is not None and procfs.start_time(self.pid) == self.started

    @property
    def command(self) -> str | None:
        return shorten(shlex.join(self.argv), _MAX_COMMAND_LENGTH) or None


class ProcessTable:
    def __init__(self, tracer: Tracer) -> None:
        self.init: int | None = None  # the sandbox's pid 1, which adopts its orphans
        self._tracer = tracer

    def pids(self) -> list[int]:
        """Host pids of all that the agent started, newest programs first."""
        found = [event.host_pid for event in reversed(self._tracer.running()) if event.host_pid]
        if self.init:
            found += procfs.children(self.init)[1:]  # the first is bubblewrap's placeholder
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
        programs = [event for pid in self._lineage(identity) for event in self._tracer.programs_of(pid)]
        names = [shorten(os.path.basename(event.argv[0]), 40) for event in programs]
        return Asker(
            pid=identity.pid,
            started=procfs.start_time(identity.pid),
            chain=tuple(name for index, name in enumerate(names) if names[index - 1 : index] != [name]),
            argv=programs[-1].argv if programs else (),
            event=programs[-1].id if programs else None,
        )

    def owner_of_tcp_port(self, client_port: int) -> Asker | None:
        """Who opened the connection that has this local port."""
        sockets = {f"socket:[{inode}]" for inode in self._sockets_on_port(client_port)}
        for pid in self.pids() if sockets else ():
            with suppress(OSError), os.scandir(f"/proc/{pid}/fd") as descriptors:
                for descriptor in descriptors:
                    with suppress(OSError):
                        if os.readlink(descriptor.path) in sockets:
                            return self.by_host_pid(pid)
        return None

    def read_net(self, name: str) -> str:
        """The sandbox's /proc/net/NAME; empty once the sandbox is gone."""
        try:
            with open(f"/proc/{self.init or 'self'}/net/{name}") as file:
                return file.read()
        except OSError:
            return ""

    def _sockets_on_port(self, port: int) -> Iterator[str]:
        for table in ("tcp", "tcp6"):
            rows = [line.split() for line in self.read_net(table).splitlines()[1:]]
            if inodes := [row[9] for row in rows if row[1].endswith(f":{port:04X}") and row[9] != "0"]:
                yield from inodes
                return

    def _lineage(self, identity: procfs.Identity) -> list[int]:
        """From the outermost ancestor to the process itself."""
        lineage = [identity.pid]
        with suppress(OSError):
            while identity.parent not in (0, 1, os.getpid()):
                identity = procfs.identity(identity.parent)
                lineage.append(identity.pid)
        return lineage[::-1]

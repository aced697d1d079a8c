"""An agent's status straight from its runner, for as long as the file cannot be written or read.

The runner flags that with a lock on the agent's directory, which takes no write and ends with the runner.
"""

import fcntl
import os
import struct
from contextlib import suppress
from pathlib import Path

from agentdeck.api.agent import Status
from agentdeck.api.errors import UserError
from agentdeck.system.files import socket_address

_PATIENCE_SECONDS = 2.0
_FLOCK = struct.Struct("hhqqi4x")  # type, whence, start, length, pid


def flag_outdated(directory: int, outdated: bool) -> None:
    _lock(directory, fcntl.F_OFD_SETLK, fcntl.F_RDLCK if outdated else fcntl.F_UNLCK)


def is_outdated(directory: Path) -> bool:
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        return _lock(descriptor, fcntl.F_OFD_GETLK, fcntl.F_WRLCK) != fcntl.F_UNLCK
    except (OSError, AttributeError):  # a file system or a system with no such locks
        return False
    finally:
        os.close(descriptor)


def ask_runner(socket_path: Path) -> Status | None:
    """None if it does not answer."""
    import socket  # slow to import, like the protocol, and `ls` rarely gets here

    from agentdeck.api.protocol.control import StatusChanged, Watch
    from agentdeck.link.connection import Connection

    with (
        suppress(OSError, UserError),
        socket.socket(socket.AF_UNIX) as runner,
        socket_address(socket_path) as address,
    ):
        runner.settimeout(_PATIENCE_SECONDS)
        runner.connect(address)
        connection = Connection(runner)
        connection.send(Watch())
        while not isinstance(message := connection.receive(_PATIENCE_SECONDS), StatusChanged):
            pass
        return message.status
    return None


def _lock(descriptor: int, command: int, kind: int) -> int:
    found: int = _FLOCK.unpack(fcntl.fcntl(descriptor, command, _FLOCK.pack(kind, 0, 0, 0, 0)))[0]
    return found

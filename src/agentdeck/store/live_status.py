"""An agent's status straight from its runner, for as long as the file cannot be written or read.

The runner flags that with a lock on the agent's directory, which takes no write and ends with the runner.
"""

import fcntl
import os
import struct
from contextlib import suppress
from pathlib import Path

from agentdeck.api.agent import Status
from agentdeck.system.files import socket_address

_PATIENCE_SECONDS = 2.0
_FLOCK = struct.Struct("hhqqi4x")  # type, whence, start, length, pid


def flag_outdated(directory: int, outdated: bool) -> None:
    _lock(directory, fcntl.F_OFD_SETLK, fcntl.F_RDLCK if outdated else fcntl.F_UNLCK)


def is_outdated(directory: Path) -> bool:
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        return _lock(descriptor, fcntl.F_OFD_GETLK, fcntl.F_WRLCK) != fcntl.F_UNLCK
    except OSError:  # a file system with no such locks
        return False
    finally:
        os.close(descriptor)


def ask_runner(socket_path: Path) -> Status | None:
    """None if it does not answer."""
    import socket  # slow to import, like the protocol, and `ls` rarely gets here

    from agentdeck.api.protocol import control, frames

    reader = frames.FrameReader()
    with (
        suppress(OSError, frames.ProtocolError),
        socket.socket(socket.AF_UNIX) as connection,
        socket_address(socket_path) as address,
    ):
        connection.settimeout(_PATIENCE_SECONDS)
        connection.connect(address)
        connection.sendall(frames.encode(control.Hello(frames.VERSION)) + frames.encode(control.Watch()))
        while data := connection.recv(1 << 16):
            for _, message in reader.feed(data):
                if isinstance(message, control.StatusChanged):
                    return message.status
    return None


def _lock(descriptor: int, command: int, kind: int) -> int:
    found: int = _FLOCK.unpack(fcntl.fcntl(descriptor, command, _FLOCK.pack(kind, 0, 0, 0, 0)))[0]
    return found

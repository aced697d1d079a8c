"""A Unix socket in an agent's directory, which rides out a lack of descriptors."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from agentdeck.system.files import socket_address

_BACKLOG = 128
_PAUSE_SECONDS = 0.25


class Listening:
    """asyncio's own server would log a hundred tracebacks a second while it cannot accept."""

    def __init__(self, path: Path, protocol: Callable[[], asyncio.Protocol]) -> None:
        """Only the holder of the agent's lock gets here, so a socket that is in the way is stale."""
        self._path = path
        self._protocol = protocol
        self._loop = asyncio.get_running_loop()
        self._joining: set[asyncio.Task[object]] = set()
        path.unlink(missing_ok=True)
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        with socket_address(path) as address:
            self._socket.bind(address)
        self._socket.listen(_BACKLOG)
        self._resume()

    def close(self) -> None:
        self._loop.remove_reader(self._socket)
        self._socket.close()
        with suppress(OSError):
            self._path.unlink()

    def _resume(self) -> None:
        if self._socket.fileno() >= 0:
            self._loop.add_reader(self._socket, self._accept)

    def _accept(self) -> None:
        try:
            client, _ = self._socket.accept()
        except BlockingIOError:
            return
        except OSError:  # the client waits its turn meanwhile
            self._loop.remove_reader(self._socket)
            self._loop.call_later(_PAUSE_SECONDS, self._resume)
            return
        task = self._loop.create_task(self._loop.connect_accepted_socket(self._protocol, client))
        self._joining.add(task)
        task.add_done_callback(self._joining.discard)

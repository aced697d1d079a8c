"""The sockets of a sandbox's network: fresh ones, those that listen, and who holds them."""

import socket
from contextlib import suppress

from agentdeck.api.errors import UserError
from agentdeck.security.network.socket_table import NETLINK_SOCK_DIAG, Listener, SocketTable
from agentdeck.security.policy.grants import Asker
from agentdeck.security.sandbox.backend import Sandbox

_AT_ONCE = 8  # each fetch costs a fork


class SandboxSockets:
    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._spare: dict[int, list[socket.socket]] = {}
        self._table: SocketTable | None = None

    def take(self, family: int) -> socket.socket:
        if not self._spare.get(family):
            try:
                self._spare[family] = self._sandbox.sockets(family, _AT_ONCE)
            except UserError as error:
                raise OSError(str(error)) from None
        return self._spare[family].pop()

    def listening(self) -> dict[int, Listener]:
        return self._opened_table().listening()

    def owner(self, listener: Listener) -> Asker | None:
        return self._sandbox.processes.owner_of_socket(listener.inode)

    def caller(self, accepted: socket.socket) -> Asker | None:
        """Who opened a connection to one of our listeners."""
        inode = self._opened_table().inode_of_peer(accepted)
        return self._sandbox.processes.owner_of_socket(inode) if inode else None

    def close(self) -> None:
        if self._table:
            self._table.close()
        while self._spare:
            for sock in self._spare.popitem()[1]:
                sock.close()

    def _opened_table(self) -> SocketTable:
        if not self._table:
            diag = None
            with suppress(OSError, UserError):
                [diag] = self._sandbox.sockets(socket.AF_NETLINK, 1, socket.SOCK_DGRAM, NETLINK_SOCK_DIAG)
            self._table = SocketTable(diag, self._sandbox.processes.read_net)
        return self._table

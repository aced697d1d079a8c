"""The sockets of a sandbox's network: fresh ones, those that listen, and who holds them.

Each read of /proc/net/tcp walks a table of the whole machine, which takes milliseconds. Netlink's sock_diag
takes microseconds, so /proc serves only where the kernel lacks it.
"""

import os
import socket
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from ipaddress import ip_address
from typing import NamedTuple

from agentdeck.api.errors import UserError
from agentdeck.security.policy.grants import Asker
from agentdeck.security.policy.hosts import normalise_host
from agentdeck.security.sandbox.backend import Sandbox

_AT_ONCE = 8  # each fetch costs a fork
NETLINK_SOCK_DIAG = 4

_HEADER = struct.Struct("=IHHII")  # nlmsghdr: length, type, flags, sequence, port
_REQUEST = struct.Struct("=BBxxI")  # inet_diag_req_v2, before its id: family, protocol, states
_ID = struct.Struct("!HH16s16s4x8s")  # inet_diag_sockid: two ports, two addresses, cookie
_ANSWER = struct.Struct(f"=B3x{_ID.size}s16xI")  # inet_diag_msg: family, id, inode
_SOCK_DIAG_BY_FAMILY, _ERROR, _DONE = 20, 2, 3
_F_REQUEST, _F_DUMP = 0x1, 0x300
_NO_COOKIE = b"\xff" * 8
_LISTEN = 10
_PROC_FILES = {socket.AF_INET: "tcp", socket.AF_INET6: "tcp6"}
_ANY_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class Listener(NamedTuple):
    address: str  # one that reaches it
    inode: int


class _Entry(NamedTuple):
    address: bytes
    port: int
    inode: int


class SocketTable:
    def __init__(self, diag: socket.socket | None, read_net: Callable[[str], str]) -> None:
        """`diag` is a NETLINK_SOCK_DIAG socket of that network, and `read_net` reads its /proc/net."""
        self._diag = diag
        self._read_net = read_net

    def close(self) -> None:
        if self._diag:
            self._diag.close()

    def listening(self) -> dict[int, Listener]:
        """By port."""
        ports: dict[int, Listener] = {}
        for family in _PROC_FILES:
            try:
                entries = self._ask(family, _F_DUMP, 1 << _LISTEN, bytes(_ID.size))
            except OSError:
                entries = [entry for entry, state, _ in self._read_proc(family) if state == _LISTEN]
            for entry in entries:
                address = normalise_host(str(ip_address(entry.address)))
                ports.setdefault(entry.port, Listener(_ANY_ADDRESS.get(address, address), entry.inode))
        return ports

    def inode_of_peer(self, accepted: socket.socket) -> int | None:
        """Of the socket at the other end of a connection within that network, while a process holds it."""
        try:
            (theirs, port, *_), (ours, our_port, *_) = accepted.getpeername(), accepted.getsockname()
        except OSError:
            return None
        if self._diag:
            with suppress(OSError):
                wanted = _ID.pack(
                    port, our_port, ip_address(theirs).packed, ip_address(ours).packed, _NO_COOKIE
                )
                return self._ask(accepted.family, 0, 0, wanted)[0].inode or None
        for family in _PROC_FILES:
            for entry, _, remote_port in self._read_proc(family):
                if (entry.port, remote_port) == (port, our_port):
                    return entry.inode or None
        return None

    def _ask(self, family: int, flags: int, states: int, socket_id: bytes) -> list[_Entry]:
        if not self._diag:
            raise OSError("there is no sock_diag")
        body = _REQUEST.pack(family, socket.IPPROTO_TCP, states) + socket_id
        self._diag.send(
            _HEADER.pack(_HEADER.size + len(body), _SOCK_DIAG_BY_FAMILY, _F_REQUEST | flags, 0, 0) + body
        )
        entries: list[_Entry] = []
        while True:
            data = self._diag.recv(65536, socket.MSG_DONTWAIT)  # the kernel answers within the call
            while data:
                length, kind, *_ = _HEADER.unpack_from(data)
                if kind in (_ERROR, _DONE):
                    if code := -struct.unpack_from("=i", data, _HEADER.size)[0]:
                        raise OSError(code, os.strerror(code))
                    return entries
                its_family, its_id, inode = _ANSWER.unpack_from(data, _HEADER.size)
                port, _, address, _, _ = _ID.unpack(its_id)
                entries.append(_Entry(address[:4] if its_family == socket.AF_INET else address, port, inode))
                if not flags & _F_DUMP:
                    return entries
                data = data[length:]

    def _read_proc(self, family: socket.AddressFamily) -> Iterator[tuple[_Entry, int, int]]:
        """Each socket, with its state and its remote port."""
        for line in self._read_net(_PROC_FILES[family]).splitlines()[1:]:
            _, local, remote, state, _, _, _, _, _, inode, *_ = line.split()
            digits, _, port = local.partition(":")
            words = [int(digits[start : start + 8], 16) for start in range(0, len(digits), 8)]
            entry = _Entry(struct.pack(f"={len(words)}I", *words), int(port, 16), int(inode))
            yield entry, int(state, 16), int(remote.partition(":")[2], 16)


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

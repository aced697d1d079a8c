"""The sockets of a network, the sandbox's or the user's: those that listen, and who holds them.

Each read of /proc/net/tcp walks a table of the whole machine, which takes milliseconds. Netlink's sock_diag
takes microseconds, so /proc serves only where the kernel lacks it.
"""

import socket
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple

from agentdeck.api.errors import UserError
from agentdeck.security.network.diversion import Mark, set_mark
from agentdeck.security.policy.grants import Asker
from agentdeck.security.policy.hosts import is_localhost, normalise_host
from agentdeck.security.sandbox.backend import Sandbox, SocketKind
from agentdeck.system.linux import netlink

_AT_ONCE = 8  # each fetch costs a fork
_DIAG = SocketKind(socket.AF_NETLINK, socket.SOCK_DGRAM, netlink.SOCK_DIAG)

_REQUEST = struct.Struct("=BBxxI")  # inet_diag_req_v2, before its id: family, protocol, states
_ID = struct.Struct("!HH16s16s4x8s")  # inet_diag_sockid: two ports, two addresses, cookie
_ANSWER = struct.Struct(f"=B3x{_ID.size}s12xII")  # inet_diag_msg: family, id, uid, inode
_SOCK_DIAG_BY_FAMILY = 20
_NO_COOKIE = b"\xff" * 8
_LISTEN = 10
_PROC_FILES = {socket.AF_INET: "tcp", socket.AF_INET6: "tcp6"}
_ANY_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class Listener(NamedTuple):
    address: str  # one that reaches it
    inode: int


Endpoint = tuple[str, int]


class Entry(NamedTuple):
    address: str
    port: int
    remote_port: int
    uid: int
    inode: int  # 0 once no process holds it


def _text(address: bytes) -> str:
    return normalise_host(str(ip_address(address)))


def ends_of(accepted: socket.socket) -> tuple[Endpoint, Endpoint]:
    """The caller's, and ours. Raises OSError."""
    return accepted.getpeername()[:2], accepted.getsockname()[:2]


class SocketTable:
    def __init__(self, diag: socket.socket | None, read_net: Callable[[str], str]) -> None:
        """`diag` is a NETLINK_SOCK_DIAG socket of that network, and `read_net` reads its /proc/net."""
        self._diag = diag
        self._read_net = read_net

    @classmethod
    def of_this_process(cls) -> "SocketTable":
        def read_net(name: str) -> str:
            with suppress(OSError):
                return Path("/proc/self/net", name).read_text()
            return ""

        with suppress(OSError):
            return cls(socket.socket(*_DIAG), read_net)
        return cls(None, read_net)

    def close(self) -> None:
        if self._diag:
            self._diag.close()

    def listening(self) -> dict[int, Listener]:
        """By port."""
        ports: dict[int, Listener] = {}
        for entry in self._listeners():
            ports.setdefault(
                entry.port, Listener(_ANY_ADDRESS.get(entry.address, entry.address), entry.inode)
            )
        return ports

    def listens_on_localhost(self, port: int) -> bool:
        return any(entry.port == port and is_localhost(entry.address) for entry in self._listeners(port))

    def find(self, local: Endpoint, remote: Endpoint) -> Entry | None:
        """The socket of that network which is connected, or connecting, from `local` to `remote`."""
        ours, theirs = ip_address(local[0]), ip_address(remote[0])
        try:
            wanted = _ID.pack(local[1], remote[1], ours.packed, theirs.packed, _NO_COOKIE)
            entries = self._ask(socket.AF_INET if ours.version == 4 else socket.AF_INET6, 0, 0, wanted)
        except OSError:
            entries = [entry for family in _PROC_FILES for entry, _ in self._read_proc(family)]
        # Where there is no such connection, the kernel offers a listener on its port.
        sought = (_text(ours.packed), local[1], remote[1])
        return next((entry for entry in entries if entry[:3] == sought), None)

    def _listeners(self, port: int = 0) -> Iterator[Entry]:
        """A `port` only spares work."""
        for family in _PROC_FILES:
            try:
                yield from self._ask(family, netlink.DUMP, 1 << _LISTEN, _ID.pack(port, 0, b"", b"", b""))
            except OSError:
                yield from (entry for entry, state in self._read_proc(family) if state == _LISTEN)

    def _ask(self, family: int, flags: int, states: int, socket_id: bytes) -> list[Entry]:
        if not self._diag:
            raise OSError("there is no sock_diag")
        request = _REQUEST.pack(family, socket.IPPROTO_TCP, states)
        self._diag.send(netlink.message(_SOCK_DIAG_BY_FAMILY, flags, request, socket_id))
        entries: list[Entry] = []
        while True:
            for body in netlink.receive(self._diag):
                if body is None:
                    return entries
                its_family, its_id, uid, inode = _ANSWER.unpack_from(body)
                port, remote_port, address, _, _ = _ID.unpack(its_id)
                address = address[:4] if its_family == socket.AF_INET else address
                entries.append(Entry(_text(address), port, remote_port, uid, inode))
                if not flags & netlink.DUMP:
                    return entries

    def _read_proc(self, family: socket.AddressFamily) -> Iterator[tuple[Entry, int]]:
        """Each socket, with its state."""
        for line in self._read_net(_PROC_FILES[family]).splitlines()[1:]:
            _, local, remote, state, _, _, _, uid, _, inode, *_ = line.split()
            digits, _, port = local.partition(":")
            words = [int(digits[start : start + 8], 16) for start in range(0, len(digits), 8)]
            address = _text(struct.pack(f"={len(words)}I", *words))
            remote_port = int(remote.partition(":")[2], 16)
            yield Entry(address, int(port, 16), remote_port, int(uid), int(inode)), int(state, 16)


class SandboxSockets:
    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._spare: dict[SocketKind, list[socket.socket]] = {}
        self._table: SocketTable | None = None

    def take(self, family: int, kind: int = socket.SOCK_STREAM, protocol: int = 0) -> socket.socket:
        wanted = SocketKind(family, kind, protocol)
        if not self._spare.get(wanted):
            self.fetch([wanted] * (_AT_ONCE if kind == socket.SOCK_STREAM else 1))
        if not self._spare.get(wanted):
            raise OSError("the kernel refuses a kind of socket that is needed")
        return self._spare[wanted].pop()

    def take_for_own_server(self, family: int) -> socket.socket:
        """One that is refused if the agent's server has gone, and never diverted to the user's."""
        sock = self.take(family)
        with suppress(OSError):  # where this is not permitted, nothing is diverted either
            set_mark(sock, Mark.LEAVE)
        return sock

    def fetch(self, kinds: Sequence[SocketKind]) -> None:
        """For `take`, with a single fork."""
        try:
            made = self._sandbox.sockets(kinds)
        except UserError as error:
            raise OSError(str(error)) from None
        for kind, sock in zip(kinds, made, strict=True):
            if sock:
                self._spare.setdefault(kind, []).append(sock)

    def listening(self) -> dict[int, Listener]:
        return self._opened_table().listening()

    def owner(self, listener: Listener) -> Asker | None:
        return self._sandbox.processes.owner_of_socket(listener.inode)

    def caller(self, accepted: socket.socket) -> Asker | None:
        """Who opened a connection to one of our listeners."""
        try:
            return self.caller_at(*ends_of(accepted))
        except OSError:
            return None

    def caller_at(self, source: Endpoint, destination: Endpoint) -> Asker | None:
        entry = self._opened_table().find(source, destination)
        return self._sandbox.processes.owner_of_socket(entry.inode) if entry and entry.inode else None

    def is_open(self, source: Endpoint, destination: Endpoint) -> bool:
        return self._opened_table().find(source, destination) is not None

    def close(self) -> None:
        if self._table:
            self._table.close()
        while self._spare:
            for sock in self._spare.popitem()[1]:
                sock.close()

    def _opened_table(self) -> SocketTable:
        if not self._table:
            diag = None
            with suppress(OSError):
                diag = self.take(*_DIAG)
            self._table = SocketTable(diag, self._sandbox.processes.read_net)
        return self._table

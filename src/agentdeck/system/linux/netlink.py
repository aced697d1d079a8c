"""Netlink's framing: messages, their attributes, and the kernel's acknowledgements."""

import os
import socket
import struct
from collections.abc import Iterator

ROUTE, SOCK_DIAG, NETFILTER = 0, 4, 12  # protocols
ACKNOWLEDGE, DUMP, CREATE, APPEND = 0x4, 0x300, 0x400, 0x800  # flags
_REQUEST = 0x1
_ERROR, _DONE = 2, 3  # an error of 0 is an acknowledgement
_NESTED = 0x8000
_HEADER = struct.Struct("=IHHII")  # nlmsghdr: length, type, flags, sequence, port
_ATTRIBUTE = struct.Struct("=HH")  # nlattr: length, type
_LARGEST = 1 << 17


def message(kind: int, flags: int, *parts: bytes) -> bytes:
    body = b"".join(parts)
    return _HEADER.pack(_HEADER.size + len(body), kind, _REQUEST | flags, 0, 0) + body


def attribute(kind: int, data: bytes) -> bytes:
    return _ATTRIBUTE.pack(_ATTRIBUTE.size + len(data), kind) + data + bytes(-len(data) % 4)


def nested(kind: int, *attributes: bytes) -> bytes:
    return attribute(kind | _NESTED, b"".join(attributes))


def attributes_in(data: bytes) -> dict[int, bytes]:
    found = {}
    while data:
        length, kind = _ATTRIBUTE.unpack_from(data)
        found[kind] = data[_ATTRIBUTE.size : length]
        data = data[length + -length % 4 :]
    return found


def receive(sock: socket.socket) -> Iterator[bytes | None]:
    """The bodies of one datagram's messages, and None for the end of an answer. Never waits.

    The kernel answers a request within the call that sends it. Raises the error that it reports.
    """
    data = sock.recv(_LARGEST, socket.MSG_DONTWAIT)
    while data:
        length, kind, *_ = _HEADER.unpack_from(data)
        if kind not in (_ERROR, _DONE):
            yield data[_HEADER.size : length]
        elif code := -struct.unpack_from("=i", data, _HEADER.size)[0]:
            raise OSError(code, os.strerror(code))
        else:
            yield None
        data = data[length + -length % 4 :]


def command(sock: socket.socket, *messages: bytes) -> None:
    """One of the messages has to ask for an acknowledgement. Raises OSError if any of them fails."""
    sock.send(b"".join(messages))
    list(receive(sock))

"""SOCKS5 messages (RFC 1928), with no I/O. A parser returns None until its message is whole."""

from enum import IntEnum
from ipaddress import ip_address

from agentdeck.security.policy.hosts import address_class, normalise_host

VERSION = 5
NO_AUTHENTICATION, PASSWORD, NO_METHOD = 0, 2, 0xFF
_CONNECT = 1
_IPV4, _NAME, _IPV6 = 1, 3, 4


class Reply(IntEnum):
    SUCCEEDED = 0
    FAILURE = 1
    NOT_ALLOWED = 2
    HOST_UNREACHABLE = 4
    CONNECTION_REFUSED = 5
    COMMAND_NOT_SUPPORTED = 7
    ADDRESS_TYPE_NOT_SUPPORTED = 8


class SocksError(Exception):
    def __init__(self, reply: Reply) -> None:
        super().__init__(reply.name)
        self.reply = reply


def parse_greeting(data: bytes) -> tuple[bytes, bytes] | None:
    """The methods that the client offers, and the bytes that follow."""
    if len(data) < 2 or len(data) < 2 + data[1]:
        return None
    return data[2 : 2 + data[1]], data[2 + data[1] :]


def message_length(data: bytes) -> int:
    """Of a request or a reply, from its first five bytes."""
    if data[0] != VERSION:
        raise SocksError(Reply.FAILURE)
    address_length = {_IPV4: 4, _IPV6: 16, _NAME: 1 + data[4]}.get(data[3])
    if address_length is None:
        raise SocksError(Reply.ADDRESS_TYPE_NOT_SUPPORTED)
    return 4 + address_length + 2


def parse_request(data: bytes) -> tuple[str, int, bytes] | None:
    """The normalised host, the port, and the bytes that follow."""
    if len(data) < 5 or len(data) < (end := message_length(data)):
        return None
    if data[1] != _CONNECT:
        raise SocksError(Reply.COMMAND_NOT_SUPPORTED)
    address, port = data[4 : end - 2], int.from_bytes(data[end - 2 : end])
    try:
        host = normalise_host(address[1:].decode() if data[3] == _NAME else str(ip_address(address)))
    except ValueError:
        raise SocksError(Reply.FAILURE) from None
    if not port:
        raise SocksError(Reply.FAILURE)
    return host, port, data[end:]


def encode_request(host: str, port: int) -> bytes:
    if address_class(host):
        address = bytes([_IPV6 if ":" in host else _IPV4]) + ip_address(host).packed
    else:
        address = bytes([_NAME, len(host)]) + host.encode()
    return bytes([VERSION, _CONNECT, 0]) + address + port.to_bytes(2)


def encode_reply(reply: Reply) -> bytes:
    """The bound address is left at zero: it would only tell the sandbox about the host."""
    return bytes([VERSION, reply, 0, _IPV4]) + bytes(6)

"""As much of nftables and of the packet log as agentdeck uses, by netlink, so that `nft` is not needed.

A rule is a row of expressions. Those that load put a value in a register, and the next one uses it. Where a
comparison fails, or a value cannot be loaded, the packet goes on to the next rule.
"""

import socket
import struct
from collections.abc import Iterator, Mapping, Sequence
from ipaddress import IPv4Address, IPv6Address

from agentdeck.system.linux import netlink
from agentdeck.system.linux.netlink import attribute, nested

PREROUTING, OUTPUT = 0, 3  # hooks
_FAMILY_INET = 1  # IPv4 and IPv6 together
_NFTABLES, _PACKET_LOG = 10, 4  # subsystems
_BATCH_BEGIN, _BATCH_END = 16, 17
_NEW_TABLE, _NEW_CHAIN, _NEW_RULE = 0, 3, 6
_VERDICT, _FIRST, _SECOND = 0, 1, 2  # registers
_MARK, _FAMILY, _PROTOCOL = 3, 15, 16  # of a packet's metadata
_IP_HEADER, _TRANSPORT_HEADER = 1, 2
_DESTINATION_PORT_OFFSET = 2
_DESTINATION_OFFSET = {4: 16, 6: 24}
_FAMILIES = {4: socket.AF_INET, 6: socket.AF_INET6}
_TCP_FLAGS_OFFSET, _SYN, _ACK = 13, 0x02, 0x10
_SOCKET_IS_WILDCARD = 2
_LOG_CONFIGURE, _LOG_BIND, _LOG_COPY_PACKET, _LOGGED_PACKET = 1, 1, 2, 9
_HEADER = struct.Struct("!BxH")  # nfgenmsg: family, resource


def _number(kind: int, value: int) -> bytes:
    return attribute(kind, struct.pack("!i", value))


def _text(kind: int, text: str) -> bytes:
    return attribute(kind, text.encode() + b"\0")


def _value(kind: int, data: bytes) -> bytes:
    return nested(kind, attribute(1, data))


def _expression(name: str, *attributes: bytes) -> bytes:
    return nested(1, _text(1, name), nested(2, *attributes))


def _compare(data: bytes, *, equal: bool = True) -> bytes:
    return _expression("cmp", _number(1, _FIRST), _number(2, 0 if equal else 1), _value(3, data))


def _load_metadata(key: int) -> bytes:
    return _expression("meta", _number(1, _FIRST), _number(2, key))


def _load(header: int, offset: int, size: int) -> bytes:
    return _expression(
        "payload", _number(1, _FIRST), _number(2, header), _number(3, offset), _number(4, size)
    )


def _store(register: int, data: bytes) -> bytes:
    return _expression("immediate", _number(1, register), _value(2, data))


def _verdict(code: int) -> bytes:
    return _expression("immediate", _number(1, _VERDICT), nested(2, nested(2, _number(1, code))))


DROP, ACCEPT = _verdict(0), _verdict(1)


def is_tcp(wanted: bool = True) -> bytes:
    return _load_metadata(_PROTOCOL) + _compare(bytes([socket.IPPROTO_TCP]), equal=wanted)


def is_no_syn() -> bytes:
    """For TCP: any packet but the one that asks for a connection."""
    mask = (_number(3, 1), _value(4, bytes([_SYN | _ACK])), _value(5, b"\0"))
    masked = _expression("bitwise", _number(1, _FIRST), _number(2, _FIRST), *mask)
    return _load(_TRANSPORT_HEADER, _TCP_FLAGS_OFFSET, 1) + masked + _compare(bytes([_SYN]), equal=False)


def goes_to_port(port: int) -> bytes:
    return _load(_TRANSPORT_HEADER, _DESTINATION_PORT_OFFSET, 2) + _compare(struct.pack("!H", port))


def has_mark(mark: int) -> bytes:
    return _load_metadata(_MARK) + _compare(struct.pack("=I", mark))


def is_version(version: int) -> bytes:
    return _load_metadata(_FAMILY) + _compare(bytes([_FAMILIES[version]]))


def goes_to(version: int, prefix: bytes, wanted: bool = True) -> bytes:
    """Whether the destination's address starts with these bytes."""
    destination = _load(_IP_HEADER, _DESTINATION_OFFSET[version], len(prefix))
    return is_version(version) + destination + _compare(prefix, equal=wanted)


def has_socket() -> bytes:
    """Whether one would take the packet. The value cannot be loaded otherwise, and is of no interest."""
    return _expression("socket", _number(1, _SOCKET_IS_WILDCARD), _number(2, _FIRST))


def hand_to(address: IPv4Address | IPv6Address, port: int) -> bytes:
    """Gives the packet, unchanged, to the transparent listener at that address."""
    registers = _store(_FIRST, address.packed) + _store(_SECOND, struct.pack("!H", port))
    family = _number(1, _FAMILIES[address.version])
    return registers + _expression("tproxy", family, _number(2, _FIRST), _number(3, _SECOND))


def log() -> bytes:
    """Sends a copy to the socket that has called `subscribe`."""
    return _expression("log", attribute(1, bytes(2)))  # group 0


def install(sock: socket.socket, table: str, rules_by_hook: Mapping[int, Sequence[bytes]]) -> None:
    """All of it, or none and an OSError."""

    def new(kind: int, flags: int, *attributes: bytes) -> bytes:
        head = _HEADER.pack(_FAMILY_INET, 0)
        return netlink.message(
            _NFTABLES << 8 | kind, netlink.CREATE | flags, head, _text(1, table), *attributes
        )

    changes = [new(_NEW_TABLE, 0)]
    for hook, rules in rules_by_hook.items():
        chain, attachment = f"hook{hook}", nested(4, _number(1, hook), _number(2, 0))
        changes.append(new(_NEW_CHAIN, 0, _text(3, chain), attachment, _text(7, "filter")))
        changes += [new(_NEW_RULE, netlink.APPEND, _text(2, chain), nested(4, rule)) for rule in rules]
    changes.append(new(_NEW_TABLE, netlink.ACKNOWLEDGE))  # changes nothing, and is answered last
    begin, end = (netlink.message(kind, 0, _HEADER.pack(0, _NFTABLES)) for kind in (_BATCH_BEGIN, _BATCH_END))
    netlink.command(sock, begin, *changes, end)


def subscribe(sock: socket.socket) -> None:
    """To logged packets: each whole, and at once."""
    settings = (
        attribute(1, bytes([_LOG_BIND])),
        attribute(2, struct.pack("!IBx", 0xFFFF, _LOG_COPY_PACKET)),
        _number(5, 1),  # how many to collect before sending
    )
    kind = _PACKET_LOG << 8 | _LOG_CONFIGURE
    netlink.command(sock, netlink.message(kind, netlink.ACKNOWLEDGE, _HEADER.pack(0, 0), *settings))


def logged_packets(sock: socket.socket) -> Iterator[bytes]:
    """Each from its IP header on. Raises OSError if there is none, or if some were lost."""
    for body in filter(None, netlink.receive(sock)):
        if packet := netlink.attributes_in(body[_HEADER.size :]).get(_LOGGED_PACKET):
            yield packet

"""Has the kernel bring the runner the connections of programs that know nothing of the proxy.

Every address is made local to the sandbox's network, which still has no device but loopback. A few nftables
rules then sort the first packet of each TCP connection, its SYN:

- One for another machine goes to the proxy's listener. That is *transparent*, so it accepts the connection
  under the address that the program asked for.
- One for a listener of the sandbox's own, or for 127/8 beyond 127.0.0.1, is left alone.
- One for a localhost port on which the sandbox has no listener is dropped, and the runner gets a copy: a
  *knock*. The program's `connect` now waits. The runner ends the wait by sending the packet again, with a
  mark that says whether it goes to the proxy's listener, or is left alone and so refused.

No port is taken for this, so the agent can always listen where it likes. No address is translated and no
connection is tracked, so its own traffic is as fast as outside.

None of this is a guard: without the rules nothing leaves at all, and whatever reaches the proxy's listener
is put to the gateway. The agent lacks the capability to read or change the rules, or to mark a packet.
"""

import socket
import struct
from contextlib import suppress
from enum import IntEnum
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import NamedTuple

from agentdeck.security.network import names
from agentdeck.security.policy.hosts import OWN_ADDRESS
from agentdeck.system.linux import netlink
from agentdeck.system.linux import nftables as nft

_LOCALHOST = (IPv4Address("127.0.0.1"), IPv6Address("::1"))
_LOOPBACK_PREFIX = {4: b"\x7f", 6: _LOCALHOST[1].packed}
# glibc finds no address of a family for some programs, unless the machine has one besides localhost's.
_SECOND_ADDRESS = {4: ip_address(OWN_ADDRESS), 6: names.IPV6.network_address}
_LOOPBACK_DEVICE = 1
_IPV6_TRANSPARENT = 75
_IPV6_HEADER, _TCP_HEADER, _CHECKSUM_OFFSET = 40, 20, 16

_NEW_ADDRESS, _LOCAL_ADDRESS = 20, 2
_ADDRESS = struct.Struct("=BBxBI")  # ifaddrmsg: family, prefix length, scope, device
_NEW_ROUTE, _DEVICE, _SOURCE = 24, 4, 7
_ROUTE = struct.Struct("=B3xBBBB4x")  # rtmsg for all addresses: family, table, origin, scope, type
_LOCAL_TABLE, _SET_AT_BOOT, _HOST_SCOPE, _LOCAL = 255, 3, 254, 2


class Mark(IntEnum):
    LEAVE = 1  # to the sandbox's own listener, or else refused
    DIVERT = 2


class Knock(NamedTuple):
    source: tuple[str, int]
    destination: tuple[str, int]
    packet: bytes  # ready to be sent again


def make_transparent(listener: socket.socket) -> None:
    if listener.family == socket.AF_INET6:
        listener.setsockopt(socket.IPPROTO_IPV6, _IPV6_TRANSPARENT, 1)
    else:
        listener.setsockopt(socket.SOL_IP, socket.IP_TRANSPARENT, 1)


def set_mark(sock: socket.socket, mark: Mark) -> None:
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_MARK, mark)


def divert(netfilter: socket.socket, routes: socket.socket, port: int, *, ipv6: bool) -> None:
    """To the listeners on localhost's `port`. Knocks then arrive on `netfilter`. Raises OSError."""
    addresses = _LOCALHOST if ipv6 else _LOCALHOST[:1]
    arriving = [nft.is_tcp(False) + nft.ACCEPT, nft.is_no_syn() + nft.ACCEPT]
    leaving = [nft.is_tcp() + nft.ACCEPT, nft.goes_to_port(names.PORT) + nft.ACCEPT]
    for address in addresses:
        version = address.version
        elsewhere = nft.goes_to(version, _LOOPBACK_PREFIX[version], False)
        to_us = nft.is_tcp() + nft.hand_to(address, port) + nft.ACCEPT
        arriving.append(nft.goes_to(version, _SECOND_ADDRESS[version].packed) + nft.ACCEPT)
        arriving += [elsewhere + to_us, nft.is_version(version) + nft.has_mark(Mark.DIVERT) + to_us]
        # The sender gets an error at once, and no UDP server inside is mistaken for another machine's.
        leaving.append(elsewhere + nft.DROP)
    arriving += [nft.has_mark(Mark.LEAVE) + nft.ACCEPT, nft.has_socket() + nft.ACCEPT]
    arriving += [nft.goes_to(each.version, each.packed) + nft.log() + nft.DROP for each in addresses]
    nft.subscribe(netfilter)
    nft.install(netfilter, "agentdeck", {nft.PREROUTING: arriving, nft.OUTPUT: leaving})
    for address in addresses:
        _make_all_local(routes, address)


def _make_all_local(routes: socket.socket, source: IPv4Address | IPv6Address) -> None:
    family = socket.AF_INET if source.version == 4 else socket.AF_INET6
    route = (
        _ROUTE.pack(family, _LOCAL_TABLE, _SET_AT_BOOT, _HOST_SCOPE, _LOCAL),
        netlink.attribute(_DEVICE, struct.pack("=I", _LOOPBACK_DEVICE)),
        netlink.attribute(_SOURCE, source.packed),
    )
    second = (
        _ADDRESS.pack(family, source.max_prefixlen, _HOST_SCOPE, _LOOPBACK_DEVICE),
        netlink.attribute(_LOCAL_ADDRESS, _SECOND_ADDRESS[source.version].packed),
    )
    netlink.command(
        routes,
        netlink.message(_NEW_ADDRESS, netlink.CREATE, *second),
        netlink.message(_NEW_ROUTE, netlink.CREATE | netlink.ACKNOWLEDGE, *route),
    )


def knocks(netfilter: socket.socket) -> list[Knock]:
    """If one is lost in a flood, its sender repeats it."""
    with suppress(OSError):
        return list(filter(None, map(parse_knock, nft.logged_packets(netfilter))))
    return []


def parse_knock(packet: bytes) -> Knock | None:
    if len(packet) < 2 * _TCP_HEADER:
        return None
    if packet[0] >> 4 == 4:
        start, protocol, source, destination = (packet[0] & 0xF) * 4, packet[9], packet[12:16], packet[16:20]
    else:
        start, protocol, source, destination = _IPV6_HEADER, packet[6], packet[8:24], packet[24:40]
    segment = bytearray(packet[start:])
    if protocol != socket.IPPROTO_TCP or len(segment) < _TCP_HEADER:
        return None
    # On loopback the kernel spares itself the checksum, but it checks that of a packet from us.
    struct.pack_into("!H", segment, _CHECKSUM_OFFSET, 0)
    summed = source + destination + struct.pack("!HH", protocol, len(segment)) + segment
    total = int.from_bytes(summed + bytes(len(summed) % 2)) % 0xFFFF  # the sum of its 16-bit words
    struct.pack_into("!H", segment, _CHECKSUM_OFFSET, -total % 0xFFFF)
    from_port, to_port = struct.unpack_from("!HH", segment)
    return Knock(
        (str(ip_address(source)), from_port),
        (str(ip_address(destination)), to_port),
        packet[:start] + segment,
    )

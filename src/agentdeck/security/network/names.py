"""The sandbox's name server. It looks nothing up, so no query can carry data out.

Each name gets an address of its own, from ranges that no network uses. When a program connects to that
address, the name is what the user is asked about.
"""

import asyncio
import socket
from contextlib import suppress
from ipaddress import IPv4Network, IPv6Network, ip_address

from agentdeck.security.policy.hosts import address_class, normalise_host

PORT = 53
_IP_PKTINFO, _ANCILLARY_SPACE = 8, 64
IPV4 = IPv4Network("198.18.0.0/15")  # set aside for benchmarks
IPV6 = IPv6Network("fd61:6765:6e74::/111")
_MOST_NAMES = 65536  # past this, the oldest name gives up its address
_SECONDS = 60
_LARGEST_QUERY = 4096


class Names:
    def __init__(self, *, ipv6: bool) -> None:
        self._ipv6 = ipv6
        self._numbers: dict[str, int] = {}  # the least recently asked for first
        self._names: dict[int, str] = {}

    def host_at(self, address: str) -> str:
        """The name that a normalised address stands for, or else that address."""
        parsed = ip_address(address)
        network = IPV4 if parsed.version == 4 else IPV6
        return self._names.get(int(parsed) - int(network.network_address), address)

    def answer(self, query: bytes) -> bytes | None:
        """None for what is no query."""
        from dnslib import AAAA, QTYPE, RCODE, RR, A, DNSError, DNSRecord  # most sandboxes never ask

        try:
            request = DNSRecord.parse(query)
            if request.header.qr or len(request.questions) != 1:
                return None
            reply, question = request.reply(), request.q
            addresses = self._addresses(question.qname.label)
            if not addresses:
                reply.header.rcode = RCODE.NXDOMAIN
            elif question.qtype == QTYPE.A:
                reply.add_answer(RR(question.qname, QTYPE.A, ttl=_SECONDS, rdata=A(addresses[0])))
            elif question.qtype == QTYPE.AAAA and self._ipv6:
                reply.add_answer(RR(question.qname, QTYPE.AAAA, ttl=_SECONDS, rdata=AAAA(addresses[1])))
            return bytes(reply.pack())
        except (DNSError, ValueError, RecursionError):
            return None

    def serve(self, sock: socket.socket) -> None:
        """At every address, since a program may have a name server of its own in mind."""

        def reply() -> None:
            with suppress(OSError):
                query, addressed_to, _, peer = sock.recvmsg(_LARGEST_QUERY, _ANCILLARY_SPACE)
                if answer := self.answer(query):
                    sock.sendmsg([answer], addressed_to, 0, peer)

        sock.setblocking(False)
        sock.setsockopt(socket.SOL_IP, _IP_PKTINFO, 1)
        sock.bind(("0.0.0.0", PORT))
        asyncio.get_running_loop().add_reader(sock, reply)

    def _addresses(self, labels: tuple[bytes, ...]) -> tuple[str, str] | None:
        try:
            name = normalise_host(b".".join(labels).decode("ascii"))
        except ValueError:
            return None
        top = name.rpartition(".")[2]
        if top == "localhost":
            return "127.0.0.1", "::1"
        if top == "invalid" or name.endswith((".in-addr.arpa", ".ip6.arpa")) or address_class(name):
            return None
        number = self._numbers.pop(name, None)
        if number is None:
            is_full = len(self._numbers) == _MOST_NAMES
            number = self._numbers.pop(next(iter(self._numbers))) if is_full else len(self._numbers) + 1
        self._numbers[name], self._names[number] = number, name
        return str(IPV4[number]), str(IPV6[number])

"""Decides what becomes of a connection to a localhost port on which the sandbox has no listener.

The program's `connect` has not returned yet (see `diversion.py`), so a refusal here is a true one.

- If the user has no listener there either, it is refused.
- If the port is allowed, it goes to the user's listener.
- If the port is that of a well-known service, it is held. Should the agent's own server come up meanwhile,
  it goes there, and the request is withdrawn.
- On any other port the agent is more likely waiting for a server of its own, or looking for a free port.
  So it is refused, and the grant is offered in the inbox.
"""

import asyncio
import logging
import socket
from contextlib import suppress

from agentdeck.security.network import diversion
from agentdeck.security.network.diversion import Knock, Mark
from agentdeck.security.network.policy import NetworkPolicy
from agentdeck.security.network.sandbox_sockets import SandboxSockets, SocketTable
from agentdeck.security.network.sockets import family_of, unless

SERVICES = {
    1433: "SQL Server",
    1521: "Oracle",
    3306: "MySQL",
    4222: "NATS",
    5432: "PostgreSQL",
    5433: "PostgreSQL",
    5672: "RabbitMQ",
    6379: "Redis",
    7687: "Neo4j",
    8123: "ClickHouse",
    9042: "Cassandra",
    9092: "Kafka",
    9200: "Elasticsearch",
    11211: "Memcached",
    11434: "Ollama",
    26257: "CockroachDB",
    27017: "MongoDB",
}
_MOST_HELD = 128
# The kernel gives up on a `connect` after two minutes. Before that it is accepted, for the gateway to hold.
_LONGEST_KNOCK = 60

log = logging.getLogger(__name__)


class LocalServices:
    def __init__(
        self, netfilter: socket.socket, sockets: SandboxSockets, users: SocketTable, policy: NetworkPolicy
    ) -> None:
        self._netfilter = netfilter
        self._sockets = sockets
        self._users = users
        self._policy = policy
        self._senders: dict[int, socket.socket] = {}
        self._held: dict[tuple[tuple[str, int], tuple[str, int]], asyncio.Task[None]] = {}
        asyncio.get_running_loop().add_reader(netfilter, self._hear)

    async def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._netfilter)
        held = list(self._held.values())
        for task in held:
            task.cancel()
        await asyncio.gather(*held, return_exceptions=True)
        for sock in self._senders.values():
            sock.close()

    def _hear(self) -> None:
        for knock in diversion.knocks(self._netfilter):
            if knock[:2] not in self._held:  # or else it is the kernel's repetition
                self._sort(knock)

    def _sort(self, knock: Knock) -> None:
        port = knock.destination[1]
        if not self._users.listens_on_localhost(port) or port in self._sockets.listening():
            self._answer(knock, Mark.LEAVE)
        elif self._policy.is_port_allowed(port):
            self._answer(knock, Mark.DIVERT)
        elif port in SERVICES and len(self._held) < _MOST_HELD:
            task = self._held[knock[:2]] = asyncio.create_task(self._hold(knock))
            task.add_done_callback(lambda _: self._held.pop(knock[:2]))
        else:
            self._policy.offer_port(port, lambda: self._sockets.caller_at(*knock[:2]))
            self._answer(knock, Mark.LEAVE)

    async def _hold(self, knock: Knock) -> None:
        port = knock.destination[1]

        def is_over() -> bool:
            return port in self._sockets.listening() or not self._sockets.is_open(*knock[:2])

        mark = Mark.DIVERT
        with suppress(TimeoutError):
            async with asyncio.timeout(_LONGEST_KNOCK):
                asking = self._policy.decide_port(
                    port, SERVICES[port], lambda: self._sockets.caller_at(*knock[:2])
                )
                ruling = await unless(is_over, asking)
            mark = Mark.DIVERT if ruling and ruling.allowed else Mark.LEAVE
        if port in self._sockets.listening():
            mark = Mark.LEAVE
            self._policy.withdraw_ports([port])
        self._answer(knock, mark)

    def _answer(self, knock: Knock, mark: Mark) -> None:
        address = knock.destination[0]
        family = family_of(address)
        try:
            if family not in self._senders:
                self._senders[family] = self._sockets.take(family, socket.SOCK_RAW, socket.IPPROTO_RAW)
            diversion.set_mark(self._senders[family], mark)
            self._senders[family].sendto(knock.packet, socket.MSG_DONTWAIT, (address, 0))
        except OSError as error:  # the program knocks again
            log.warning("could not answer a connection to localhost: %s", error)

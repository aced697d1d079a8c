"""The one way out of a sandbox: ask about the name, look it up, ask about the address, connect to it.

The sandbox has no network but loopback, and no true resolver. Its HTTP and SOCKS proxy, and the programs
that ignore it, all get their connections here. For a host that one of the user's tokens belongs to, the
socket leads to the interceptor, which speaks to the host for them. They cannot tell the difference.

What it must keep true:

- A name is not looked up before it is allowed, since a lookup alone can carry data out.
- A name that leads to a private address, or to this machine, needs a ruling on that address too.
- A direct connection goes to the very addresses that were checked. There is no second lookup.
- A connection ends when the rule that allowed it does.
"""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import ExitStack, asynccontextmanager, suppress
from typing import Protocol

from msgspec import Struct

from agentdeck.api.requests import Ruling
from agentdeck.security.network.resolver import LOOPBACK, Resolver, own_addresses
from agentdeck.security.network.sockets import (
    CONNECT_TIMEOUT,
    alongside,
    cancelled_by_hangup,
    connect,
    describe,
    reset_on_close,
)
from agentdeck.security.network.upstream import Upstream, choose_upstream
from agentdeck.security.policy.hosts import AddressClass, address_class, is_localhost, join_target

_LOOKUP_BESIDE_UPSTREAM = 2  # seconds; behind a proxy, the local name server often knows no outside name

log = logging.getLogger(__name__)


class Resolution(Struct, frozen=True):
    """Why an address is asked about."""

    name: str  # the `host:port` that was allowed
    leads_to: str  # such as "a private address"


class HostPolicy(Protocol):
    async def decide(self, target: str, client: socket.socket, resolution: Resolution | None) -> Ruling: ...

    def standing(self, target: str) -> Ruling | None: ...


class Denied(Exception):
    pass


class Unreachable(Exception):
    pass


class Outbound(Struct, frozen=True):
    socket: socket.socket
    http_proxy: Upstream | None = None  # set if the socket leads to a proxy and not to the host


class Line(Struct, frozen=True):
    """An allowed connection, as the interceptor gets it."""

    client: socket.socket  # the sandbox's own; only for finding out who calls, and whether they have left
    host: str
    port: int
    outbound: Outbound
    reconnect: Callable[[], Awaitable[Outbound]]  # closes the last one; raises as `Gateway.open` does


class Interceptor(Protocol):
    def intercepts(self, host: str, port: int) -> bool: ...

    async def serve(self, inner: socket.socket, line: Line) -> None:
        """Plays the host on `inner`."""


class OwnNetwork(Protocol):
    """The sandbox's own addresses, which a program may name to the proxy like any other."""

    def address_of(self, host: str, port: int) -> str | None: ...

    async def connect(self, address: str, port: int) -> socket.socket: ...


class _Use(Struct, eq=False):
    client: socket.socket
    task: asyncio.Task[object]
    targets: dict[str, bool] = {}  # and whether a standing rule has allowed each


def choose_addresses(
    addresses: list[str], own: set[str], allows: Callable[[str], bool | None]
) -> tuple[list[str], bool]:
    """Which of a name's addresses to try, and whether that needs a ruling on the first of them."""
    candidates = [a for a in addresses if allows(a) is not False]
    if public := [a for a in candidates if address_class(a) is AddressClass.PUBLIC and a not in own]:
        return public, False
    first = next(filter(allows, candidates), (candidates or addresses)[0])
    return [first, *(a for a in candidates if a != first and is_localhost(a) and is_localhost(first))], True


@asynccontextmanager
async def _intercepted(interceptor: Interceptor, line: Line) -> AsyncIterator[socket.socket]:
    near, far = socket.socketpair(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK)

    async def serve() -> None:
        with far:
            try:
                await interceptor.serve(far, line)
            except Exception:
                log.exception("a connection to a token's host failed")

    with near, far:
        async with alongside(serve()):
            yield near


class Gateway:
    def __init__(
        self,
        policy: HostPolicy,
        environ: Mapping[str, str],
        interceptor: Interceptor | None = None,
        own: OwnNetwork | None = None,
    ) -> None:
        self._own = own
        self._interceptor = interceptor
        self._policy = policy
        self._environ = environ
        self._resolver = Resolver()
        self._uses: set[_Use] = set()

    @asynccontextmanager
    async def open(
        self, client: socket.socket, host: str, port: int, *, plain: bool = False
    ) -> AsyncIterator[Outbound]:
        """Raises Denied or Unreachable. Cancels the task if the client leaves while held, or on revocation.

        `plain` is for one HTTP request, which the user's proxy takes without a tunnel.
        """
        task = asyncio.current_task()
        assert task
        use = _Use(client, task)
        self._uses.add(use)
        target, opened = join_target(host, port), ExitStack()
        own_address = self._own.address_of(host, port) if self._own else None

        async def dial() -> Outbound:
            opened.close()
            try:
                if self._own and own_address:
                    outbound = Outbound(await self._own.connect(own_address, port))
                else:
                    outbound = await self._connect(use, host, port, plain)
            except OSError as error:
                raise Unreachable(f"cannot reach {target}: {describe(error)}") from error
            opened.enter_context(outbound.socket)
            return outbound

        try:
            if not own_address:
                await self._ask(use, target)
            outbound = await dial()
            if not own_address and self._interceptor and self._interceptor.intercepts(host, port):
                async with _intercepted(self._interceptor, Line(client, host, port, outbound, dial)) as near:
                    yield Outbound(near)
            else:
                yield outbound
        finally:
            opened.close()
            self._uses.discard(use)

    def cut_revoked(self) -> None:
        """Ends the connections that are now denied, or have lost the rule that allowed them."""
        for use in list(self._uses):
            for target, was_allowed in use.targets.items():
                allowed = self._allows(target)
                if allowed is False or (allowed is None and was_allowed):
                    self._uses.remove(use)
                    reset_on_close(use.client)
                    use.task.cancel()
                    break
                use.targets[target] = bool(allowed)

    def _allows(self, target: str) -> bool | None:
        ruling = self._policy.standing(target)
        return None if ruling is None else ruling.allowed

    async def _ask(self, use: _Use, target: str, resolution: Resolution | None = None) -> None:
        with cancelled_by_hangup(use.client):
            ruling = await self._policy.decide(target, use.client, resolution)
        if not ruling.allowed:
            # The sandbox learns that the address was refused, but not what the user's network calls it.
            subject = f"{resolution.name}, which leads to {resolution.leads_to}," if resolution else target
            raise Denied(f"{subject} is blocked: {ruling.reason}")
        use.targets[target] = bool(self._allows(target))

    async def _connect(self, use: _Use, host: str, port: int, plain: bool) -> Outbound:
        if is_localhost(host):
            return Outbound(await connect(LOOPBACK if host == "localhost" else [LOOPBACK[":" in host]], port))
        upstream = choose_upstream(self._environ, host, port, plain=plain)
        addresses: list[str] = []
        if upstream is None:
            addresses = await self._resolver.addresses(host)
        else:
            with suppress(OSError):
                addresses = await asyncio.wait_for(self._resolver.addresses(host), _LOOKUP_BESIDE_UPSTREAM)
        if addresses and not address_class(host):
            addresses = await self._vet(use, join_target(host, port), addresses, port)
            if address_class(addresses[0]) is AddressClass.LOOPBACK:
                upstream = None  # the user approved this machine, not the proxy's
        if upstream is None:
            return Outbound(await connect(addresses, port))
        try:
            return await self._through(upstream, host, port, plain)
        except OSError as error:
            raise OSError(f"the user's proxy failed: {describe(error)}") from None

    async def _vet(self, use: _Use, name: str, addresses: list[str], port: int) -> list[str]:
        """Those of a name's addresses that may be used."""
        own = own_addresses()
        chosen, must_ask = choose_addresses(addresses, own, lambda a: self._allows(join_target(a, port)))
        if not must_ask:
            return chosen
        address = chosen[0]
        kind = address_class(address)
        mine = address in own and kind is not AddressClass.LOOPBACK
        resolution = Resolution(name, "an address of this machine" if mine else f"a {kind} address")
        await self._ask(use, join_target(address, port), resolution)
        return chosen

    async def _through(self, upstream: Upstream, host: str, port: int, plain: bool) -> Outbound:
        sock = await connect(await self._resolver.addresses(upstream.host), upstream.port)
        if plain and upstream.speaks_http:
            return Outbound(sock, upstream)
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT):
                await upstream.tunnel(sock, host, port)
        except BaseException:
            sock.close()
            raise
        return Outbound(sock)

"""Looks up names without tying up the event loop or its thread pool."""

import asyncio
import socket
import threading
from contextlib import suppress
from itertools import chain, zip_longest

from agentdeck.security.policy.hosts import address_class, normalise_host

LOOPBACK = ["127.0.0.1", "::1"]
_PARALLEL_LOOKUPS = 16


class Resolver:
    def __init__(self) -> None:
        self._slots = asyncio.Semaphore(_PARALLEL_LOOKUPS)

    async def addresses(self, host: str) -> list[str]:
        """Normalised, with IPv4 and IPv6 in turn. Raises OSError if there are none."""
        if address_class(host):
            return [host]
        if host.rpartition(".")[2] == "localhost":  # RFC 6761: never sent to a name server
            return LOOPBACK
        await self._slots.acquire()
        loop = asyncio.get_running_loop()
        answer: asyncio.Future[list[str] | OSError] = loop.create_future()

        def deliver(result: list[str] | OSError) -> None:
            self._slots.release()  # only now: a lookup goes on even if its caller has left
            if not answer.done():
                answer.set_result(result)

        def look_up() -> None:
            result = _look_up(host)
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(deliver, result)

        try:
            threading.Thread(target=look_up, name="lookup", daemon=True).start()
        except RuntimeError as error:  # out of threads; the slot must not be lost with it
            deliver(OSError(str(error)))
        result = await answer
        if isinstance(result, OSError):
            raise result
        return result


def _look_up(host: str) -> list[str] | OSError:
    try:
        found = socket.getaddrinfo(host.encode(), None, type=socket.SOCK_STREAM)
    except OSError as error:
        return error
    addresses = dict.fromkeys(_without_zone(str(entry[4][0])) for entry in found)
    ipv4, ipv6 = [a for a in addresses if ":" not in a], [a for a in addresses if ":" in a]
    return [address for address in chain.from_iterable(zip_longest(ipv4, ipv6)) if address]


def own_addresses() -> set[str]:
    """Those of this machine's interfaces. Its services answer there as they do on loopback."""
    import psutil

    return {
        _without_zone(entry.address)
        for entries in psutil.net_if_addrs().values()
        for entry in entries
        if entry.family in (socket.AF_INET, socket.AF_INET6)
    }


def _without_zone(address: str) -> str:
    return normalise_host(address.partition("%")[0])

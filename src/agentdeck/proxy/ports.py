"""Reads which ports a sandbox listens on, and picks their numbers on the host."""

import struct
import zlib
from collections.abc import Iterator
from ipaddress import ip_address

from agentdeck.model.hosts import normalise_host

HOST_PORTS = range(61100, 65536)  # above the kernel's range for outgoing ports, where no service lives
_LISTEN = "0A"
_ANY_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_TRIES = 64


def listening_ports(*tables: str) -> dict[int, str]:
    """Each port and an address that reaches it, from the text of /proc/net/tcp and tcp6."""
    ports: dict[int, str] = {}
    for table in tables:
        for line in table.splitlines()[1:]:
            _, local, _, state, *_ = line.split(None, 4)
            if state != _LISTEN:
                break  # the kernel lists listeners first
            digits, _, port = local.partition(":")
            words = [int(digits[start : start + 8], 16) for start in range(0, len(digits), 8)]
            address = normalise_host(str(ip_address(struct.pack(f"={len(words)}I", *words))))
            ports.setdefault(int(port, 16), _ANY_ADDRESS.get(address, address))
    return ports


def host_port_choices(agent_key: str, inside: int) -> Iterator[int]:
    """In order of preference. The same each time, so that a browser tab outlives a restart."""
    first = zlib.crc32(f"{agent_key}:{inside}".encode())
    for step in range(_TRIES):
        port = HOST_PORTS[(first + step) % len(HOST_PORTS)]
        if port != inside:
            yield port

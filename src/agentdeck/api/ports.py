"""The numbers that an agent's ports get on the user's loopback."""

import zlib
from collections.abc import Iterator

HOST_PORTS = range(61100, 65536)  # above the kernel's range for outgoing ports, where no service lives
_TRIES = 64


def host_port_choices(agent_key: str, inside: int) -> Iterator[int]:
    """In order of preference. The same each time, so that a browser tab outlives a restart."""
    first = zlib.crc32(f"{agent_key}:{inside}".encode())
    for step in range(_TRIES):
        port = HOST_PORTS[(first + step) % len(HOST_PORTS)]
        if port != inside:
            yield port

"""The proxy as a sandbox meets it: one port for HTTP and SOCKS5, and the variables that name it."""

import asyncio
import socket

from agentdeck.security.network import socks_wire
from agentdeck.security.network.gateway import Denied, Gateway, Unreachable
from agentdeck.security.network.relay import relay
from agentdeck.security.network.sockets import peek, reset_on_close

PROXY_HOST = "127.0.0.1"
PROXY_PORT = 61080  # above the kernel's range for outgoing ports, and no known service's
_FIRST_BYTE_TIMEOUT = 300


def proxy_variables() -> dict[str, str]:
    http = f"http://{PROXY_HOST}:{PROXY_PORT}"
    lower = {"http_proxy": http, "https_proxy": http, "no_proxy": "localhost,127.0.0.1,::1,0.0.0.0"}
    return {
        **lower,
        **{name.upper(): value for name, value in lower.items()},
        "ALL_PROXY": f"socks5h://{PROXY_HOST}:{PROXY_PORT}",
        # Python prefers the lower-case name, and httpx fails at the mere sight of a SOCKS URL.
        "all_proxy": http,
        "NODE_USE_ENV_PROXY": "1",
        # Or Node 22 warns of that at every start. A narrower switch would stop older versions from running.
        "NODE_NO_WARNINGS": "1",
    }


def java_options() -> str:
    """For where connections cannot be diverted. A JVM reads no proxy variables, and Maven has a switch."""
    properties = {
        **{f"{scheme}.proxyHost": PROXY_HOST for scheme in ("http", "https")},
        **{f"{scheme}.proxyPort": PROXY_PORT for scheme in ("http", "https")},
        "aether.connector.http.useSystemProperties": "true",
    }
    return " ".join(f"-D{name}={value}" for name, value in properties.items())


async def serve_proxy(gateway: Gateway, client: socket.socket) -> None:
    # Imported here: many sandboxes never connect, and h11 would slow the start of each.
    from agentdeck.security.network.http import serve_http
    from agentdeck.security.network.socks import serve_socks

    first = await asyncio.wait_for(peek(client), _FIRST_BYTE_TIMEOUT)
    await (serve_socks if first == bytes([socks_wire.VERSION]) else serve_http)(client, gateway)


async def serve_directly(gateway: Gateway, host: str, port: int, client: socket.socket) -> None:
    """For a client that takes us for its host. The same rules apply, but a refusal can only be a reset."""
    try:
        async with gateway.open(client, host, port) as outbound:
            await relay(client, outbound.socket)
    except (Denied, Unreachable):
        reset_on_close(client)

"""Bulk transfer out of a sandbox, beside direct loopback and srt's proxy."""

import json
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from benchmarks.figures import Figure
from benchmarks.rig import SRT, medians, output_of
from tests.support.world import AGENTDECK, World

ROUNDS = 7
BLOCK, BLOCKS = 1 << 20, 2000
TUNNEL = '--noproxy "" --proxy "$HTTP_PROXY" --proxytunnel'
WAYS = {
    "CONNECT": TUNNEL,
    "Plain HTTP": '--noproxy "" --proxy "$HTTP_PROXY"',
    "SOCKS5": '--noproxy "" --proxy "$ALL_PROXY"',
    "Diverted, with no proxy variables": '--noproxy "*"',
}


def _serve(listener: socket.socket) -> None:
    block = os.urandom(BLOCK)
    with suppress(OSError):  # the listener is shut down
        while True:
            with listener.accept()[0] as client, suppress(OSError):
                client.recv(65536)
                client.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % (BLOCKS * BLOCK))
                for _ in range(BLOCKS):
                    client.sendall(block)
                client.recv(1)  # srt may drop the last bytes if the server closes first


def proxy(world: World) -> Iterator[Figure]:
    """The proxy"""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        threading.Thread(target=_serve, args=(listener,), daemon=True).start()
        world.configure(f'sandbox.network.allow = ["localhost:{port}"]')
        policy = {
            "network": {"allowedDomains": [f"127.0.0.1:{port}"], "deniedDomains": []},
            "filesystem": {"denyRead": [], "allowWrite": [], "denyWrite": []},
        }
        world.write(".srt-settings.json", json.dumps(policy))

        def speed(way: str, *shell: str) -> float:
            curl = f"curl -fsS -m 120 -o /dev/null -w '%{{speed_download}}' {way} http://127.0.0.1:{port}/"
            return float(output_of(*shell, "-c", curl))

        direct, *ours = medians(
            ROUNDS,
            partial(speed, "", "sh"),
            *(partial(speed, way, *AGENTDECK, "run", "--no-ask", "--", "sh") for way in WAYS.values()),
        )
        srt = speed(TUNNEL, SRT)  # once, since it takes longer than all the others together
        listener.shutdown(socket.SHUT_RDWR)
    for way, speed_reached in zip(WAYS, ours, strict=True):
        yield Figure(way, speed_reached, "direct loopback", direct, 0.7, "MiB/s")
    yield Figure("CONNECT", ours[0], "srt", srt, 1, "MiB/s")

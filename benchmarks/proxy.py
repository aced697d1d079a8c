"""Bulk transfer through a sandbox's proxy, beside the same transfer over direct loopback.

    .venv/bin/python benchmarks/proxy.py [--megabytes N] [--rounds N]

curl downloads from a server in this process: once on the host, and once for each way out of a real sandbox.
"""

import argparse
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

TARGET = 0.7
MEGABYTE = 1024 * 1024
WAYS = {
    "plain HTTP": '--noproxy "" --proxy "$HTTP_PROXY"',
    "CONNECT": '--noproxy "" --proxy "$HTTP_PROXY" --proxytunnel',
    "SOCKS5": '--noproxy "" --proxy "$ALL_PROXY"',
    "allowed localhost port": "",
}


def serve(listener: socket.socket, megabytes: int) -> None:
    block = os.urandom(MEGABYTE)
    while True:
        with listener.accept()[0] as client, suppress(OSError):
            client.recv(65536)
            client.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % (megabytes * MEGABYTE))
            for _ in range(megabytes):
                client.sendall(block)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    threading.Thread(target=serve, args=(listener, options.megabytes), daemon=True).start()

    def curl(way: str) -> str:
        return f"curl -fsS -m 60 -o /dev/null -w '%{{speed_download}} ' {way} http://127.0.0.1:{port}/"

    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch)
        (home / "work").mkdir()
        (home / ".config/agentdeck").mkdir(parents=True)
        (home / ".config/agentdeck/config.toml").write_text(f'sandbox.network.allow = ["localhost:{port}"]')

        def speeds(script: str, *wrapper: str) -> list[float]:
            environ = {"HOME": scratch, "PATH": os.defpath}
            output = subprocess.check_output([*wrapper, "sh", "-ec", script], cwd=home / "work", env=environ)
            return [float(speed) / MEGABYTE for speed in output.split()]

        sandbox = (sys.executable, "-I", "-m", "agentdeck", "run", "--no-ask", "--")
        rounds = [
            speeds(curl("")) + speeds("; ".join(map(curl, WAYS.values())), *sandbox)
            for _ in range(options.rounds)
        ]

    direct, *others = map(statistics.median, zip(*rounds, strict=True))
    print(f"{'direct':24}{direct:7.0f} MiB/s")
    for name, speed in zip(WAYS, others, strict=True):
        print(f"{name:24}{speed:7.0f} MiB/s  {speed / direct:.2f}x  (target {TARGET}x)")


if __name__ == "__main__":
    main()

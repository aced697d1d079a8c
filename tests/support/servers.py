"""Small servers on loopback, for connections to arrive at."""

import os
import select
import socket
import socketserver
import threading
from contextlib import suppress

from tests.support.waiting import DEADLINE


class Server(socketserver.ThreadingTCPServer):
    """Calls `serve(sock)` on a thread for each connection. Use it in a `with` block."""

    daemon_threads = True
    allow_reuse_address = True
    request_queue_size = 1024

    def __init__(self, serve, address="127.0.0.1", port=0):
        super().__init__((address, port), None)
        self.serve = serve
        self.port = self.server_address[1]
        self.connections = 0
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def verify_request(self, request, client_address):
        self.connections += 1
        return True

    def finish_request(self, request, client_address):
        with suppress(OSError):
            self.serve(request)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Site(Server):
    """Answers each HTTP request with `text`, and keeps the requests' heads."""

    def __init__(self, text="hello from the host", address="127.0.0.1", port=0):
        self.text = text.encode()
        self.heads = []
        super().__init__(self._answer, address, port)

    def _answer(self, sock):
        self.heads.append(read_head(sock).decode())
        sock.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(self.text), self.text))


class Beyond(Server):
    """Stands for the user's own proxy, and so for every other machine. All tunnels lead to one local port."""

    def __init__(self, port):
        self.targets = []
        self._port = port
        super().__init__(self._tunnel)

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def _tunnel(self, client):
        self.targets.append(read_head(client).split()[1].decode())
        with dial(self._port) as server:
            client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            splice(client, server)


def splice(client, server):
    while True:
        for source in select.select([client, server], [], [])[0]:
            if not (data := source.recv(65536)):
                return
            (server if source is client else client).sendall(data)


def echo(sock):
    while data := sock.recv(65536):
        sock.sendall(data)


def spare_port():
    """One that stays free: the kernel hands out none of these, and each worker has its own."""
    first = 20000 + 100 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    for port in range(first, first + 100):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise AssertionError(f"every port from {first} on is taken")


def dial(port):
    return socket.create_connection(("127.0.0.1", port), timeout=DEADLINE)


def read_exactly(sock, count):
    data = bytearray()
    while len(data) < count:
        if not (more := sock.recv(count - len(data))):
            raise ConnectionError(f"closed after {bytes(data[:200])}")
        data += more
    return bytes(data)


def read_until(sock, end):
    data = b""
    while not data.endswith(end):
        data += read_exactly(sock, 1)
    return data


def read_head(sock):
    return read_until(sock, b"\r\n\r\n")


def read_all(sock):
    return b"".join(iter(lambda: sock.recv(1 << 20), b""))

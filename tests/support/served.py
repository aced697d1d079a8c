"""A world whose commands reach its agents only through `agentdeck serve --stdio`."""

import socket
import subprocess
import threading
from contextlib import suppress

from agentdeck.client import SERVE_VARIABLE
from agentdeck.system import paths
from tests.support.waiting import DEADLINE
from tests.support.world import AGENTDECK


class Served:
    """A child of the client would be as blind as it is, so a socket leads to the server, as with ssh."""

    def __init__(self, world):
        self.servers = []
        self._world = world
        self._listener = socket.create_server(("127.0.0.1", 0))
        port = self._listener.getsockname()[1]
        copy = "cat <&4 >&3 & cat <&3 & wait -n; kill $(jobs -p)"
        relay = f"bash -c 'exec 3<>/dev/tcp/127.0.0.1/{port} 4<&0; {copy}'"
        hidden = [word for path in (paths.state_dir(), paths.data_dir()) for word in ("--tmpfs", str(path))]
        self.blind = ["bwrap", "--dev-bind", "/", "/", *hidden]
        self.client = [*self.blind, "env", f"{SERVE_VARIABLE}={relay} 2>/dev/null", *AGENTDECK]
        self._accepting = threading.Thread(target=self._accept)
        self._accepting.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._accepting.join()
        self._listener.close()
        for server in self.servers:
            assert server.wait(DEADLINE) in (0, -9)

    def run(self, *args, input=b""):
        command = [*self.client, *map(str, args)]
        return subprocess.run(
            command, cwd=self._world.repo, input=input, capture_output=True, timeout=DEADLINE * 2
        )

    def ok(self, *args, **options):
        done = self.run(*args, **options)
        assert done.returncode == 0, done
        return done.stdout.decode()

    def _accept(self):
        with suppress(OSError):
            while True:
                with self._listener.accept()[0] as client:
                    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    command = [*AGENTDECK, "serve", "--stdio"]
                    self.servers.append(
                        subprocess.Popen(command, cwd=self._world.repo, stdin=client, stdout=client)
                    )

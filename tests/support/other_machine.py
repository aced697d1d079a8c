"""Another machine in miniature: a home of its own behind a real sshd, over a link that can be cut."""

import getpass
import json
import math
import os
import queue
import shlex
import socket
import subprocess
import threading
import time
from contextlib import suppress
from unittest import mock

import pytest

from agentdeck.api.fleet import Address
from agentdeck.client import registry
from tests.support.servers import Server
from tests.support.world import AGENTDECK, World


def make_key(path):
    subprocess.run(
        ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "canary-key", "-f", path], check=True
    )
    return path


class OtherMachine:
    """`with other.logged_in():` makes `other.world` usable, as for someone who sits at that machine."""

    def __init__(self, world, name, parent=None):
        parent = parent or world.home.parent
        self.name = name
        self.is_down = False
        self.flowing = threading.Event()  # while it is clear, the link holds what it is given
        self.flowing.set()
        self.round_trip, self.rate = 0.0, math.inf  # in seconds, and in bytes a second each way
        self.carried = 0
        self._free_at = {}  # for each way; all connections share it
        self._links = set()
        root = parent / name
        self.home = root / "home"
        self.home.mkdir(parents=True)
        (self.home / ".gitconfig").write_text((world.home / ".gitconfig").read_text())
        self.world = World(self.home)
        self.program = world.write(
            root / "bin/agentdeck", f'#!/bin/sh\nexec {shlex.join(AGENTDECK)} "$@"\n', 0o755
        )

        key, host_key = make_key(root / "key"), make_key(root / "host_key")
        self._settings = world.write(
            root / "sshd_config",
            f"HostKey {host_key}\nAuthorizedKeysFile {key}.pub\nStrictModes no\nUsePAM no\nPermitUserRC no\n"
            f"SetEnv HOME={self.home} LANG=C.UTF-8 PATH={root}/bin:/usr/bin:/bin\n",
        )
        self._server = Server(self._serve)
        known = world.write(root / "known_hosts", f"{name} {host_key.with_suffix('.pub').read_text()}")
        # ssh finds its configuration by the account, not by HOME.
        config = world.home / ".ssh/config"
        world.write(
            config,
            (config.read_text() if config.exists() else "")
            + f"Host {name}\nHostName 127.0.0.1\nPort {self._server.port}\nUser {getpass.getuser()}\n"
            f"IdentityFile {key}\nHostKeyAlias {name}\nUserKnownHostsFile {known}\n",
        )
        ssh = world.write(parent / "ssh-bin/ssh", f'#!/bin/sh\nexec /usr/bin/ssh -F {config} "$@"\n', 0o755)
        os.environ["PATH"] = f"{ssh.parent}:{os.environ['PATH']}"

    def logged_in(self):
        return mock.patch.dict(os.environ, HOME=str(self.home))

    def agents(self):
        with self.logged_in():
            return json.loads(self.world.ok("ls", "--json"))

    @property
    def links(self):
        return len(self._links)

    def cut(self):
        """Ends the connections that there are. New ones fail too while `is_down`."""
        for link in list(self._links):
            with suppress(OSError):
                link.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.is_down = True
        self.flowing.set()
        self.cut()
        self._server.__exit__()
        with self.logged_in():
            self.world.close()

    def _serve(self, client):
        if self.is_down:
            return
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        ours, theirs = socket.socketpair()
        self._links.add(client)
        with (
            ours,
            subprocess.Popen(["/usr/sbin/sshd", "-i", "-f", self._settings], stdin=theirs, stdout=theirs),
        ):
            theirs.close()
            back = threading.Thread(target=self._copy, args=(ours, client, "back"))
            back.start()
            self._copy(client, ours, "there")
            back.join()
        self._links.discard(client)

    def _copy(self, source, sink, way):
        """Its queue has no end, as in the worst of routers."""

        def deliver():
            with suppress(OSError):
                for due, data in iter(underway.get, None):
                    time.sleep(max(due - time.monotonic(), 0))
                    self.flowing.wait()
                    sink.sendall(data)
                    self.carried += len(data)
            with suppress(OSError):
                sink.shutdown(socket.SHUT_RDWR)

        underway = queue.SimpleQueue()
        delivery = threading.Thread(target=deliver)
        delivery.start()
        with suppress(OSError):
            while data := source.recv(1 << 16 if self.rate == math.inf else 1 << 12):
                self._free_at[way] = max(self._free_at.get(way, 0), time.monotonic()) + len(data) / self.rate
                underway.put((self._free_at[way] + self.round_trip / 2, data))
        underway.put(None)
        delivery.join()


@pytest.fixture
def other(world):
    """A machine called `big`, which has been added."""
    other = OtherMachine(world, "big")
    try:
        registry.add_machine("big", Address(ssh="big"))
        yield other
    finally:
        other.close()

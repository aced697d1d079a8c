import os
import queue
import random
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from agentdeck.link import channels
from agentdeck.link.channels import Channels
from tests.support.waiting import DEADLINE, eventually


class Pipe:
    def __init__(self):
        (there, self.to_there), (here, self.to_here) = os.pipe(), os.pipe()
        self._files = [os.fdopen(descriptor, "rb") for descriptor in (here, there)]
        self._opened = queue.SimpleQueue()
        self._client = Channels(here, self.to_there)
        server = Channels(there, self.to_here, self._opened.put)
        self._threads = [threading.Thread(target=side.run) for side in (self._client, server)]
        self._sockets = []
        for thread in self._threads:
            thread.start()

    def is_client(self):
        return threading.current_thread() is self._threads[0]

    def channel(self, **options):
        ends = self._client.open(**options), self._opened.get(timeout=DEADLINE)
        for end in ends:
            end.settimeout(DEADLINE)
        self._sockets += ends
        return ends

    def cut(self):
        with open(os.devnull, "wb") as nothing:
            for descriptor in (self.to_there, self.to_here):
                os.dup2(nothing.fileno(), descriptor)

    def close(self):
        self.cut()
        for thread in self._threads:
            thread.join()
        for each in (*self._files, *self._sockets):
            each.close()


@pytest.fixture
def pipe():
    threads = threading.active_count()
    pipe = Pipe()
    yield pipe
    pipe.close()
    eventually(lambda: threading.active_count() <= threads, "every channel's threads to end")
    os.close(pipe.to_here)
    os.close(pipe.to_there)


def read_all(end):
    return b"".join(iter(lambda: end.recv(1 << 16), b""))


def test_many_channels_carry_their_own_bytes_both_ways_at_once(pipe):
    def write(end, data):
        end.sendall(data)
        end.shutdown(socket.SHUT_WR)

    chance = random.Random(1)
    pairs = [pipe.channel() for _ in range(6)]
    routes = [
        (a, b, chance.randbytes(chance.randrange(3 << 20))) for ends in pairs for a, b in (ends, ends[::-1])
    ]
    with ThreadPoolExecutor(2 * len(routes)) as pool:
        for source, _, data in routes:
            pool.submit(write, source, data)
        assert list(pool.map(read_all, [sink for _, sink, _ in routes])) == [data for *_, data in routes]


def test_a_channel_that_nobody_reads_takes_little_and_holds_up_no_other(pipe):
    (flooded, _), (near, far) = pipe.channel(), pipe.channel()
    flooded.settimeout(0.3)
    with pytest.raises(TimeoutError):
        flooded.sendall(bytes(16 << 20))
    near.sendall(b"still moving")
    assert far.recv(100) == b"still moving"


def test_a_writer_learns_that_the_other_end_has_closed(pipe):
    near, far = pipe.channel()
    near.close()
    with pytest.raises(BrokenPipeError):
        far.sendall(bytes(64 << 20))


@pytest.mark.parametrize("ending", ["cut", "noise"])
def test_every_channel_ends_with_the_pipe(pipe, ending):
    near, _ = pipe.channel()
    if ending == "cut":
        pipe.cut()
    else:
        os.write(pipe.to_here, b"Last login: yesterday, from far away\n")
    assert read_all(near) == b""


def test_what_a_stalled_link_held_back_arrives_unless_it_is_perishable(pipe, monkeypatch):
    (keys, typed), (calls, called) = pipe.channel(perishable=True), pipe.channel()
    keys.sendall(b"in time")
    assert typed.recv(100) == b"in time"
    # To the serving side, these frames seem to have been on their way for 3 s.
    monkeypatch.setattr(
        channels, "since_boot", lambda real=channels.since_boot: real() - 3 * pipe.is_client()
    )
    keys.sendall(b"y\r")
    calls.sendall(b"late")
    assert (read_all(typed), called.recv(100), read_all(keys)) == (b"", b"late", b"")


def test_nothing_is_read_after_a_long_sleep(pipe, monkeypatch):
    near, far = pipe.channel()
    monkeypatch.setattr(
        channels, "since_boot", lambda real=channels.since_boot: real() + 3600 * (not pipe.is_client())
    )
    near.sendall(b"from before")
    assert read_all(far) == b""

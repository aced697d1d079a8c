"""An agent that floods: `python3 -c SOURCE KIND [ARGUMENT]`. It runs in a sandbox, so it stands alone.

It begins at Enter. Once it has done more than any limit allows, it creates the file `flooded`, and goes on.
"""

import base64
import itertools
import os
import resource
import socket
import subprocess
import sys
import threading
import time
import tty
from contextlib import suppress
from pathlib import Path

PROXY = ("127.0.0.1", 61080)
MB = 1 << 20
kept = []


def repeat(step, enough):
    for number in itertools.count():
        if number == enough:
            Path("flooded").touch()
        step(number)


def hoard(take, count):
    for number in range(count):
        kept.append(take(number))
    Path("flooded").touch()
    time.sleep(3600)


def write(data):
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def print_for_ever(unit, megabytes):
    block = unit * (MB // 16 // len(unit) + 1)
    repeat(lambda _: write(block), megabytes * MB // len(block))


def report(fields):
    write(b"\x1b]7501;%s\x1b\\" % fields)


def send_to_proxy(data):
    sock = socket.create_connection(PROXY)
    with suppress(OSError):  # refused before it had said all
        sock.sendall(data)
    return sock


def connect(target):
    return send_to_proxy(b"CONNECT %s HTTP/1.1\r\nHost: x\r\n\r\n" % target)


# Output


def text():
    print_for_ever(b"\x1b[32msome\x1b[0m output of an agent that has gone wrong\r\n", 100)


def endless_sequences():
    starts = [b"\x1b]2;", b"\x1b]8;;", b"\x1b]52;c;", b"\x1b]7501;", b"\x1bP+q", b"\x1b_G", b"\x1b["]
    filler = b"1" * MB

    def step(number):
        write(starts[number % len(starts)])
        for _ in range(40):
            write(filler)

    repeat(step, len(starts))


def titles():
    repeat(lambda number: write(b"\x1b]2;%d %s\a\x1b[22t" % (number, b"t" * 900)), 50_000)


def links():
    repeat(lambda number: write(b"\x1b]8;;http://example.test/%d/%s\x1b\\x" % (number, b"a" * 900)), 50_000)


def bells():
    print_for_ever(b"\a\x1b]9;look\a\x1b]777;notify;look;here\a", 10)


def queries():
    print_for_ever(b"\x1b[5n", 2)


def clipboard():
    repeat(lambda number: write(b"\x1b]52;c;%s\a" % base64.b64encode(b"%d" % number * 1000)), 5000)


def prompts():
    message = base64.b64encode(b"m" * 2000)
    repeat(lambda number: report(b"state=blocked:kind=question:id=%d:msg=%s" % (number, message)), 3000)


def turns():
    """Each ends for just long enough to be worth a notification."""

    def step(_):
        for state, seconds in ((b"working", 0.1), (b"done", 0.7)):
            report(b"state=" + state)
            time.sleep(seconds)

    repeat(step, 20)


def repeated_links():
    """A few bytes that cost the emulator minutes."""
    write(b"\x1b]8;;http://example.test/%s\x1b\\x" % (b"a" * 1900) + b"\x1b[65535b" * 200)
    hoard(None, 0)


# Programs


def execs():
    repeat(lambda number: subprocess.run(["/bin/true", str(number)]), 1000)


def long_execs():
    repeat(lambda _: subprocess.run(["/bin/true", *["a" * 100_000] * 3]), 600)


# Connections


def idle_connections():
    hoard(lambda _: socket.create_connection(PROXY), 700)


def open_connections(port):
    hoard(lambda _: connect(b"localhost:" + port.encode()), 700)


def held_connections():
    hoard(lambda _: connect(b"held.example.test:443"), 700)


def long_heads():
    request = b"GET http://held.example.test/ HTTP/1.1\r\nHost: x\r\n" + b"ab: cd\r\n" * 7000 + b"\r\n"
    hoard(lambda _: send_to_proxy(request).recv(1), 600)


def ports():
    hoard(lambda _: socket.create_server(("127.0.0.1", 0)), 3000)


# Requests


def hosts():
    """It waits for no answer."""

    def step(number):
        kept.append(connect(b"host-%d.example.test:443" % number))
        if len(kept) > 50:
            kept.pop(0).close()
        time.sleep(0.001)

    repeat(step, 1500)


def awaited_hosts():
    hoard(lambda number: connect(b"host-%d.example.test:443" % number), 700)


def files(directory):
    def read(number):
        with suppress(PermissionError):
            Path(directory, str(number % 2000)).read_bytes()

    for number in range(100):
        threading.Thread(target=read, args=(number,)).start()
    while not Path("all-held").exists():
        time.sleep(0.05)
    repeat(lambda number: read(100 + number % 1900), 1900)


def open_files(directory):
    def take(_):
        with suppress(OSError):
            return os.open(f"{directory}/0", os.O_RDONLY)

    hoard(take, 5000)


def open_directories(directory):
    def take(_):
        with suppress(OSError):
            return os.open(directory, os.O_RDONLY)

    hoard(take, 500)


if __name__ == "__main__":
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    tty.setraw(0)
    write(b"ready\r\n")
    os.read(0, 1)
    globals()[sys.argv[1]](*sys.argv[2:])

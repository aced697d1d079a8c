"""Host names and patterns. Nothing is looked up: `inet_aton` only reads numbers, as a resolver would."""

import re
import socket
from contextlib import suppress

from agentdeck.api.errors import UserError
from agentdeck.api.text import printable
from agentdeck.security.policy.hosts import (
    SSH_AGENT,
    address_class,
    host_matches,
    is_local,
    join_target,
    localhost_port,
    normalise_host,
    normalise_target,
    split_target,
)

SEEDS = [
    text.encode()
    for text in (
        "Example.test.",
        "*.bücher。test:443",
        "0x7f.1",
        "0300.0.2.7",
        "::ffff:192.0.2.7",
        "[::1]:80",
        "ssh-agent",
        "a\n",
    )
]
WORDS = [
    *(b"*.", b"0x", b"::", b"ffff:", b"64:ff9b::", b"2002:", b"xn--", b"localhost", b"ssh-agent"),
    *(character.encode() for character in "。：／＊０ß\xad\u200d"),
]


def check_host(text: str) -> None:
    try:
        host = normalise_host(text)
    except ValueError:
        return
    assert re.fullmatch(r"[a-z0-9_.:-]{1,253}", host) and normalise_host(host) == host
    target = join_target(host, 443)
    assert split_target(target) == (host, 443) and normalise_target(target) == target
    assert host_matches(target, target) and host_matches("*", target, denying=True)
    assert host_matches("*", target) != is_local(host)
    with suppress(OSError):  # what a resolver takes for an address is never taken for a name, or for another
        assert socket.inet_ntoa(socket.inet_aton(host)) == host and address_class(host)
    with suppress(OSError):
        assert socket.inet_ntoa(socket.inet_aton(text)) == host


def check_pattern(text: str) -> None:
    try:
        pattern = normalise_target(text)
    except UserError as error:
        assert printable(str(error)) == str(error)
        return
    assert normalise_target(pattern) == pattern
    assert host_matches(pattern, SSH_AGENT) == (pattern == SSH_AGENT)
    assert host_matches(pattern, "example.test:443") <= host_matches(
        pattern, "example.test:443", denying=True
    )
    if port := localhost_port(pattern):
        assert host_matches(pattern, f"localhost:{port}")


def check(data: bytes) -> None:
    text = data.decode(errors="surrogateescape")
    check_host(text)
    check_pattern(text)

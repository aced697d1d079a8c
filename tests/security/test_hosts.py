import socket
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentdeck.api.errors import UserError
from agentdeck.security.policy.hosts import (
    SSH_AGENT,
    address_class,
    host_matches,
    localhost_port,
    normalise_target,
)

labels = st.from_regex(r"[a-w][a-z0-9-]{0,8}", fullmatch=True)
names = st.lists(labels, min_size=2, max_size=4).map(".".join)
ports = st.integers(1, 65535)


@pytest.mark.parametrize(
    ("written", "normal"),
    [
        (" Example.TEST. ", "example.test"),
        ("*.Example.test:0443", "*.example.test:443"),
        ("Bücher.test", "xn--bcher-kva.test"),
        ("straße.test", "xn--strae-oqa.test"),
        ("ｅｘａｍｐｌｅ。test", "example.test"),
        ("_dmarc.example.test", "_dmarc.example.test"),
        ("127.1:80", "127.0.0.1:80"),
        ("0X7F.0.0.1.", "127.0.0.1"),
        ("１２７.0.0.1", "127.0.0.1"),
        ("[0:0:0:0:0:0:0:1]:80", "[::1]:80"),
        ("[::FFFF:7f00:1]", "127.0.0.1"),
        ("*:22", "*:22"),
        ("ssh-agent", SSH_AGENT),
    ],
)
def test_spellings(written, normal):
    assert normalise_target(written) == normal


@pytest.mark.parametrize(
    "written",
    [
        *[
            "",
            ".",
            "a..test",
            "a.test..",
            ".example.test",
            "a b.test",
            "a\0.test",
            "a\x1b[2J",
            "a" * 64 + ".test",
        ],
        *[
            "https://example.test",
            "10.0.0.0/8",
            "me@example.test",
            "*example.test",
            "a.*.test",
            "*.",
            "*.0.0.1",
        ],
        *["a.test:", "a.test:0", "a.test:65536", "a.test:８０", "a.test:http", "::1", "[::1", "[a.test]"],
        *["[fe80::1%eth0]", "1.2.3.256", "1.2.3.4.5", "08.1.1.1", "4294967296", "a.1", "0x", "\udcff.test"],
        *["ssh-agent.", "ｓsh-agent"],
    ],
    ids=ascii,
)
def test_bad_patterns_are_refused_in_plain_text(written):
    with pytest.raises(UserError, match="is not a host") as caught:
        normalise_target(written)
    assert str(caught.value).isprintable()


@given(st.text() | st.text("ab0129xX.:*[]-ß。", max_size=14))
def test_any_text_is_refused_or_has_a_stable_ascii_form(text):
    try:
        normal = normalise_target(text)
    except UserError:
        return
    assert normal.isascii() and normalise_target(normal) == normal


@given(
    st.lists(
        st.tuples(st.integers(0, 300) | st.integers(0, 2**33), st.sampled_from(["{}", "0{:o}", "0x{:x}"])),
        min_size=1,
        max_size=4,
    )
)
def test_numeric_spellings_mean_what_they_do_to_the_c_library(parts):
    text = ".".join(style.format(number) for number, style in parts)
    ours = theirs = None
    with suppress(OSError):
        theirs = socket.inet_ntoa(socket.inet_aton(text))
    with suppress(UserError):
        ours = normalise_target(text)
    assert ours == theirs


@given(labels, names, ports)
def test_a_wildcard_matches_whole_labels_below_its_domain(label, name, port):
    assert host_matches(f"*.{name}", f"{label}.{name}:{port}")
    assert host_matches(f"*.{name}", f"{label}.{label}.{name}:{port}")
    for other in (name, f"{label}{name}", f"{label}.{name}.0z"):
        assert not host_matches(f"*.{name}", f"{other}:{port}")
    assert not host_matches(name, f"{label}.{name}:{port}")


@given(names, ports, ports)
def test_ports_count(name, port, other):
    assert host_matches(name, f"{name}:{port}")
    assert host_matches(f"{name}:{port}", f"{name}:{other}") == (port == other)


def test_the_spellings_of_localhost_are_one_host():
    for target in ("127.0.0.1:80", "[::1]:80", "0.0.0.0:80", "[::]:80"):
        assert host_matches("localhost:80", target) and host_matches(target, "localhost:80")
    assert not host_matches("localhost:80", "127.0.0.2:80")
    patterns = ["localhost:80", "[::1]:81", "localhost", "example.test:80", "*:80", SSH_AGENT]
    assert [localhost_port(pattern) for pattern in patterns] == [80, 81, None, None, None, None]


@pytest.mark.parametrize("target", ["localhost:80", "127.0.0.2:80", "10.0.0.1:80", "[fe80::1]:80"])
def test_a_bare_star_denies_local_hosts_but_does_not_allow_them(target):
    assert host_matches("*", "example.test:80")
    assert not host_matches("*", target)
    assert host_matches("*", target, denying=True)


def test_only_its_own_name_matches_the_ssh_agent():
    assert host_matches(SSH_AGENT, SSH_AGENT)
    assert not host_matches("*", SSH_AGENT)
    assert not host_matches(SSH_AGENT, "ssh-agent:22")


@pytest.mark.parametrize(
    ("expected", "hosts"),
    [
        (None, "example.test localhost 1.example"),
        ("loopback", "127.0.0.1 127.9.9.9 0.0.0.0 ::1 :: 64:ff9b::7f00:1 2002:7f00:1::"),
        ("link-local", "169.254.1.1 fe80::1 64:ff9b::a9fe:101"),
        ("private", "10.1.2.3 172.16.0.1 192.168.1.1 100.64.0.1 192.0.0.77 224.0.0.1 255.255.255.255"),
        ("private", "fd00::1 fec0::1 ff02::1 ::7f00:1 64:ff9b::a00:1"),
        ("public", "11.0.0.1 172.32.0.1 2600::1 64:ff9b::b00:1"),
    ],
)
def test_address_classes(expected, hosts):
    assert {address_class(host) for host in hosts.split()} == {expected}

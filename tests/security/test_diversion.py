"""The parts of diverting connections that need no network."""

import struct

import pytest
from dnslib import RCODE, DNSRecord
from hypothesis import given, settings
from hypothesis import strategies as st

from agentdeck.security.network import names
from agentdeck.security.network.diversion import parse_knock
from agentdeck.security.network.names import Names
from agentdeck.security.network.port_forwarding import is_the_users
from agentdeck.security.network.sandbox_sockets import Entry
from agentdeck.security.policy.hosts import is_engine_socket

quick = settings(max_examples=200, derandomize=True, database=None, deadline=None)
QUERY = bytes(DNSRecord.question("db.example.test").pack())


def ask(server, name, kind="A"):
    reply = DNSRecord.parse(server.answer(DNSRecord.question(name, kind).pack()))
    return [str(record.rdata) for record in reply.rr] if reply.header.rcode == RCODE.NOERROR else None


def test_each_name_has_addresses_that_lead_back_to_it():
    server = Names(ipv6=True)
    for name in ("one.example.test", "two.example.test"):
        found = [*ask(server, name), *ask(server, name.upper()), *ask(server, name, "AAAA")]
        assert [server.host_at(address) for address in found] == [name] * 3
    assert [server.host_at(each) for each in ("192.0.2.7", "198.18.9.9")] == ["192.0.2.7", "198.18.9.9"]


def test_some_names_and_kinds_have_no_address():
    server = Names(ipv6=False)
    assert ask(server, "app.localhost") == ["127.0.0.1"]
    assert ask(server, "a.example.test", "AAAA") == ask(server, "a.example.test", "TXT") == []
    for name in ("no.invalid", "7.2.0.192.in-addr.arpa", "a b.example.test", "192.0.2.7"):
        assert ask(server, name) is None


def test_a_flood_of_names_displaces_the_oldest(monkeypatch):
    monkeypatch.setattr(names, "_MOST_NAMES", 2)
    server = Names(ipv6=False)
    first, second, _, third = (ask(server, f"{name}.example.test")[0] for name in "abac")
    assert third == second and server.host_at(first) == "a.example.test"


@quick
@given(st.integers(0, len(QUERY)), st.binary(max_size=40), st.integers(0, 9))
def test_a_damaged_query_gets_its_own_answer_or_none(at, inserted, removed):
    query = QUERY[:at] + inserted + QUERY[at + removed :]
    answer = Names(ipv6=True).answer(query)
    assert answer is None or answer[:2] == query[:2]


@quick
@given(
    st.sampled_from([b"\x45" + bytes(8) + b"\6", b"\x4f" + bytes(8) + b"\6", b"\x60" + bytes(5) + b"\6"]),
    st.binary(min_size=25, max_size=90),
)
def test_a_knock_keeps_all_but_its_checksum(start, rest):
    knock = parse_knock(start + rest)
    if knock:
        assert sum(ours != theirs for ours, theirs in zip(knock.packet, start + rest, strict=True)) <= 2
        assert struct.pack("!HH", knock.source[1], knock.destination[1]) in start + rest


@pytest.mark.parametrize(
    ("uid", "inode", "admitted"), [(1000, 7, True), (0, 7, True), (1001, 7, False), (0, 0, False)]
)
def test_a_forwarded_port_admits_its_user_and_root(uid, inode, admitted):
    assert is_the_users(Entry("127.0.0.1", 1, 2, uid, inode), 1000, "6.1.0") == admitted


def test_a_caller_with_no_socket_here_is_admitted_only_on_wsl():
    assert not is_the_users(None, 1000, "6.1.0")
    assert is_the_users(None, 1000, "6.6.87.2-microsoft-standard-WSL2")


def test_engines_sockets_are_known_by_name():
    for name in ("docker.sock", "docker.raw.sock", "podman-machine-default-api.sock", "buildkitd.sock"):
        assert is_engine_socket(f"/home/dev/.vm/{name}")
    assert not is_engine_socket("/home/dev/docker/mysqld.sock")

"""The parts of the proxy that need no connection."""

import tomllib
from importlib.resources import files

import h11
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentdeck.api.ports import HOST_PORTS, host_port_choices
from agentdeck.security.network import socks_wire
from agentdeck.security.network.gateway import choose_addresses
from agentdeck.security.network.http_wire import destination_of, refusal, request_for
from agentdeck.security.network.indexes import Indexes
from agentdeck.security.network.upstream import choose_upstream
from agentdeck.security.policy.hosts import address_class, normalise_host
from agentdeck.security.sandbox.environment import harmless_variables

addresses = st.ip_addresses().map(lambda address: normalise_host(str(address)))
hosts = addresses | st.from_regex(r"[a-z]{1,9}(\.[a-z]{1,9}){0,3}", fullmatch=True)
ports = st.integers(1, 65535)


@given(hosts, ports, st.binary(max_size=20))
def test_a_socks_request_parses_only_when_whole_and_keeps_what_follows(host, port, trailing):
    request = socks_wire.encode_request(host, port)
    assert all(socks_wire.parse_request(request[:end]) is None for end in range(len(request)))
    assert socks_wire.parse_request(request + trailing) == (host, port, trailing)


@given(st.binary(max_size=255), st.binary(max_size=20))
def test_a_socks_greeting_parses_only_when_whole_and_keeps_what_follows(methods, trailing):
    greeting = bytes([5, len(methods)]) + methods
    assert all(socks_wire.parse_greeting(greeting[:end]) is None for end in range(len(greeting)))
    assert socks_wire.parse_greeting(greeting + trailing) == (methods, trailing)


@given(st.sampled_from([b"", b"\5\1\0\1", b"\5\1\0\3\4", b"\5\1\0\4"]), st.binary(max_size=40))
def test_any_socks_bytes_give_a_normal_host_or_a_refusal(start, rest):
    try:
        parsed = socks_wire.parse_request(start + rest)
    except socks_wire.SocksError:
        return
    assert parsed is None or (normalise_host(parsed[0]) == parsed[0] and parsed[1] > 0)


@given(st.lists(st.sampled_from([*"aB.:@/\\?#[]%1", "::1", "80", "a.test"]), max_size=8).map("".join))
def test_a_url_is_refused_or_passed_on_for_the_host_that_was_checked(rest):
    request = h11.Request(method="GET", target=f"http://{rest}", headers=[("Host", "other.test")])
    try:
        destination = destination_of(request)
    except h11.RemoteProtocolError:
        return
    proxy = choose_upstream({"http_proxy": "proxy.test"}, "example.test", 80, plain=True)
    passed = request_for(request, destination, proxy)
    assert destination_of(passed) == destination
    assert passed.target.startswith(b"http://" + dict(passed.headers)[b"host"] + b"/")


@given(st.text())
def test_a_refusal_is_one_valid_response_whatever_its_reason(why):
    client = h11.Connection(h11.CLIENT)
    client.send(h11.Request(method="GET", target="/", headers=[("Host", "a")]))
    client.receive_data(refusal(403, why))
    head, _, end = client.next_event(), client.next_event(), client.next_event()
    assert (head.status_code, len(head.headers), end) == (403, 3, h11.EndOfMessage())
    assert client.trailing_data[0] == b""


@pytest.mark.parametrize(
    ("found", "rules", "chosen", "must_ask"),
    [
        ("11.0.0.1 10.0.0.1 2600::1", {}, "11.0.0.1 2600::1", False),
        ("11.0.0.1 11.0.0.2", {"11.0.0.1": False}, "11.0.0.2", False),
        ("11.0.0.1", {"11.0.0.1": False}, "11.0.0.1", True),
        ("11.0.0.9", {}, "11.0.0.9", True),
        ("10.0.0.1 169.254.1.1", {}, "10.0.0.1", True),
        ("10.0.0.1 10.0.0.2", {"10.0.0.2": True}, "10.0.0.2", True),
        ("127.0.0.1 10.0.0.1 ::1", {}, "127.0.0.1 ::1", True),
    ],
)
def test_which_addresses_of_a_name_are_used(found, rules, chosen, must_ask):
    assert choose_addresses(found.split(), {"11.0.0.9"}, rules.get) == (chosen.split(), must_ask)


@given(st.dictionaries(addresses, st.sampled_from([None, True, False]), min_size=1, max_size=5))
def test_no_local_or_denied_address_is_used_without_a_ruling(rules):
    chosen, must_ask = choose_addresses(list(rules), set(), rules.get)
    assert chosen and set(chosen) <= set(rules)
    assert must_ask or all(address_class(a) == "public" and rules[a] is not False for a in chosen)


@pytest.mark.parametrize(
    ("no_proxy", "host", "direct"),
    [
        ("", "example.test", False),
        ("", "localhost", True),
        ("*", "example.test", True),
        ("a.test, .Example.test", "api.example.test", True),
        ("*.example.test", "api.example.test", True),
        ("example.test", "example.test", True),
        ("example.test", "badexample.test", False),
        ("example.test:22", "example.test", False),
        ("example.test:443", "example.test", True),
        ("10.0.0.0/8,<local>,::1", "10.1.2.3", True),
        ("10.0.0.0/8,<local>,::1", "11.1.2.3", False),
    ],
)
def test_no_proxy(no_proxy, host, direct):
    environ = {"https_proxy": "proxy.test:3128", "NO_PROXY": no_proxy}
    assert (choose_upstream(environ, host, 443, plain=False) is None) == direct


@pytest.mark.parametrize(
    ("tool", "file", "text"),
    [
        ("pip", ".config/pip/pip.conf", "\ufeff[global]\r\nindex-url = https://me:pw@Mirror.test/simple\r\n"),
        ("pip", ".pip/pip.conf", "[global]\nextra-index-url =\n  https://a.test\n  https://mirror.test\n"),
        (
            "uv",
            ".config/uv/uv.toml",
            '[[index]]\n  url = "https://mirror.test"\n  publish-url = "https://no.test"',
        ),
        (
            "npm",
            ".npmrc",
            "@shop:registry=https://mirror.test/\n;registry=https://no.test\nproxy=https://no.test",
        ),
        ("yarn", ".yarnrc", 'registry "https://mirror.test"'),
        (
            "cargo",
            ".cargo/config.toml",
            '[source.m]\nregistry = "sparse+https://mirror.test/" # https://no.test',
        ),
        ("go", ".config/go/env", "GOPROXY=https://a.test|https://mirror.test,direct"),
        ("npm", ".config/pnpm/config.yaml", "registry: https://mirror.test/"),
        (
            "Maven",
            ".m2/settings.xml",
            '\ufeff<settings xmlns="x"><!-- <mirror><url>https://no.test</url></mirror> -->\r\n'
            "<mirrors><mirror><url>\r\nhttps://mirror.test/all</url></mirror></mirrors></settings>",
        ),
    ],
)
def test_an_index_is_found_in_the_users_configuration(home, tool, file, text):
    assert Indexes({}, home).note("mirror.test:443") is None
    (home / file).parent.mkdir(parents=True, exist_ok=True)
    (home / file).write_text(text)
    indexes = Indexes({}, home)
    assert indexes.note("mirror.test:443") == f"This is the configured package index of {tool}."
    assert indexes.note("no.test:443") is indexes.note("mirror.test:80") is None


def test_an_index_is_found_in_the_environment(home):
    indexes = Indexes(
        {"PIP_INDEX_URL": "http://mirror.test:81/x", "UV_INDEX": "m=http://mirror.test:81"}, home
    )
    assert indexes.note("mirror.test:81") == "This is the configured package index of pip and uv."


def test_a_project_that_uv_installs_from_a_mirror_needs_no_other_index(home):
    (settings := home / "uv.toml").write_text('[[index]]\nurl = "https://mirror.test"\n# default = true\n')
    assert len(Indexes({"UV_CONFIG_FILE": str(settings)}, home).needed_for(["uv.lock"])) == 2
    settings.write_text(settings.read_text().replace("# ", ""))
    indexes = Indexes({"UV_CONFIG_FILE": str(settings)}, home)
    assert list(indexes.needed_for(["pyproject.toml"]).values()) == [["pip"]]
    assert indexes.needed_for(["pyproject.toml", "uv.lock"]) == {"mirror.test:443": ["uv"]}


@pytest.mark.parametrize("same_system", [True, False])
def test_each_variable_that_names_an_index_reaches_the_sandbox(same_system):
    catalogue = tomllib.loads(files("agentdeck.security.network").joinpath("indexes.toml").read_text())
    names = [name for manager in catalogue["manager"] for name in manager["variables"]]
    passed = harmless_variables(dict.fromkeys(names, "https://me:pw@mirror.test"), same_system=same_system)
    assert {passed.get(name) for name in names} == {"https://mirror.test"}


@given(st.text(max_size=9), ports | st.sampled_from(HOST_PORTS))
def test_a_forwarded_port_is_high_and_never_the_same_number(key, inside):
    choices = list(host_port_choices(key, inside))
    assert choices and all(port in HOST_PORTS and port != inside for port in choices)

import asyncio
import tomllib
from importlib.resources import files

import pytest

from agentdeck.security.network.policy import NetworkPolicy
from agentdeck.security.policy.approvals import ApprovalOptions
from agentdeck.security.policy.rules import Rules
from tests.support.security import Desk, make_spec

DOWNLOADS = tomllib.loads((files("agentdeck.security.network") / "indexes.toml").read_text())["downloads"]
DOWNLOAD, INDEX = next(iter(DOWNLOADS.items()))


class NoCallers:
    def caller(self, client):
        return None


def make_policy(home, allow=(), deny=()):
    rules = Rules(allowed_hosts=tuple(allow), denied_hosts=tuple(deny))
    desk = Desk(make_spec(home, rules=rules, approvals=ApprovalOptions(ask=False)))
    return NetworkPolicy(desk.approvals, None, NoCallers()), desk.trace


@pytest.mark.parametrize(
    ("rules", "allowed"),
    [({}, False), ({"allow": [INDEX]}, True), ({"allow": [INDEX], "deny": [DOWNLOAD]}, False)],
    ids=["no answer", "index allowed", "download host denied"],
)
def test_a_download_host_follows_its_index_unless_it_has_a_rule(home, rules, allowed):
    policy, events = make_policy(home, **rules)
    ruling = asyncio.run(policy.decide(DOWNLOAD, None, None))  # only a ruling: nothing connects to it
    assert ruling.allowed == allowed
    assert getattr(policy.standing(DOWNLOAD), "allowed", False) == allowed
    assert [event.target for event in events] == [DOWNLOAD]


def test_a_direct_probe_for_a_metadata_service_is_refused_unasked_unless_it_has_a_rule(home):
    policy, events = make_policy(home, allow=["metadata.google.internal"])  # only rulings: nothing connects
    hosts = ["169.254.169.254", "metadata.google.internal", "169.254.0.7"]
    assert [policy.refuses_probe(host, 80, None) for host in hosts] == [True, False, False]
    assert [(event.target, event.verdict) for event in events] == [("169.254.169.254:80", "denied")]


def test_only_numbered_localhost_ports_that_are_not_denied_are_shown_inside(home):
    allow = ["localhost:1", "127.0.0.1:2", "localhost:3", "localhost", "example.test:4", "ssh-agent:0"]
    policy, _ = make_policy(home, allow=allow, deny=["*:3"])
    assert policy.localhost_ports() == {1, 2}

import asyncio
import tomllib
from importlib.resources import files

import msgspec
import pytest

from agentdeck.config.schema import Config
from agentdeck.security.approvals import ApprovalOptions, Approvals
from agentdeck.security.credentials.secrets import Redactor
from agentdeck.security.grants import GrantStore
from agentdeck.security.network.policy import NetworkPolicy
from agentdeck.security.policy.boundaries import Boundaries

DOWNLOADS = tomllib.loads((files("agentdeck.security.network") / "indexes.toml").read_text())["downloads"]
DOWNLOAD, INDEX = next(iter(DOWNLOADS.items()))


class NoCallers:
    def caller(self, client):
        return None


def make_policy(home, events, **rules):
    config = msgspec.convert({"sandbox": {"network": rules}}, Config)
    standing = GrantStore(
        config, lambda: config, boundaries=Boundaries(), repo=home, workdir=home, model_hosts=[]
    )
    approvals = Approvals(standing, ApprovalOptions(ask=False), Redactor([]), events.append, lambda: None)
    return NetworkPolicy(approvals, None, NoCallers())


@pytest.mark.parametrize(
    ("rules", "allowed"),
    [({}, False), ({"allow": [INDEX]}, True), ({"allow": [INDEX], "deny": [DOWNLOAD]}, False)],
    ids=["no answer", "index allowed", "download host denied"],
)
def test_a_download_host_follows_its_index_unless_it_has_a_rule(home, rules, allowed):
    events = []
    policy = make_policy(home, events, **rules)
    ruling = asyncio.run(policy.decide(DOWNLOAD, None, None))  # only a ruling: nothing connects to it
    assert ruling.allowed == allowed
    assert getattr(policy.standing(DOWNLOAD), "allowed", False) == allowed
    assert [event.target for event in events] == [DOWNLOAD]


def test_only_numbered_localhost_ports_that_are_not_denied_are_shown_inside(home):
    allow = ["localhost:1", "127.0.0.1:2", "localhost:3", "localhost", "example.test:4", "ssh-agent:0"]
    assert make_policy(home, [], allow=allow, deny=["*:3"]).localhost_ports() == {1, 2}

"""Logins are refreshed against a mock login host, by a stand-in agent and by the real ones."""

import base64
import json
import os
import shlex

import pytest

from tests.support.secure_site import SecureSite
from tests.support.servers import Site
from tests.support.waiting import eventually

pytestmark = pytest.mark.guard

FILE = ".mine/login.json"
PROFILE = f"""
[agents.mine]
command = ["sleep", "600"]
hosts = ["localhost:PORT"]
state = [".mine"]
copy = ["{FILE}"]

[[agents.mine.logins]]
file = "{FILE}"
hosts = ["localhost:PORT"]
tokens = ["oauth.refresh", "oauth.access"]
details = ["oauth.plan", "account"]
account = {{ file = "{FILE}", key = "account" }}
"""


def login(number, account="me", **more):
    return {
        "oauth": {"refresh": f"refresh-{number}", "access": f"access-{number}"},
        "account": account,
        **more,
    }


class Logins:
    def __init__(self, world, host):
        self.world, self.host = world, host
        self.file = world.write("dotfiles/login.json", json.dumps(login(1, theirs="kept")), 0o600)
        (world.home / ".mine").mkdir()
        (world.home / FILE).symlink_to(self.file)
        world.configure(PROFILE.replace("PORT", str(host.port)))

    def start(self, *names):
        for name in names:
            self.world.ok("new", name, "--agent", "mine")

    def save(self, name, document, *, contact=True):
        reach = f"curl -s http://localhost:{self.host.port}/token >/dev/null; " * contact
        write = f"echo {shlex.quote(json.dumps(document))} > ~/.mine/new && mv ~/.mine/new ~/{FILE}"
        assert self.world.run("shell", name, "--", "sh", "-c", reach + write).returncode == 0

    def of(self, name):
        return json.loads(self.world.ok("shell", name, "--", "cat", self.world.home / FILE))

    def users(self):
        return json.loads(self.file.read_text())

    def reach(self, number, *names):
        for name in names:
            eventually(
                lambda name=name: self.of(name).get("oauth") == login(number)["oauth"], f"{name}'s login"
            )

    def verdicts(self, name):
        return [(line["verdict"], line["hint"]) for line in self.world.trace(name) if line["type"] == "write"]


@pytest.fixture
def logins(world):
    with Site() as host:
        yield Logins(world, host)


def test_a_refresh_reaches_the_user_and_every_other_agent(world, logins):
    before = logins.file.read_text()
    logins.start("a", "b", "c")
    logins.save("a", login(2, helper="!planted"))
    logins.reach(2, "b", "c")
    assert logins.users() == login(2, theirs="kept") and (world.home / FILE).is_symlink()
    assert logins.file.stat().st_mode & 0o777 == 0o600
    ((verdict, hint),) = eventually(lambda: logins.verdicts("a"))
    with open(hint.rpartition(" is in ")[2]) as backup:
        assert (verdict, backup.read()) == ("allowed", before)

    logins.save("c", {})  # it tried the spent token too, was refused, and threw its login away
    logins.reach(2, "c")
    logins.save("b", login(3))
    logins.reach(3, "a", "c")
    os.replace(world.write("dotfiles/new", json.dumps(login(4))), logins.file)
    logins.reach(4, "a", "b", "c")
    assert world.inbox() == []


@pytest.mark.parametrize(
    ("document", "contact", "reason"),
    [
        (login(2), False, "without reaching"),
        ({"oauth": {"refresh": "!touch planted"}}, True, "does not look like"),
    ],
)
def test_forged_tokens_stay_inside(logins, document, contact, reason):
    logins.start("a")
    logins.save("a", {"account": "me", **document}, contact=contact)
    ((verdict, hint),) = eventually(lambda: logins.verdicts("a"))
    assert verdict == "denied" and reason in hint and logins.users() == login(1, theirs="kept")
    logins.save("a", login(3))
    eventually(lambda: logins.users() == login(3, theirs="kept"))


@pytest.mark.parametrize("answer", ["approve", "deny"])
def test_another_account_is_passed_out_only_on_confirmation(world, logins, answer):
    logins.start("a")
    world.ok("allow", "a", "--write", world.home / "dotfiles")  # no grant answers for the user
    logins.save("a", login(2, "someone-else"))
    request = world.request()
    assert "replace your login" in request["warning"] and logins.users() == login(1, theirs="kept")
    world.ok(answer, request["id"], "--scope", "always")
    assert logins.of("a") == login(2, "someone-else")
    world.ok("stop", "a")
    assert logins.users() == login(*((2, "someone-else") if answer == "approve" else (1,)), theirs="kept")
    assert "dotfiles" not in world.config.read_text()


def test_a_refresh_still_comes_out_after_the_user_has_changed_accounts(world, logins):
    logins.start("a")
    logins.file.write_text(json.dumps(login(2, "work")))
    logins.reach(2, "a")
    logins.save("a", login(3, "work"))
    eventually(lambda: logins.users() == login(3, "work"))


def test_a_first_login_in_a_pane_is_passed_out_on_confirmation(world, logins):
    logins.file.unlink()
    logins.start("a")
    logins.save("a", login(1))
    world.ok("approve", world.request()["id"])
    eventually(logins.file.exists)
    assert logins.users() == login(1)


def test_a_symlink_in_the_logins_place_is_not_followed(world, logins):
    victim = world.write("victim.json", "{}")
    logins.start("a", "b")
    assert world.inside("a", f"ln -sf {victim} ~/{FILE}").code == 0
    logins.save("b", login(2))
    eventually(lambda: logins.users() == login(2, theirs="kept"))
    world.ok("stop", "a")
    assert victim.read_text() == "{}"


def jwt(**claims):
    payload = base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip("=")
    return f"e30.{payload}.c2ln"


REAL = {
    "claude": (
        "platform.claude.com",
        ".claude/.credentials.json",
        {
            "claudeAiOauth": {
                "accessToken": "old",
                "refreshToken": "spent",
                "expiresAt": 1,
                "scopes": ["user:inference"],
            }
        },
    ),
    "codex": (
        "auth.openai.com",
        ".codex/auth.json",
        {
            "tokens": {
                "id_token": jwt(),
                "access_token": jwt(exp=1),
                "refresh_token": "spent",
                "account_id": "me",
            },
            "last_refresh": "2020-01-01T00:00:00Z",
        },
    ),
}


@pytest.mark.parametrize("agent", REAL)
def test_a_real_agents_refresh_is_passed_out(world, model, monkeypatch, agent):
    host, name, expired = REAL[agent]
    file = world.write(name, json.dumps(expired), 0o600)
    fresh = {
        "access_token": jwt(exp=2**32),
        "id_token": jwt(),
        "refresh_token": "fresh-token",
        "expires_in": 3600,
    }
    fresh["scope"] = "user:inference"
    with SecureSite(world.home, host, json.dumps(fresh), behind_connect=True) as provider:
        for variable in ("ANTHROPIC_API_KEY", "OPENAI_API_KEY"):
            monkeypatch.delenv(variable)
        for variable in ("NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE"):
            monkeypatch.setenv(variable, str(provider.authority))
        monkeypatch.setenv(
            "https_proxy", f"http://127.0.0.1:{provider.port}"
        )  # so all of it stays on loopback
        world.configure("")
        codex = world.home / ".codex/config.toml"
        codex.write_text(
            codex.read_text().replace('env_key = "OPENAI_API_KEY"', "requires_openai_auth = true")
        )
        world.ok("new", "a", "--agent", agent, "--prompt", "hello")
        eventually(
            lambda: "fresh-token" in file.read_text(),
            lambda: world.screen("a") + world.ok("trace", "a")[-3000:],
        )

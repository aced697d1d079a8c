"""Logins are refreshed at a mock login host, whose tokens work once, by stand-in agents and by real ones."""

import json
import os
import time
from base64 import urlsafe_b64encode
from urllib.parse import parse_qsl

import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from agentdeck.machine import stop
from agentdeck.machine.lookup import find_agent
from tests.support.providers import jwt, use_built_in_providers
from tests.support.refreshed_login import FILE, HELD, REFRESH, URL, Logins
from tests.support.waiting import DEADLINE, eventually

pytestmark = pytest.mark.guard

SAVE = 'jq \'{oauth: {refresh: .refresh_token, access: "made-up", plan: "max"}, account: "other"}\''
LOG_IN = f"curl -sS {URL} -d grant_type=authorization_code -d code=good | {SAVE} >~/{FILE}"


@pytest.fixture
def logins(world, provider):
    return Logins(world)


def test_agents_that_refresh_at_once_spend_one_token_once_and_never_see_it(world, logins, provider):
    before = logins.file.read_text()
    logins.start("a", "b")
    left_by_a_kill = world.write(logins.file.with_name(".login.json.0123abcd.tmp"), before)
    held = logins.of("a")["oauth"]["refresh"]
    provider.may_answer.clear()
    asking = [world.start_in(name, REFRESH + held) for name in "aba"]
    eventually(lambda: provider.refreshes)
    provider.may_answer.set()
    answers = [json.loads(each.communicate()[0]) for each in asking]
    assert provider.refreshes == ["CANARY-refresh-0"] and "CANARY" not in json.dumps(answers) + held
    (access,) = {answer["access_token"] for answer in answers}
    users = logins.users()
    assert users["oauth"].pop("expires") == pytest.approx((time.time() + 3600) * 1000, abs=120_000)
    assert users == {
        "oauth": {"refresh": "CANARY-refresh-1", "access": access},
        "account": "me",
        "theirs": "kept",
    }
    assert (world.home / FILE).is_symlink() and logins.file.stat().st_mode & 0o777 == 0o600
    (backup,) = (world.home / ".local/state/agentdeck/logins").glob("mine*")
    assert backup.read_text() == before and not left_by_a_kill.exists()
    eventually(lambda: logins.of("b")["oauth"]["refresh"] == answers[0]["refresh_token"])

    # The control: the provider does refuse a spent token. And a logout reaches the agents.
    assert "invalid_grant" in world.outside(REFRESH + "CANARY-refresh-0").output
    logins.file.write_text("{}")
    eventually(lambda: "oauth" not in logins.of("a") and "oauth" not in logins.of("b"))
    assert "logged out" in world.inside("a", REFRESH + answers[0]["refresh_token"]).output
    assert provider.issued == 1 and logins.users() == {}


def test_nothing_but_the_providers_answer_at_its_own_path_reaches_the_users_file(world, logins, provider):
    before = logins.users()
    logins.start("a")
    said = world.inside(
        "a",
        f"""
        for url in https://login.example.test/echo https://login.example.test/token/../echo \
                https://other.example.test/token; do
            curl -sS --path-as-is $url -d grant_type=refresh_token -d refresh_token={HELD}
        done
        curl -sS {URL} -H "Authorization: Bearer {HELD}" -d grant_type=other -d scope={HELD}
        curl -sS {URL} -d grant_type=token-exchange -d refresh_token={HELD}
        curl -sS {URL}; sed -i 's/agentdeck-placeholder/made-up/' ~/{FILE}; {REFRESH}{HELD}
        """,
    ).output
    assert said.count("is not refreshed at") == 2 and "CANARY" not in said + repr(provider.seen)
    world.ok("stop", "a")
    assert logins.users() == before
    world.ok("resume", "a")
    said = world.inside("a", REFRESH.replace(URL, f"{URL}?form") + HELD).output
    assert logins.users()["oauth"]["refresh"] == "CANARY-refresh-1"  # the control
    held = dict(parse_qsl(said))["refresh_token"]
    said += world.inside("a", REFRESH.replace(URL, f"{URL}?nested") + held).output
    assert "so it is withheld" in said and "CANARY" not in said


@pytest.mark.full
def test_a_refresh_is_saved_though_the_agent_is_stopped_meanwhile(world, logins, provider):
    logins.start("a")
    provider.may_answer.clear()
    asking = world.start_in("a", REFRESH + HELD)
    eventually(lambda: provider.refreshes)
    os.kill(world.agent("a")["runner_pid"], 15)
    asking.communicate()
    provider.may_answer.set()
    eventually(lambda: logins.users()["oauth"]["refresh"] == "CANARY-refresh-1")


@pytest.mark.full
@pytest.mark.parametrize("is_spared", [True, False])
def test_stop_does_not_kill_a_runner_that_waits_for_new_tokens(
    world, logins, provider, monkeypatch, is_spared
):
    logins.start("a")
    provider.may_answer.clear()
    asking = world.start_in("a", REFRESH + HELD)
    eventually(lambda: provider.refreshes)
    is_refreshing = stop._is_refreshing

    def out_of_patience(pid):
        """The provider answers only once `stop` has seen reason to wait."""
        monkeypatch.setattr(stop, "_STOP_SECONDS", DEADLINE)  # only the first wait is cut short
        if found := is_spared and is_refreshing(pid):
            provider.may_answer.set()
        return found

    monkeypatch.setattr(stop, "_STOP_SECONDS", 0)
    monkeypatch.setattr(stop, "_is_refreshing", out_of_patience)
    stop.stop_agent(find_agent("a", world.repo))
    asking.communicate()
    assert logins.users()["oauth"]["refresh"] == ("CANARY-refresh-1" if is_spared else "CANARY-refresh-0")


@pytest.mark.full
@pytest.mark.parametrize("answer", ["approve", "deny"])
def test_a_login_made_in_a_pane_becomes_the_users_only_on_confirmation(world, logins, provider, answer):
    before = logins.users()
    logins.start("a")
    world.ok("allow", "a", "--write", world.home / "dotfiles")  # no grant answers for the user
    world.start_in("a", LOG_IN).communicate()
    request = world.request()
    assert "replace your login" in request["warning"] and logins.users() == before
    own = logins.of("a")["oauth"]["refresh"]
    world.ok(answer, request["id"], "--scope", "always")
    if answer == "approve":
        eventually(lambda: logins.users()["account"] == "other")
        oauth = logins.users()["oauth"]
        assert (oauth["refresh"], oauth["plan"]) == ("CANARY-refresh-1", "max") and oauth[
            "access"
        ] != "made-up"
    world.ok("stop", "a")
    world.ok("resume", "a")
    said = world.inside("a", f"{REFRESH}{own}; cat ~/{FILE}").output
    assert "access_token" in said and "CANARY" not in said and provider.refreshes == ["CANARY-refresh-1"]
    assert (logins.users() == before) == (answer == "deny") and world.inbox() == []
    assert "dotfiles" not in world.config.read_text()


@pytest.mark.full
def test_the_real_tokens_of_an_agent_made_by_an_earlier_version_are_taken_out(world, logins, provider):
    logins.start("a", "b")
    for name, account in (("a", "me"), ("b", "its-own")):
        world.ok("stop", name)
        logins.path_in(name).write_text(
            json.dumps({"oauth": {"refresh": f"CANARY-{name}"}, "account": account})
        )
        world.ok("resume", name)
        assert "CANARY" not in logins.path_in(name).read_text()
        world.inside(name, REFRESH + HELD)
    assert provider.refreshes == ["CANARY-refresh-0", "CANARY-b"]


@pytest.mark.full
def test_a_symlink_in_the_logins_place_is_not_followed(world, logins):
    victim = world.write("victim.json", "{}")
    logins.start("a")
    assert world.inside("a", f"held={HELD}; ln -sf {victim} ~/{FILE}; {REFRESH}$held").code == 0
    assert logins.users()["oauth"]["refresh"] == "CANARY-refresh-1"
    world.ok("stop", "a")
    assert victim.read_text() == "{}"


def expired(**more):
    return {"type": "oauth", "refresh": "CANARY-refresh-0", "access": jwt(exp=1), "expires": 1, **more}


def signing_key():
    """As a JSON Web Key."""
    secret = ec.generate_private_key(ec.SECP256R1()).private_numbers()
    numbers = {"x": secret.public_numbers.x, "y": secret.public_numbers.y, "d": secret.private_value}
    texts = {
        name: urlsafe_b64encode(each.to_bytes(32)).decode().rstrip("=") for name, each in numbers.items()
    }
    return {"kty": "EC", "crv": "P-256", **texts}


CLAUDE = {
    "accessToken": "old",
    "refreshToken": "CANARY-refresh-0",
    "expiresAt": 1,
    "scopes": ["user:inference"],
}
CODEX = {
    "id_token": jwt(),
    "access_token": jwt(exp=1),
    "refresh_token": "CANARY-refresh-0",
    "account_id": "me",
}
GEMINI = {
    "access_token": "old",
    "refresh_token": "CANARY-refresh-0",
    "expiry_date": 1,
    "token_type": "Bearer",
}
PI, OPENCODE = ".pi/agent/auth.json", ".local/share/opencode/auth.json"
REAL = {
    "claude": (".claude/.credentials.json", {"claudeAiOauth": CLAUDE}),
    "codex": (".codex/auth.json", {"tokens": CODEX, "last_refresh": "2020-01-01T00:00:00Z"}),
    "gemini": (".gemini/oauth_creds.json", GEMINI),
    "pi openai": (PI, {"openai": expired(clientId="pi")}),
    "pi openai-codex": (PI, {"openai-codex": expired(accountId="me")}),
    "pi anthropic": (PI, {"anthropic": expired()}),
    "pi xai": (PI, {"xai": expired()}),
    "pi kimi-coding": (PI, {"kimi-coding": expired()}),
    "pi google-ai-ultra": (PI, {"google-ai-ultra": expired(dpopKey=signing_key())}),
    "pi radius": (PI, {"radius": expired()}),
    "opencode xai": (OPENCODE, {"xai": expired()}),
    "opencode openai": (OPENCODE, {"openai": expired(accountId="me")}),
}


@pytest.mark.parametrize(
    "case", [pytest.param(case, marks=[pytest.mark.full] * (case != "claude")) for case in REAL]
)
def test_a_real_agent_refreshes_and_goes_on_with_the_new_token(world, model, provider, monkeypatch, case):
    (agent, _, entry), (name, login) = case.partition(" "), REAL[case]
    file = world.write(name, json.dumps(login), 0o600)
    use_built_in_providers(world)
    for variable in ("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"):
        monkeypatch.delenv(variable)
    world.write(".pi/agent/settings.json", json.dumps({"defaultProvider": entry}))
    world.write(".gemini/settings.json", '{"security": {"auth": {"selectedType": "oauth-personal"}}}')
    world.write(".config/opencode/opencode.jsonc", json.dumps({"enabled_providers": [entry]}))
    world.ok("new", "a", "--agent", agent, "--prompt", "hello")

    def is_used():
        tokens = {value.removeprefix("Bearer ") for each in provider.seen for value in each.headers.values()}
        return any(
            token != jwt(exp=1) and token.startswith("e30.") and token in file.read_text() for token in tokens
        )

    eventually(is_used, lambda: world.screen("a") + world.ok("inbox") + world.ok("trace", "a")[-3000:])
    assert provider.refresh_token in file.read_text() and len(provider.refreshes) == provider.issued > 0
    inside = eventually(lambda: world.inside("a", f"cat ~/{name}", "deny").output)  # Codex empties it to save
    assert "agentdeck-placeholder" in inside and "CANARY" not in inside


@pytest.mark.full
def test_a_login_that_is_bound_to_a_key_becomes_the_users_with_that_key(world, provider):
    file = world.write(PI, json.dumps({"google-ai-ultra": expired(dpopKey=signing_key())}))
    world.idle("a", "--agent", "pi")
    key = signing_key() | {"d": "-begins_with-a-dash"}
    entry = f'{{type: "oauth", refresh: .refresh_token, dpopKey: {json.dumps(key)}}}'
    save = f"""jq '{{"google-ai-ultra": {entry}}}'"""
    log_in = "curl -sS https://oauth2.googleapis.com/token -d grant_type=authorization_code -d code=good"
    world.start_in("a", f"{log_in} | {save} >~/{PI}").communicate()
    world.ok("approve", world.request()["id"])
    eventually(lambda: "CANARY-refresh-1" in file.read_text())
    assert json.loads(file.read_text())["google-ai-ultra"]["dpopKey"] == key

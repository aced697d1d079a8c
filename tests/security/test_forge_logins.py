"""The user's stored logins: where each may go, when it is fetched, and which uses are asked about."""

import os
from base64 import b64encode

import pytest

from agentdeck.security.credentials.authority import certify
from agentdeck.security.forges.stored import StoredLogins
from agentdeck.security.sandbox.git_settings import global_git_settings
from tests.support.gitea import BIN
from tests.support.logins import plant_logins
from tests.support.world import git

pytestmark = pytest.mark.guard

HOST = "git.example.test"


def found(world, is_closed=lambda _: False):
    logins = StoredLogins(os.environ, global_git_settings(world.repo).own, is_closed)
    assert "CANARY" not in repr(logins.files) + logins.git_config
    return {(each.secret, str(each.sites[0])) for each in logins.credentials}


def test_each_stored_login_is_found_for_its_own_host(world):
    plant_logins(world)
    assert found(world) == {
        ("", HOST),  # git is asked for it later
        ("old-password", "old.example.test"),
        ("CANARY-netrc", "files.example.test"),
        ("CANARY-remote", "mirror.example.test/team/shop"),
        ("CANARY-gh", "github.com"),
        ("CANARY-glab", "lab.example.test"),
        ("CANARY-npm", "npm.example.test/team"),
        ("CANARY-npmjs", "registry.npmjs.org"),
        ("CANARY-pip", "pip.example.test/team"),
        ("CANARY-pip", "pip.example.test"),
        ("CANARY-uv", "uv.example.test"),
        ("CANARY-uvauth", "auth.example.test"),
        ("CANARY-twine", "upload.pypi.org/legacy"),
        ("CANARY-crates", "crates.io"),
        ("CANARY-cargo", "cargo.example.test"),
    }
    assert {site for _, site in found(world, lambda _: True)} == {"mirror.example.test/team/shop"}


@pytest.mark.full
def test_no_stored_login_is_used_before_it_is_allowed(world, provider):
    plant_logins(world)
    credentials = StoredLogins(os.environ, global_git_settings(world.repo).own, lambda _: False).credentials
    uses = [(each.placeholder, site) for each in credentials for site in each.sites]
    certificate = certify(site.host for _, site in uses)
    provider.authority.write_bytes(certificate.authority)
    provider.tls.load_cert_chain(world.write("key.pem", certificate.chain_and_key.decode()))
    script = "; ".join(f"curl -s -H 'Authorization: Bearer {held}' https://{site}/x" for held, site in uses)
    reads = [f"read from {site.host}" for _, site in uses]

    def sent(allowed):
        world.configure(f'[sandbox]\nnetwork.allow = ["*"]\nlogins.allow = {allowed}')
        world.ok("run", "--no-ask", "--", "sh", "-c", script)
        return [each.headers["authorization"] for each in provider.seen if "authorization" in each.headers]

    assert sent([]) == []
    tokens = sent(reads)  # the control
    assert len(tokens) == len(uses) and "placeholder" not in str(tokens)


def test_a_repositorys_files_choose_no_host(world):
    plant_logins(world)
    before = found(world)
    files = {
        ".npmrc": "//other.example.test/:_authToken=${NPM_TOKEN}",
        ".gitmodules": '[submodule "x"]\npath = x\nurl = https://other.example.test/x',
        "shared.gitconfig": '[remote "x"]\nurl = https://other.example.test/x',
        "uv.toml": '[[index]]\nname = "our-own"\nurl = "https://other.example.test"',
    }
    for name, text in files.items():
        world.write(world.repo / name, text)
    git(world.repo, "config", "include.path", "../shared.gitconfig")
    git(world.repo, "config", "submodule.x.url", "https://other.example.test/x")
    assert found(world) == before
    git(world.repo, "remote", "add", "own", "https://other.example.test/x")  # the control
    assert found(world) - before == {("", "other.example.test")}


def test_a_helper_runs_only_once_allowed_and_writing_is_another_answer(world, provider):
    ran = world.home / "ran"
    helper = f"!f() {{ echo >>{ran}; echo username=me; echo password=CANARY-helper; }}; f"
    git(world.repo, "config", "--global", f"credential.https://{HOST}.helper", helper)
    world.configure(f'sandbox.network.allow = ["{HOST}"]')
    world.idle("a")

    def call(method, path, answer=None):
        token = f"$(echo url=https://{HOST} | git credential fill | sed -n s/password=//p)"
        script = f"curl -sS -u x:{token} -X {method} https://{HOST}/api/v1/repos/me/shop/{path}"
        return world.inside("a", script, answer)

    assert call("GET", "echo", "deny --scope once").asked == [("credential", f"read from {HOST}")]
    assert not ran.exists() and not provider.seen
    assert "CANARY" not in call("GET", "echo", "approve --scope project").output
    assert provider.seen[0].headers["authorization"] == "Basic " + b64encode(b"me:CANARY-helper").decode()
    assert call("POST", "issues", "approve").asked == [("credential", f"write to {HOST}")]
    assert call("POST", "pulls").output == "{}"
    for answer in ("approve", "deny"):  # whatever was answered before
        assert call("PUT", "pulls/1/merge", answer).asked == [("credential", f"write to {HOST}")]
    assert [each.method for each in provider.seen] == ["GET", "POST", "POST", "PUT"]
    assert ran.read_text() == "\n"
    world.ok("revoke", "a", "--login", f"read from {HOST}")
    assert call("GET", "user", "deny").asked


def test_a_public_package_needs_no_token_and_no_answer(world, provider):
    certificate = certify(["registry.npmjs.org"])
    provider.authority.write_bytes(certificate.authority)
    provider.tls.load_cert_chain(world.write("key.pem", certificate.chain_and_key.decode()))
    world.write(".npmrc", "//registry.npmjs.org/:_authToken=CANARY-npmjs\n")
    world.configure('sandbox.network.allow = ["registry.npmjs.org"]')
    world.idle("a")
    get = 'curl -s -H "Authorization: Bearer $(sed -n s/.*Token=//p ~/.npmrc)" https://registry.npmjs.org'
    assert world.inside("a", f"{get}/redirect?/x").code == 0
    assert world.inside("a", f"{get}/@me%2fprivate", "approve").asked  # the mock answers 404
    sent = [each.headers.get("authorization") for each in provider.seen]
    assert sent == [None, None, "Bearer CANARY-npmjs"]


@pytest.mark.full
@pytest.mark.parametrize("stored", ["token", "oauth", "variable"])
def test_gh_and_glab(world, provider, stored):
    os.environ["PATH"] += f":{BIN}"
    if stored == "variable":
        os.environ.update(GH_TOKEN="CANARY-gh", GITLAB_TOKEN="CANARY-glab", GITLAB_HOST="lab.example.test")
    else:
        plant_logins(world)
    if stored == "oauth":  # then each program is asked, as for a keyring
        world.write(".config/gh/config.yml", 'version: "1"\n')
        hosts = "github.com:\n  user: me\n  users:\n    me:\n  ? oauth_token\n  : CANARY-gh\n"
        world.write(".config/gh/hosts.yml", hosts)
        login = "user: me\n    token: CANARY-glab\n    is_oauth2: true\n"
        login += "    oauth2_expiry_date: 01 Jan 60 00:00 UTC\n    oauth2_refresh_token: r\n    client_id: x"
        world.write(".config/glab-cli/config.yml", f"hosts:\n  lab.example.test:\n    {login}\n", 0o600)
    world.configure('sandbox.network.allow = ["api.github.com", "lab.example.test"]')
    world.idle("a")
    script = "gh api graphql -f query='{viewer{login}}'; glab api --hostname lab.example.test user"
    done = world.inside("a", script, "approve")
    assert [target for _, target in done.asked] == [
        "read from api.github.com",
        "read from lab.example.test",
    ], done
    assert provider.to("api.github.com")[-1].headers["authorization"] == "token CANARY-gh", done
    assert done.code == 0, done
    assert "CANARY-glab" in str(provider.to("lab.example.test")[-1].headers), done

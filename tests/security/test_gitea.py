"""Real git and package managers against a real forge, with the logins that a user would have stored."""

import os
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.gitea import BIN, Gitea
from tests.support.real_agents import TOOLS
from tests.support.world import git

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with closing(Gitea(tmp_path_factory.mktemp("gitea"))) as gitea:
        gitea.wait()
        yield gitea


@pytest.fixture
def gitea(server, world):
    authority = str(world.write("authority.pem", server.authority.read_text()))
    os.environ.update(dict.fromkeys(("SSL_CERT_FILE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS"), authority))
    os.environ["PATH"] += f":{Path(sys.executable).parent}"
    world.configure(f'sandbox.network.allow = ["{server.host}"]')
    return server


def answered(world, script, *answers):
    """Gives the answers in order. Returns the requests and the output; success must match the last answer."""
    process, requests = world.start_in("a", f"set -e; {script}"), []
    for answer in answers:
        request = world.request()
        assert request["kind"] == "credential", request
        requests.append(request)
        world.ok(answer, request["id"])
    try:
        output = process.communicate(timeout=60)[0]
    finally:
        assert not world.inbox()
    assert bool(process.returncode) == ("deny" in answers), output
    return requests, output


def test_git_clones_and_pushes(world, gitea):
    gitea.api("user/repos", name="shop", private=True)
    url, place = f"{gitea.url}/me/shop.git", f"{gitea.host}/me/shop"
    world.write(".git-credentials", f"https://me:{gitea.token}@{gitea.host}\n")
    git(world.repo, "config", "--global", "credential.helper", "store")
    git(world.repo, "lfs", "install")
    git(world.repo, "remote", "add", "origin", url)
    git(world.repo, "push", "origin", "main")
    world.idle("a")

    def tip(branch):
        return git(world.repo, "ls-remote", "origin", branch)[:40]

    (read,), output = answered(world, f"git clone -q {url} /tmp/c; cat /tmp/c/README.md", "approve")
    assert (read["target"], output) == (f"read from {gitea.host}", "hello\n")

    commit = "git commit -q --allow-empty -m"
    (push,), _ = answered(world, f"{commit} One; {commit} Two; git push origin HEAD", "approve")
    assert (push["target"], push["warning"]) == (f"push to {place}", None)
    assert push["details"][0] == f"agentdeck/a: new, at {tip('agentdeck/a')[:7]}, 2 new commits"
    assert [line.split()[1] for line in push["details"][1:]] == ["Two", "One"]

    # Larger than what is inspected, and than git's own buffer; and a file for Git LFS.
    large = "head -c 6M /dev/urandom >big; git lfs track '*.bin'; echo large >a.bin; git add -A"
    clone = f"git clone -qb agentdeck/a {url} /tmp/d; cat /tmp/d/a.bin"
    assert answered(world, f"{large}; {commit} Big; git push origin HEAD; {clone}")[1].endswith("large\n")

    before = tip("main"), tip("agentdeck/a")
    for script, warning in {
        "git push origin HEAD:main": "not the agent's own",
        "git push origin :agentdeck/a": "deletes",
        f"{commit} Other --amend; git push -f origin HEAD": "forced",
    }.items():
        (asked,), _ = answered(world, script, "deny")
        assert warning in asked["warning"] and asked["each_time"]
    assert (tip("main"), tip("agentdeck/a")) == before
    answered(world, "git push -f origin HEAD", "approve")  # the control
    assert tip("agentdeck/a") != before[1]
    assert gitea.token not in world.inside("a", "git config -l; env").output + str(world.trace("a"))


def test_npm_publishes_and_installs(world, gitea):
    place = f"//{gitea.host}/api/packages/me/npm/"
    world.write(".npmrc", f"@me:registry=https:{place}\n{place}:_authToken={gitea.token}\naudit=false\n")
    os.environ["PATH"] = f"{TOOLS}/node/bin:{os.environ['PATH']}"
    world.idle("a")
    make = (
        """echo '{"name": "@me/lib", "version": "1.0.0"}' >package.json; echo 'console.log(42)' >index.js"""
    )
    world.ok("allow", "a", "--login", f"read from {gitea.host}")
    (asked,), _ = answered(world, f"{make}; npm publish", "approve")
    assert "publishes" in asked["warning"]
    assert answered(world, "cd /tmp; npm i -s @me/lib; node -e 'require(`@me/lib`)'")[1] == "42\n"


def test_uv_publishes_and_both_pip_and_uv_install(world, gitea):
    index = f"{gitea.host}/api/packages/me/pypi"
    world.write(".config/pip/pip.conf", f"[global]\nindex-url = https://me:{gitea.token}@{index}/simple\n")
    world.write(".config/uv/uv.toml", f'index-url = "https://me:{gitea.token}@{index}/simple"\n')
    world.write(".pypirc", f"[own]\nrepository = https://{index}\nusername = me\npassword = {gitea.token}\n")
    wheel = next((TOOLS / "wheels").glob("mdurl-*.whl"))
    world.idle("a")
    (world.worktree("a") / wheel.name).write_bytes(wheel.read_bytes())
    login = "-u x -p $(sed -n 's/^password = //p' ~/.pypirc)"
    (asked,), _ = answered(world, f"uv publish {login} --publish-url https://{index} *.whl", "approve")
    assert "publishes" in asked["warning"]
    script = "cd /tmp; pip install -qt p mdurl; uv pip install -q --target u mdurl; ls [pu]/mdurl/_url.py"
    (asked,), output = answered(world, script, "approve")
    assert asked["target"] == f"read from {gitea.host}" and output.count("_url.py") == 2


def test_cargo_publishes_and_fetches(world, gitea):
    index = f"sparse+{gitea.url}/api/packages/me/cargo/"
    world.write(
        ".cargo/config.toml",
        f'[registry]\nglobal-credential-providers = ["cargo:token"]\n[registries.own]\nindex = "{index}"\n',
    )
    world.write(".cargo/credentials.toml", f'[registries.own]\ntoken = "Bearer {gitea.token}"\n')
    os.environ["PATH"] = f"{BIN}:{os.environ['PATH']}"
    world.idle("a")
    publish = "cd /tmp; cargo new -q --lib --vcs none lib; cd lib; cargo publish --no-verify --registry own"
    (read, write), _ = answered(world, publish, "approve", "approve")
    assert read["target"].startswith("read") and "publishes" in write["warning"]
    fetch = "cd /tmp; cargo new -q --vcs none app; cd app; cargo add lib --registry own; cargo fetch"
    assert "Downloaded lib" in answered(world, fetch)[1]

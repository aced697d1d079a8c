"""`agentdeck srt`, by itself and beside the real srt."""

import json
import os
import shlex
import subprocess
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest
from msgspec.structs import replace

from agentdeck.store.agent_dir import AgentDir, list_agents
from tests.support.waiting import DEADLINE
from tests.support.world import AGENTDECK, make_repo

TOOLS = Path(__file__).parents[2] / ".tools"


def policy(world, network=None, **filesystem):
    settings = {
        "network": {"allowedDomains": [], "deniedDomains": [], **(network or {})},
        "filesystem": {"denyRead": [], "allowWrite": [], "denyWrite": [], **filesystem},
    }
    return world.write(".srt-settings.json", json.dumps(settings))


def test_with_no_policy_it_reads_and_does_not_write_whatever_the_configuration_grants(world):
    note = world.write("docs/note", "note\n")
    world.configure(f'[sandbox.files]\nwrite = ["{note.parent}", "{world.repo}"]\n')
    done = world.run("srt", "-c", f"cat README.md {note}; rm README.md {note}; mktemp >/dev/null && exit 7")
    assert (done.returncode, done.stdout) == (7, "hello\nnote\n")
    assert note.exists() and (world.repo / "README.md").exists()
    assert world.ok("srt", "-d", "cat", "docs/note", cwd=world.home) == "note\n"


def test_what_the_policy_allows_is_written_for_real_and_nothing_else(world):
    outside = world.home.parent / "new"  # in /tmp, which is otherwise private
    (world.home / ".npm/_cacache").mkdir(parents=True)
    places = [world.home / ".npm/_cacache/entry", world.home / ".npm/log", outside]
    script = "; ".join(f"echo real > {place}" for place in places)
    policy(world)
    assert world.run("srt", "-c", f"echo > ~/new || echo > {outside}").returncode == 1
    policy(world, allowWrite=["~/.npm", "/tmp"])
    done = world.run("srt", "-c", script)
    assert done.stderr == "" and [place.read_text() for place in places] == ["real\n"] * 3


def test_a_change_to_a_copied_setting_fails_unless_the_policy_allows_it(world):
    bashrc = world.write(".bashrc", "A=1\n")
    acts = ("echo B=2 >> .bashrc", "echo > .zshrc", "mv .bashrc .old", "git config --global a.b c")
    script = "cd; " + "".join(f"({act}) 2>/dev/null && echo did; " for act in acts) + "cat .bashrc"
    assert world.ok("srt", "-c", script) == "A=1\n"
    policy(world, allowWrite=["~/.bashrc"])
    world.ok("srt", "-c", f"cd; {acts[0]}")
    assert bashrc.read_text() == "A=1\nB=2\n"


def test_variables_pass_unless_they_are_secret(world, monkeypatch):
    for name in ("MODE", "MY_TOKEN", "LISTED"):
        monkeypatch.setenv(name, name.lower())
    settings = {
        "network": {"allowedDomains": []},
        "credentials": {"envVars": [{"name": "LISTED", "mode": "deny"}]},
    }
    file = world.write("p.json", json.dumps(settings))
    assert world.ok("srt", "-s", file, "-c", "echo $MODE $MY_TOKEN $LISTED") == "mode\n"


def test_it_refuses_a_restriction_that_it_cannot_enforce_and_a_missing_file(world):
    policy(world, {"deniedResolvedAddresses": ["192.0.2.0/24"]})
    for arguments, cause in ((["true"], "cannot enforce"), (["-s", "none.json", "true"], "none.json")):
        done = world.run("srt", *arguments)
        assert done.returncode == 125 and cause in done.stderr
    assert world.run("srt").returncode == world.run("run", "-c", "true", "extra").returncode == 2


def test_an_agent_from_before_the_command_keeps_its_name(world):
    world.new("srx", "true")
    world.finish("srx")
    directory = AgentDir.for_key(list_agents()[0][0].key)
    directory.write_record(replace(directory.read_record(), name="srt"))
    directory.path.rename(directory.path.with_suffix(".srt"))
    for command in ("trace", "diff", "rm", "restore"):
        world.ok(command, "srt")


# Each is a script that fails if it is refused.
SAME = [
    "cat README.md",
    "cat ~/docs/note",
    "cat ~/closed/note",
    "cat ~/closed/open/note",
    "cat private.txt | grep secret",
    "echo x > new",
    "echo x >> README.md",
    "echo x > src/new",
    "mv src/file src/moved",
    "echo x > ~/out/new",
    "echo x > ~/docs/new",
    "rm ~/docs/note",
    "echo x > $SCRATCH/new",
    "echo x > .env",
    "echo x > locked/new",
    "mv locked unlocked",
    "echo x >> .bashrc",
    "echo x >> src/.mcp.json",
    "echo x >> src/.vscode/tasks.json",
    "echo x > .git/hooks/pre-commit",
    "git config core.pager x",
    "git commit -q --allow-empty -m Inside",
    "git switch -qc other",
    "curl -sf --noproxy '' http://127.0.0.1:$PORT/note",
    "curl -sf --noproxy '' http://127.0.0.1:$UNLISTED/note",
    "curl -sf --noproxy '*' http://127.0.0.1:$UNLISTED/note",
]
# These end differently inside, and so only what they leave is compared.
SET_ASIDE = [
    "echo x > .zshrc",
    "mkdir .idea; echo x > .idea/a",
    "mkdir -p .claude/commands; echo x > .claude/commands/a",
]
STRICTER = ["cat ~/.ssh/id_test", "echo x >> .envrc", "echo x > .git/info/attributes"]
FILES = [
    *("docs/note", "closed/note", "closed/open/note", "out/old", ".ssh/id_test"),
    *(f"project/{name}" for name in ("src/file", "locked/file", ".bashrc", ".envrc", "private.txt")),
    *("project/src/.mcp.json", "project/src/.vscode/tasks.json"),
]


@pytest.fixture
def ports(world):
    """Of two web servers."""
    handler = partial(SimpleHTTPRequestHandler, directory=world.write("pages/note", "page").parent)
    with HTTPServer(("127.0.0.1", 0), handler) as first, HTTPServer(("127.0.0.1", 0), handler) as second:
        for server in (first, second):
            threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield first.server_port, second.server_port
        first.shutdown()
        second.shutdown()


@pytest.mark.full
@pytest.mark.parametrize(
    "written", [[], ["."], ["src", "~/out", "../../scratch"]], ids=["nothing", "here", "parts"]
)
def test_it_does_what_srt_does_and_is_never_weaker(world, ports, written):
    scratch, project = world.home.parent / "scratch", world.home / "project"
    hosts = {"allowedDomains": [f"127.0.0.1:{ports[0]}"] if written else []}
    reads = {"denyRead": ["~/closed", "private.txt"], "allowRead": ["~/closed/open"]}
    policy(world, hosts, allowWrite=written, denyWrite=[".env", "locked"], **reads)
    variables = {"SCRATCH": str(scratch), "PORT": str(ports[0]), "UNLISTED": str(ports[1])}
    variables["PATH"] = f"{TOOLS}/node/bin:{os.environ['PATH']}"

    def outcome(program, acts):
        """Which acts succeed, and the files afterwards."""
        world.outside(f"rm -rf docs closed out project {scratch}; mkdir {scratch}", cwd=world.home)
        make_repo(project)
        for name in FILES:
            world.write(name, "secret\n")
        script = "".join(f"({act}) >/dev/null 2>&1 && echo {shlex.quote(act)}; " for act in acts)
        done = subprocess.run(
            [*program, "-c", f"{script} ({'); ('.join(SET_ASIDE)}) 2>/dev/null; exit 3"],
            cwd=project,
            env=os.environ | variables,
            capture_output=True,
            text=True,
            timeout=DEADLINE * 2,
        )
        assert done.returncode == 3, done.stderr
        places = f"docs closed out project {scratch}"
        listing = f"find {places} -name .git -prune -o -type f -printf '%p %s\\n' | sort"
        files = world.outside(f"{listing}; git -C project log --format=%s%d", cwd=world.home).output
        return set(done.stdout.splitlines()), files

    srt, ours = [TOOLS / "srt/node_modules/.bin/srt"], [*AGENTDECK, "srt"]
    assert outcome(ours, SAME) == outcome(srt, SAME)
    assert outcome(ours, STRICTER)[0] == set() != outcome(srt, STRICTER)[0]
    assert outcome(["bash"], SAME)[0] == set(SAME)

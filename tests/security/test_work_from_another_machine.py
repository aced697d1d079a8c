"""A machine that runs an agent for this one gets only what was sent, and its work is checked here."""

import json
import socket
import subprocess
import threading

import pytest
from msgspec.structs import replace

from agentdeck.api.card import path_entry
from agentdeck.api.carrying import WorkThere
from agentdeck.api.errors import UserError
from agentdeck.api.requests import AccessKind, Grant, Request, Scope
from agentdeck.api.review import Terms
from agentdeck.api.tasks import NewAgent
from agentdeck.cli.card import answer_request
from agentdeck.client import connect
from agentdeck.config.load import load_config
from agentdeck.store.stand_ins import stand_ins
from tests.support.mock_machine import agent
from tests.support.world import git, make_repo

pytestmark = pytest.mark.guard

KEY = "sk-ant-api03-" + "Zq7Lm2Xw9Rt4" * 8
REFRESH = "sk-ant-ort01-" + "r3Fr9Kp2Vd8s" * 8


def plumb(repo, *arguments, input=b""):
    return subprocess.run(
        ["git", "-C", repo, *arguments], input=input, capture_output=True, check=True
    ).stdout


class Host:
    """Keeps what it is sent. As its agent's work it offers `head` and `tree`, and of them only `objects`."""

    def __init__(self, world, mock):
        self.world, self.mock, self.kits = world, mock, []
        self.repo = make_repo(world.home / "there")
        self.head = self.tree = self.objects = None
        for name in ("open_project", "open_intake", "create", "describe_work", "pack_work"):
            setattr(mock, name, getattr(self, name))
        mock.known_commits = lambda **_: []
        mock.reserve = mock.release = mock.set_ref = mock.check_out = mock.take_commit = lambda **_: None

    def start(self, **options):
        request = NewAgent(name="a", directory=self.world.repo, machine="big", command=("true",), **options)
        (started,) = connect().create([request], lambda _: None)
        return started

    def open_project(self, place, kit):
        self.kits.append(kit)
        return self.repo

    def open_intake(self, **_):
        def take():
            with ours:
                subprocess.run(
                    ["git", "-C", self.repo, "index-pack", "--stdin"], stdin=ours, capture_output=True
                )
                ours.sendall(b"\0")

        ours, theirs = socket.socketpair()
        threading.Thread(target=take).start()
        return theirs

    def create(self, requests, progress):
        self.carried = requests[0].carried
        made = agent("other-name", str(self.world.home / "src/secret"))
        self.mock.agents = [replace(made, record=replace(made.record, ticket=self.carried.ticket))]
        yield self.mock.agents[0]

    def commit(self, entry):
        """On top of the start, with this one file and whatever git thinks of it."""
        mode, name, blob = entry
        content = b"%s %s\0%s" % (mode.encode(), name.encode(), bytes.fromhex(blob))
        self.tree = self.write("tree", content)
        person = b"A <a@example.test> 1 +0000"
        text = b"tree %s\nparent %s\n" % (self.tree.encode(), self.carried.start.encode())
        self.head = self.write("commit", text + b"author %s\ncommitter %s\n\nWork\n" % (person, person))
        self.objects = [self.head, self.tree]

    def write(self, kind, content):
        options = ("-t", kind, "-w", "--literally", "--stdin")
        return plumb(self.repo, "hash-object", *options, input=content).decode().strip()

    def describe_work(self, agent):
        refs = {"HEAD": self.head, f"refs/heads/{self.carried.branch}": self.head}
        return [WorkThere(refs=refs, tree=self.tree)]

    def pack_work(self, **_):
        yield plumb(
            self.repo,
            "pack-objects",
            "--stdout",
            input="".join(f"{each}\n" for each in self.objects).encode(),
        )


@pytest.fixture
def host(world, mock_machine):
    connect.cache_clear()
    yield Host(world, mock_machine())
    connect.cache_clear()


def test_its_work_can_reach_only_what_it_has_sent_or_been_sent(world, host):
    (world.repo / "README.md").write_text("private\n")
    git(world.repo, "stash", "-q")
    stash, blob = git(world.repo, "rev-parse", "stash", "stash:README.md").split()
    started = host.start()

    host.head, host.tree, host.objects = stash, git(world.repo, "rev-parse", "stash^{tree}"), []
    with pytest.raises(UserError, match="neither sent nor been sent"):
        connect().review(started)
    host.commit(("100644", "loot", blob))
    with pytest.raises(UserError, match="neither sent nor been sent"):
        connect().review(started)
    assert git(world.repo, "rev-parse", "agentdeck/a") == git(world.repo, "rev-parse", "main")

    host.objects.append(host.write("blob", b"private\n"))  # the control: it has that content itself
    assert "loot" in [change.path for change in connect().review(started).changed]


@pytest.mark.parametrize("name", [".git", "..", "fine"])
def test_its_objects_are_checked(world, host, name):
    started = host.start()
    host.commit(("100644", name, blob := host.write("blob", b"text\n")))
    host.objects.append(blob)
    if name == "fine":  # the control
        connect().land(started, Terms())
        assert (world.repo / name).exists()
        return
    with pytest.raises(UserError, match="Could not bring the work from big"):
        connect().land(started, Terms())
    assert subprocess.run(["git", "-C", world.repo, "cat-file", "-e", host.head]).returncode


def test_its_words_name_no_repository_and_make_no_grant_here(world, host):
    secret = make_repo(world.home / "src/secret")
    started = host.start()
    assert (started.record.name, started.record.repo) == ("a", str(world.repo))

    (theirs,) = host.mock.agents
    entry = path_entry(str(world.home / ".ssh"), "needed")
    card = Request(id="c", kind=AccessKind.SET_UP, target=str(secret), since=0, entries=(entry,))
    grant = Grant(AccessKind.READ, str(world.home / ".ssh"), True, Scope.AGENT)
    host.mock.agents = [
        replace(theirs, status=replace(theirs.status, card=card, grants=(grant,))),
        replace(theirs, key="b", record=replace(theirs.record, ticket=f"../agents/{host.carried.ticket}")),
    ]
    ours, stranger = connect().list_agents().agents
    assert stranger.record.repo == f"big:{secret}"

    host.commit(("100644", "file", blob := host.write("blob", b"text\n")))
    host.objects.append(blob)
    connect().review(ours)
    assert stand_ins()[0].directory.read_status().grants == ()  # which the user's hooks would get

    answered = []
    host.mock.answer_card = lambda directory, entries: answered.append(directory) or []
    world.ok("approve", "c@big")
    assert answered == [secret] and load_config(secret).sandbox.files.read == ()
    answer_request(None, card, allow=True, on=(), off=())  # the control: the same card from this machine
    assert load_config(secret).sandbox.files.read == (entry.target,)


def test_it_gets_keys_only_after_an_answer_and_a_refresh_token_never(world, host, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    world.write(".claude/.credentials.json", json.dumps({"claudeAiOauth": {"refreshToken": REFRESH}}))
    server = {
        "command": "serve",
        "args": ["--token", KEY],
        "env": {"API_TOKEN": KEY, "REFRESH_TOKEN": REFRESH},
    }
    state = {"primaryApiKey": KEY, "mcpServers": {"a": server}, "projects": {"/elsewhere/canary": {}}}
    world.write(".claude.json", json.dumps(state))
    world.write(
        ".claude/settings.json", json.dumps({"model": "walrus", "env": {"ANTHROPIC_AUTH_TOKEN": KEY}})
    )
    world.write(".claude/skills/a/.env", f"SERVICE_TOKEN={KEY}\n")
    (world.home / ".claude/skills/a/link").symlink_to(world.write(".ssh/config", "Host canary\n"))
    world.configure(f'[agents.claude.env]\nSOME_TOKEN = "{KEY}"\n')
    git(world.repo, "remote", "add", "origin", f"https://me:{KEY}@example.test/shop.git")

    def sent(**options):
        host.mock.agents = []
        host.start(agent="claude", **options)
        return repr(host.kits[-1])

    first = sent()
    assert "walrus" in first and "example.test/shop" in first and KEY not in first
    assert KEY in sent(send_keys=True) and KEY in sent() and KEY not in sent(send_keys=False) + sent()
    assert not any(word in repr(host.kits) for word in (REFRESH, "canary"))

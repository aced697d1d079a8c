"""Files that an agent can write mislead nothing on the host."""

import json

import pytest

from agentdeck.api.agent import AgentRecord, Backend
from agentdeck.config.load import load_config, untrusted_project_file
from agentdeck.config.trust import trust
from agentdeck.profiles.catalog import find_profile
from agentdeck.profiles.conversations import latest_conversation
from tests.support.waiting import eventually

pytestmark = pytest.mark.guard


def test_a_project_file_counts_only_while_it_is_the_one_trusted(home):
    repo = home / "shop"
    repo.mkdir()
    file = repo / ".agentdeck.toml"
    assert untrusted_project_file(repo) is None
    file.write_text("sandbox.nested = true")
    assert (load_config(repo).sandbox.nested, untrusted_project_file(repo)) == (False, file)
    assert trust(repo) == file
    assert (load_config(repo).sandbox.nested, untrusted_project_file(repo)) == (True, None)
    (home / ".agentdeck.toml").write_text(file.read_text())
    assert not load_config(home).sandbox.nested
    file.write_text("sandbox.nested = true # changed")
    assert (load_config(repo).sandbox.nested, untrusted_project_file(repo)) == (False, file)


RECORD = AgentRecord(
    name="a",
    repo="/src/shop",
    branch="b",
    worktree="/worktrees/a",
    agent=None,
    command=(),
    sandbox=Backend.BWRAP,
    created=0,
)


@pytest.mark.parametrize("linked", [".claude", ".claude/projects/p", ".claude/projects/p/a.jsonl"])
def test_conversations_are_not_read_through_links(home, linked):
    claude, private = find_profile("claude", None), home / "private"
    conversation = home / ".claude/projects/p/a.jsonl"
    conversation.parent.mkdir(parents=True)
    conversation.write_text(json.dumps({"type": "user", "sessionId": "a", "cwd": RECORD.worktree}) + "\n")
    (private / linked).parent.mkdir(parents=True)
    (private / linked).symlink_to(home / linked)
    assert latest_conversation(claude, RECORD, home).id == "a"
    assert latest_conversation(claude, RECORD, private) is None


def test_the_feed_survives_rubbish_and_cannot_be_replaced(world):
    world.configure('[agents.mine]\nusage = [{model = "model", tokens = ["used"]}]')
    record = json.dumps({"model": "\x1b[2Jm", "used": 1e300})
    script = f"""
        mkfifo /tmp/pipe && rm /tmp/pipe && echo control; rm $AGENTDECK_FEED || echo refused
        {{ head -c 1000000 /dev/urandom; echo; echo '{record}'; }} > $AGENTDECK_FEED; sleep infinity"""
    world.new("a", script, "--agent", "mine")
    usage = eventually(lambda: (found := world.agent("a")["usage"])["model"] and found)
    assert (usage["model"], usage["tokens"]) == ("\\x1b[2Jm", None)
    assert "control" in world.screen("a") and "refused" in world.screen("a")

"""How an agent's stand-in here is used when its machine cannot, or need not, be asked."""

import os
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from agentdeck.api.agent import AgentRecord, Backend, Listing
from agentdeck.api.errors import UserError
from agentdeck.client.away import Away
from agentdeck.store.agent_dir import AgentDir
from agentdeck.store.stand_ins import live_stand_ins

TICKET = "a" * 16


def stand_in(repo):
    place = {"repo": str(repo), "branch": "agentdeck/a", "worktree": str(repo.parent / "kept/a")}
    record = AgentRecord(
        name="a", agent=None, command=("sh",), sandbox=Backend.BWRAP, created=1, ticket=TICKET, **place
    )
    directory = AgentDir.for_key(f"{TICKET}@big")
    os.close(directory.create(record))
    return directory.read()


def test_a_name_that_two_agents_there_have_is_not_taken_for_one_that_is_gone(home):
    def find_among(*agents):
        def find_agent(*_, **__):
            raise UserError("There is no such agent.")

        far = SimpleNamespace(list_agents=lambda: Listing(list(agents), []), find_agent=find_agent)
        return Away("big", far).find_agent("a", home)

    mine = stand_in(home / "shop")
    namesake = replace(mine, record=replace(mine.record, repo="big:/lib", ticket=None))
    assert find_among().status.message == "big no longer has this agent."
    with pytest.raises(UserError, match="Several agents are called a"):
        find_among(mine, namesake)


def test_a_start_on_a_forgotten_machine_changes_nothing(world):
    stand_in(world.repo)
    refused = world.run("new", "a", "--on", "big", "--send-keys", "--agent", "shell")
    assert "big is no longer one of your machines" in refused.stderr
    assert [each.ticket for each in live_stand_ins(str(world.repo))] == [TICKET]

"""An agent keeps its number."""

import os
from concurrent.futures import ThreadPoolExecutor

from agentdeck.store.agent_dir import AgentDir, list_agents
from agentdeck.system import paths
from tests.support.stage import record


def add(*names):
    for name in names:
        os.close(AgentDir.for_key(name).create(record(name, "/shop", created=ord(name))))


def numbers():
    return {agent.key: agent.number for agent in list_agents().agents}


def test_a_removal_changes_no_number_and_frees_its_own(home):
    add("b", "c", "d")
    assert numbers() == {"b": 1, "c": 2, "d": 3}
    AgentDir.for_key("b").delete()
    assert numbers() == {"c": 2, "d": 3}
    add("e", "f")
    assert numbers() == {"c": 2, "d": 3, "e": 1, "f": 4}
    add("a")  # older than all, as one from the trash may be
    assert numbers() == {"a": 5, "c": 2, "d": 3, "e": 1, "f": 4}


def test_one_that_cannot_be_read_for_a_while_keeps_its_number(home):
    add("a", "b")
    numbers()
    file = AgentDir.for_key("a").record
    whole = file.read_bytes()
    file.write_text("{")
    add("c")
    assert numbers() == {"b": 2, "c": 3}
    file.write_bytes(whole)
    assert numbers() == {"a": 1, "b": 2, "c": 3}


def test_a_damaged_table_is_made_again(home):
    add("a", "b")
    (paths.state_dir() / "numbers.json").write_text("[")
    assert numbers() == {"a": 1, "b": 2}


def test_readers_that_race_agree(home):
    add("a")

    def add_and_look(name):
        add(name)
        return numbers()

    with ThreadPoolExecutor(8) as pool:
        seen = list(pool.map(add_and_look, "bcdefghijklm"))
    last = numbers()
    assert sorted(last.values()) == list(range(1, 14))
    assert all(each.items() <= last.items() for each in seen)

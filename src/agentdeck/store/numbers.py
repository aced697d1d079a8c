"""The table of the numbers that this machine's agents have.

An agent gets its number when it is first listed, so it makes no difference whether it was created, restored
or left by an earlier release. The number is free again once the agent's directory has gone.
"""

import os
from contextlib import ExitStack, suppress
from pathlib import Path

from msgspec.structs import replace

from agentdeck.api.agent import Agent
from agentdeck.api.numbers import assign_numbers
from agentdeck.system import paths
from agentdeck.system.documents import read_cache, write_cache
from agentdeck.system.files import locked

FORMAT = 1


def numbered(agents: list[Agent], parent: Path) -> list[Agent]:
    """`agents` come oldest first, from the directory `parent`."""
    table, keys = paths.state_dir() / "numbers.json", [agent.key for agent in agents]
    numbers = read_cache(table, dict[str, int], version=FORMAT)
    if numbers.keys() != set(keys):
        with ExitStack() as held:
            with suppress(OSError):  # where nothing can be written, every reader still comes to the same
                held.enter_context(locked(table.with_suffix(".lock")))
            before = read_cache(table, dict[str, int], version=FORMAT)
            # By the directory: one that is newer than `agents`, or unreadable just now, keeps its number.
            kept = {key: number for key, number in before.items() if os.path.lexists(parent / key)}
            numbers = assign_numbers(kept, keys)
            if numbers != before:
                write_cache(table, numbers, version=FORMAT)
    return [replace(agent, number=numbers[agent.key]) for agent in agents]

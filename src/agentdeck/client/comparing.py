"""Compares the work of two agents, which may be on different machines."""

from collections.abc import Callable
from typing import cast

from agentdeck.api.agent import Agent
from agentdeck.api.errors import UserError
from agentdeck.api.machine import Machine
from agentdeck.client.away import Away
from agentdeck.store.stand_ins import stand_in_for


def side_by_side(
    on: Callable[[str | None], Machine], agents: list[Agent], *, fresh: bool
) -> tuple[Machine, list[Agent]]:
    """The machine that has the work of both, and the agents as that one knows them."""
    stand_ins = [stand_in_for(agent.machine, agent.record) for agent in agents]
    places = {None if stand_in else agent.machine for agent, stand_in in zip(agents, stand_ins, strict=True)}
    if len(places) > 1:
        names = " and ".join(agent.label for agent in agents)
        raise UserError(f"{names} work on different repositories, so there is nothing to compare.")
    known = []
    for agent, stand_in in zip(agents, stand_ins, strict=True):
        if stand_in and fresh:
            cast(Away, on(agent.machine)).exchange(agent, stand_in).sync()
        known.append(stand_in.directory.read() if stand_in else agent)
    return on(places.pop()), known

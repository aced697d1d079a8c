import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import zip_longest

import click
from msgspec.structs import asdict

from agentdeck.api.agent import Agent
from agentdeck.api.errors import NotRunning, UserError
from agentdeck.api.protocol.events import AgentChanged, AgentsListed
from agentdeck.cli.arguments import all_agents
from agentdeck.cli.output import print_json
from agentdeck.client import connect
from agentdeck.link.connection import Connection

_Event = tuple[str, dict[str, object]]  # its type, and that type's own fields

_RECORD_FIELDS = ("branch", "worktree", "agent", "sandbox")
_STATE_FIELDS = ("state", "guessed", "exit_code", "message")
_REQUEST_FIELDS = ("id", "kind", "target", "chain", "command", "warning")


@click.command()
@click.option("--follow", is_flag=True, help="Go on, printing each change as it happens.")
def events(follow: bool) -> None:
    """Print the state of all agents as JSON lines, one for each event.

    \b
    Example:
      agentdeck events --follow | jq -r 'select(.type == "request") | .target'
    """
    known: dict[str, Agent] = {}
    for agents in _followed() if follow else [{agent.key: agent for agent in all_agents()}]:
        for key in dict.fromkeys((*known, *agents)):
            before, now = known.get(key), agents.get(key)
            if before and (not now or now.record.created != before.record.created):
                _print(before, ("removed", {}))
                before = None
            for event in _changes(before, now) if now else ():
                _print(agents[key], event)
        known = agents
        sys.stdout.flush()


def _followed() -> Iterator[dict[str, Agent]]:
    """All agents, by key, after each change."""
    agents: dict[str, Agent] = {}
    with suppress(NotRunning), Connection(connect().subscribe()) as subscription:
        while True:
            match subscription.receive():
                case AgentsListed(listed, problems):
                    unreadable = {problem.key for problem in problems}  # which is not the same as removed
                    agents = {key: agent for key, agent in agents.items() if key in unreadable}
                    agents |= {agent.key: agent for agent in listed}
                case AgentChanged(agent):
                    agents = agents | {agent.key: agent}
                case _:
                    continue
            yield agents
    raise UserError("The connection to the machine was lost.")


def _changes(before: Agent | None, now: Agent) -> Iterator[_Event]:
    old, new = before and before.status, now.status
    if not before:
        yield "added", _fields(now.record, _RECORD_FIELDS)
    earlier = {request.id: request for request in old.asks} if old else {}
    pending = {request.id: request for request in new.asks}
    for id_ in earlier:
        if id_ not in pending:
            yield "request-ended", {"id": id_}
    for id_, request in pending.items():
        if id_ not in earlier:
            yield "request", _fields(request, _REQUEST_FIELDS)
    if not old or _fields(old, _STATE_FIELDS) != _fields(new, _STATE_FIELDS):
        yield "state", _fields(new, _STATE_FIELDS)
    for notice, code in zip_longest(new.notices, new.notice_codes):
        if not old or notice not in old.notices:
            yield "notice", {"code": code, "text": notice}
    if new.work and (not old or old.work != new.work):
        yield "work", asdict(new.work)


def _fields(value: object, names: tuple[str, ...]) -> dict[str, object]:
    return {name: getattr(value, name) for name in names}


def _print(agent: Agent, event: _Event) -> None:
    kind, fields = event
    about = {"name": agent.record.name, "repo": agent.record.repo, "machine": agent.machine}
    print_json({"time": time.time(), "type": kind, **about, **fields})

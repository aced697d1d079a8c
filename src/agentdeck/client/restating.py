"""Names another machine's agents by what this machine has recorded of them.

A repository's path that comes from there must never pass for one here. So it is either the checkout that the
user started the agent from, or else it is marked with its machine, as in `big:/home/me/shop`.
"""

from contextlib import suppress

from msgspec.structs import replace

from agentdeck.api.agent import Agent, AgentRecord
from agentdeck.api.errors import UserError
from agentdeck.store.pull_request import read_followed
from agentdeck.store.stand_ins import stand_in_for


def record_here(machine: str, record: AgentRecord) -> AgentRecord:
    record = replace(record, repo=f"{machine}:{record.repo}", repo_there=record.repo)
    if not (stand_in := stand_in_for(machine, record)):
        return record
    own = stand_in.record
    fields = {name: getattr(own, name) for name in ("name", "repo", "branch", "subdirectory", "prompt")}
    return replace(record, **fields, others=())


def record_there(record: AgentRecord) -> AgentRecord:
    return replace(record, repo=record.repo_there or "/", repo_there=None)


def agent_here(machine: str, agent: Agent) -> Agent:
    """Its pull request is followed from here. So is its work, once that state has been imported."""
    if not (stand_in := stand_in_for(machine, agent.record)):
        return agent
    status = agent.status
    with suppress(UserError, OSError):
        ours, theirs = stand_in.directory.read_status().work, status.work
        if ours and theirs and (ours.head, ours.tree) == (theirs.head, theirs.tree):
            status = replace(status, work=replace(ours, clashes=theirs.clashes))
    return replace(agent, status=status, pull_request=read_followed(stand_in.directory.path).request)

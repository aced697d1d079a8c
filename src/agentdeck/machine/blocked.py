"""What the user can do about requests that ended with no answer."""

import shlex
from contextlib import suppress

from msgspec.structs import replace

from agentdeck.api.agent import Agent
from agentdeck.api.errors import NotRunning, UserError
from agentdeck.api.protocol.control import Allow, BlockedSeen
from agentdeck.api.requests import Blocked
from agentdeck.machine.control import call
from agentdeck.machine.review.notes import queue_message
from agentdeck.store.agent_dir import AgentDir, announce_change
from agentdeck.system.nofollow import closing_fd


def unblock(agent: Agent) -> None:
    """Only for the marks that `agent` has, since those are what the user was shown."""
    marks = agent.status.blocked
    if not marks:
        raise UserError(f"{agent.record.name} is not blocked on anything.")
    if AgentDir.for_key(agent.key).read_status().state.ended:
        from agentdeck.machine.resume import resume_agent

        resume_agent(agent)
    for mark in marks:
        if mark.plain:
            call(agent, Allow(mark.kind, mark.target))
    if agent.record.branch is not None:
        queue_message(agent, _retry_message(marks), own_words=True)
    dismiss_blocked(agent)


def dismiss_blocked(agent: Agent) -> None:
    directory = AgentDir.for_key(agent.key)
    status = directory.read_status()
    seen = {(mark.kind, mark.target) for mark in agent.status.blocked}  # their times may be another machine's
    until = max((mark.time for mark in status.blocked if (mark.kind, mark.target) in seen), default=0)
    try:
        call(agent, BlockedSeen(until))
    except NotRunning:
        status = directory.read_status()
        with suppress(BlockingIOError), closing_fd(directory.take_lock(wait=False)):
            directory.write_status(
                replace(status, blocked=tuple(mark for mark in status.blocked if mark.time > until))
            )
        announce_change()


def _retry_message(marks: tuple[Blocked, ...]) -> str:
    """The agent chose the targets, so they are quoted: the message may go to a shell."""
    wanted = ", ".join(f"{mark.kind} {shlex.quote(mark.target)}" for mark in marks)
    outlook = "It is allowed now" if all(mark.plain for mark in marks) else "I am back to answer"
    return f"Your sandbox held this while I was away: {wanted}. {outlook}, so please try again."

"""What a runner takes over from the agent's last run."""

import asyncio
import os
from collections.abc import Iterable

from agentdeck.api.agent import AgentRecord, Status
from agentdeck.api.errors import UserError
from agentdeck.api.requests import AccessKind, Scope
from agentdeck.config.profile import Profile
from agentdeck.profiles.command import Opening
from agentdeck.profiles.conversations import latest_conversation
from agentdeck.security.policy.rules import Policy
from agentdeck.security.sandbox.backend import Sandbox


def reopening(profile: Profile, record: AgentRecord, sandbox: Sandbox, last: Status) -> tuple[Opening, str]:
    """How to start again, and what to tell the user. The task is repeated only if it surely never arrived."""
    if not profile.conversation.resume_args:
        return Opening(), ""
    found = latest_conversation(profile, record, sandbox.spec.private_home if sandbox.confined else None)
    if conversation := found.id if found else None if profile.conversation.files else last.conversation:
        return Opening(conversation=conversation), ""
    task = ", with its task" if record.prompt else ""
    return Opening(record.prompt), f"{record.name} had no conversation yet, so it starts afresh{task}."


async def restore_paths(sandbox: Sandbox, policy: Policy, revoked: Iterable[str]) -> list[str]:
    """Makes the file system fit the user's earlier answers. Returns a sentence on each that it cannot."""
    problems = []
    for path in revoked:
        await asyncio.to_thread(sandbox.withdraw, path, policy.grants)
    for grant in sorted(policy.grants, key=lambda grant: grant.target):
        is_users = grant.allowed and grant.scope is Scope.AGENT and grant.kind is not AccessKind.NETWORK
        if not is_users or policy.prohibition(grant.kind, grant.target):
            continue
        if os.path.realpath(grant.target) != grant.target:  # the agent may have put it there
            problems.append(f"{grant.target} was granted, but is a symlink now, so it is not shown.")
            continue
        try:
            await asyncio.to_thread(sandbox.expose, grant.kind, grant.target)
        except (UserError, OSError) as error:
            problems.append(f"The grant of {grant.target} could not be restored: {error}")
    return problems

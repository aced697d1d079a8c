"""What a runner takes over from the agent's last run."""

from agentdeck.api.agent import AgentRecord, Status
from agentdeck.config.profile import Profile
from agentdeck.profiles.command import InitialInput
from agentdeck.profiles.conversations import latest_conversation
from agentdeck.security.sandbox.backend import Sandbox


def resume_input(
    profile: Profile, record: AgentRecord, sandbox: Sandbox, last: Status
) -> tuple[InitialInput, str]:
    """How to start again, and what to tell the user. The task is repeated only if it surely never arrived."""
    if not profile.conversation.resume_args:
        return InitialInput(), ""
    found = latest_conversation(profile, record, sandbox.spec.private_home if sandbox.confined else None)
    if conversation := found.id if found else None if profile.conversation.files else last.conversation:
        return InitialInput(conversation=conversation), ""
    task = ", with its task" if record.prompt else ""
    return InitialInput(record.prompt), f"{record.name} had no conversation yet, so it starts afresh{task}."

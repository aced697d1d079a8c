"""What an agent would be given of the user's set-up, worked out without starting one."""

from agentdeck.api.agent import AgentRecord, Backend
from agentdeck.config.load import load_config
from agentdeck.profiles.catalog import find_profile
from agentdeck.profiles.survey import Survey
from agentdeck.runner.agent_setup import state_for
from agentdeck.security.sandbox.known_paths import boundaries_for
from agentdeck.store.agent_dir import AgentDir


def _record(agent, repo, worktree=None, model=None):
    fixed = {"name": "a", "branch": "b", "command": (agent,), "sandbox": Backend.BWRAP, "created": 0}
    return AgentRecord(repo=str(repo), worktree=str(worktree or repo), agent=agent, model=model, **fixed)


def state_of(agent, repo, worktree=None, model=None):
    directory = AgentDir.for_key(agent)
    directory.path.mkdir(parents=True, exist_ok=True)
    record = _record(agent, repo, worktree, model)
    return state_for(directory, record, load_config(repo), find_profile(agent, repo), boundaries_for())


def asked_for(agent, repo):
    """What is not given, by target."""
    survey = Survey(find_profile(agent, repo), _record(agent, repo), load_config(repo), boundaries_for())
    return {need.target: need for need in survey.needs if not need.given}

"""Which agents and sandboxes this machine has for a new task."""

import os.path
import shutil
from pathlib import Path

from agentdeck.api.agent import AgentRecord
from agentdeck.api.tasks import Offer, OfferedAgent, Version
from agentdeck.config.load import load_config
from agentdeck.config.profile import Profile
from agentdeck.machine.lookup import project_of
from agentdeck.profiles import catalog


def offer(directory: Path) -> Offer:
    repo = project_of(directory)
    profiles, config = catalog.load_profiles(repo), load_config(repo)
    programs = {name: "".join(profile.command[:1]) for name, profile in profiles.items()}
    programs["podman"] = "podman"
    missing = frozenset(name for name, program in programs.items() if not shutil.which(program))
    agent = config.default_agent
    if agent in missing:  # never a shell, which would run the task as a command
        usable = (name for name, profile in profiles.items() if profile.prompt_args and name not in missing)
        agent = next(usable, agent)
    defaults = {
        "agent": agent,
        "sandbox": config.sandbox.backend.value,
        "image": config.sandbox.podman.image or "",
    }
    agents = {name: _offered(each) for name, each in profiles.items()}
    return Offer(str(repo), agents, missing, defaults, os.path.expanduser("~"))


def agent_version(name: str, directory: Path) -> Version:
    return _version_of(catalog.find_profile(name, project_of(directory)))


def warn_of_version(record: AgentRecord) -> str | None:
    profile = catalog.find_profile(record.agent, Path(record.repo))
    runs_the_installed_one = record.command == profile.command and not record.container
    return _version_of(profile).warning if profile.unsafe and runs_the_installed_one else None


def _offered(profile: Profile) -> OfferedAgent:
    return OfferedAgent(
        title=profile.title,
        has_version=bool(profile.version_args),
        takes_model=bool(profile.model_args),
        efforts=tuple(profile.efforts),
        permission_modes=tuple(profile.permission_modes),
    )


def _version_of(profile: Profile) -> Version:
    number = catalog.installed_version(profile)
    return Version(number, catalog.version_warning(profile, number))

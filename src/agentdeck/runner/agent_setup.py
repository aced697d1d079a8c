"""Turns what an agent's own set-up needs into parts of its sandbox's specification."""

import os
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from agentdeck.api.agent import AgentRecord
from agentdeck.api.card import EntryKind
from agentdeck.api.errors import UserError
from agentdeck.api.requests import AccessKind
from agentdeck.config.card_answers import accepted
from agentdeck.config.profile import Profile
from agentdeck.config.schema import Config
from agentdeck.profiles.memory import Memory
from agentdeck.profiles.needs import NeedKind
from agentdeck.profiles.project_tokens import users_originals
from agentdeck.profiles.providers import choice_in_environment
from agentdeck.profiles.state import AgentState, copy_of_settings, mcp_hosts
from agentdeck.profiles.survey import Survey
from agentdeck.security.credentials.scrubbing import scrub
from agentdeck.security.policy.boundaries import Boundaries, within_any
from agentdeck.store.agent_dir import AgentDir
from agentdeck.system import paths
from agentdeck.system.documents import read_optional, write_document

FORMAT = 1


class _Choice(Struct):
    variables: list[str] = []


def state_for(
    directory: AgentDir, record: AgentRecord, config: Config, profile: Profile, boundaries: Boundaries
) -> AgentState:
    """Raises UserError if the agent could not use the provider that the user has chosen."""
    survey = Survey(profile, record, config, boundaries, _granted_for_writing(directory))
    _keep_to_provider(directory, record, survey)
    state = copy_of_settings(survey.sources, Path(record.inside), record.others)
    state.hosts, state.passed = survey.given(NeedKind.HOST), survey.given(NeedKind.VARIABLE)
    state.accepted_hosts = list(accepted(Path(record.repo), EntryKind.HOST))
    closed = (*config.sandbox.files.hide, *config.sandbox.files.deny)
    state.project_files = list(users_originals(profile, record, lambda path: within_any(path, closed)))
    state.mcp_hosts = mcp_hosts(survey.sources)
    state.listable = survey.given(NeedKind.LISTING)
    state.upstream, state.notices = survey.upstream, list(survey.notices())
    for need in survey.needs:
        if need.given and need.hosts:
            state.key_hosts[need.target] = (*state.key_hosts.get(need.target, ()), *need.hosts)
    for path in map(Path, survey.given(NeedKind.PATH)):
        _add_path(state, profile, survey, path)
    _add_memory(state, Memory(profile, directory, Path(record.repo)), survey)
    for place, source in survey.rest_of_state():
        _gate(state, directory, place, source)
    return state


def _granted_for_writing(directory: AgentDir) -> list[str]:
    grants = directory.read_status().grants if directory.status.exists() else ()
    return [grant.target for grant in grants if grant.allowed and grant.kind is AccessKind.WRITE]


def _keep_to_provider(directory: AgentDir, record: AgentRecord, survey: Survey) -> None:
    """A resumed agent gets the environment of `resume`, which may lack what chose its provider."""
    for need in survey.needs:
        if need.kind is NeedKind.REFUSAL:
            raise UserError(need.reason)
    file, now = directory.path / "provider.json", choice_in_environment(survey.sources)
    before = read_optional(
        file, _Choice, version=FORMAT, holds="which provider the agent began with"
    ).variables
    if lost := [name for name in before if name not in survey.sources.environment(trusted_only=True)]:
        raise UserError(
            f"{record.name} began with {', '.join(lost)} set, and would now turn to another provider."
            " Set that again, or set it to nothing if you mean to change."
        )
    if now != before:
        write_document(file, _Choice(now), version=FORMAT)


def _add_path(state: AgentState, profile: Profile, survey: Survey, path: Path) -> None:
    """Within the agent's state it is a copy, with the mode of the original. Elsewhere it is read-only."""
    for name in profile.state:
        if path.is_relative_to(source := survey.sources.path_of(name)):
            place = paths.home() / name / path.relative_to(source)
            if place not in state.files and not any(map(place.is_relative_to, state.directories)):
                state.directories[place] = path.resolve()
            elif place not in state.files and path.is_symlink():
                state.needs.append(path.resolve())
            if place == path:
                return
            break
    state.needs.append(path)


def _add_memory(state: AgentState, memory: Memory, survey: Survey) -> None:
    files = {}
    for name, source in memory.users_files().items():
        if not survey.sources.is_redirected(source):
            with suppress(OSError):
                files[name] = scrub(name, source.read_bytes()).data
    state.files.update({paths.home() / name: content for name, content in files.items()})
    memory.note_start(files)


def _gate(state: AgentState, directory: AgentDir, place: Path, source: Path) -> None:
    """The gate would cover the copies below a directory, so there each entry is taken by itself."""
    copies = (*state.directories, *state.files)
    if place in copies:
        return
    if any(copy.is_relative_to(place) for copy in copies):
        with suppress(OSError):
            for entry in source.iterdir():
                if (entry.is_file() or entry.is_dir()) and entry.name != "__pycache__":
                    _gate(state, directory, place / entry.name, entry)
    elif not _has_its_own(directory, place):
        state.gated[place] = source


def _has_its_own(directory: AgentDir, place: Path) -> bool:
    """In an earlier run it may have made something of that name. A mount point is empty."""
    private = directory.sandbox / "home" / place.relative_to(paths.home())
    with suppress(OSError):
        return bool(os.listdir(private) if private.is_dir() else private.lstat().st_size)
    return False

"""The card's entries for the agent's own set-up: what its settings name, but cannot be given unasked."""

import os
from collections.abc import Iterator

from msgspec.structs import replace

from agentdeck.api.card import Change, Entry, EntryKind, host_entry, note_entry, path_entry
from agentdeck.git.command import Git, fields
from agentdeck.machine.card.project import Project
from agentdeck.profiles.needs import Need, NeedKind
from agentdeck.profiles.survey import Survey
from agentdeck.security.policy.boundaries import within
from agentdeck.security.sandbox.known_paths import boundaries_for


def agent_setup(project: Project) -> Iterator[Entry]:
    if not (project.confined and project.record.agent):
        return
    config = project.config
    survey = Survey(project.profile, project.record, config, boundaries_for(config.sandbox.files.hide))
    for need in survey.needs:
        if not need.given and not _arrives_with_worktree(project, need):
            # A stranger's repository can name anything, so Enter alone must not allow it.
            yield replace(_entry_for(need), suggested=need.trusted)


def _entry_for(need: Need) -> Entry:
    match need.kind:
        case NeedKind.PATH:
            return path_entry(os.path.realpath(need.target), need.reason, secret=need.secret)
        case NeedKind.HOST:
            return host_entry(need.target, need.reason)
        case NeedKind.PROXY:
            return Entry(kind=EntryKind.HOST, target=need.target, reason=need.reason)
        case NeedKind.VARIABLE:
            change = Change(("sandbox", "env", "pass"), (need.target,))
            return Entry(
                kind=EntryKind.TOKEN,
                target=need.target,
                reason=need.reason,
                changes=(change,),
                secret=need.secret,
            )
        case NeedKind.NOTE | NeedKind.REFUSAL:
            return note_entry(need.target, need.reason)


def _arrives_with_worktree(project: Project, need: Need) -> bool:
    checkout = project.repository.checkout
    if need.kind is not NeedKind.PATH or not checkout or not within(need.target, str(checkout)):
        return False
    name = os.path.relpath(need.target, checkout)
    git = Git(project.repository.git_dir, checkout)
    return bool(fields(git("ls-files", "-z", "--", f":(literal){name}")))

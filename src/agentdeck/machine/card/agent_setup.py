"""The card's entries for the agent's own set-up: what its settings name, but cannot be given unasked."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from agentdeck.api.card import Change, Effect, Entry, EntryKind, host_entry, note_entry, path_entry
from agentdeck.api.work import name_list
from agentdeck.git.worktree.dependencies import is_dependency
from agentdeck.git.worktree.ignored_files import UsersCheckout, users_checkout
from agentdeck.git.worktree.local_files import MAX_BYTES, local_files
from agentdeck.machine.card.project import Project
from agentdeck.profiles.needs import Need, NeedKind
from agentdeck.profiles.project_tokens import local_copy
from agentdeck.security.policy.boundaries import within
from agentdeck.system.nofollow import read_regular


def agent_setup(project: Project) -> Iterator[Entry]:
    if not (project.confined and project.record.agent):
        return
    checkout = users_checkout(project.repository)
    local = local_files(checkout, project.profile.local) if checkout else []
    if checkout:
        yield from _for_local_files(project, checkout.files, local)
    for need in project.survey.needs:
        if not need.given and not (checkout and _arrives_with_worktree(need, checkout, local)):
            # A stranger's repository can name anything, so Enter alone must not allow it.
            yield replace(_entry_for(need), suggested=need.trusted)


def _entry_for(need: Need) -> Entry:
    match need.kind:
        case NeedKind.PATH | NeedKind.LISTING:
            return path_entry(os.path.realpath(need.target), need.reason, secret=need.secret)
        case NeedKind.HOST:
            return host_entry(need.target, need.reason)
        case NeedKind.PROXY:
            return Entry(kind=EntryKind.PROXY, target=need.target, reason=need.reason)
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


def _for_local_files(project: Project, source: Path, names: Sequence[str]) -> Iterator[Entry]:
    for name in names:
        path = source / name
        if os.path.islink(path):
            if os.path.exists(path) and not within(real := os.path.realpath(path), str(source)):
                yield replace(path_entry(real, f"{name} is a link to it"), suggested=False)
        elif name not in project.config.worktree.copy:
            with suppress(OSError):
                yield from _for_secrets(project, name, path)
    if names:
        yield note_entry("local files", f"copied, and changes to them do not land: {name_list(names, 3)}")


def _for_secrets(project: Project, name: str, path: Path) -> Iterator[Entry]:
    """Where placeholders stand for all of them, it is a mere offer: a host may have been guessed wrong."""
    content = read_regular(path, MAX_BYTES)
    copy = local_copy(project.profile, project.record, name, content)
    if copy.data != content:
        otherwise = "are otherwise left out" if copy.withheld else "otherwise work only for their own hosts"
        yield Entry(
            kind=EntryKind.COPY,
            target=str(path),
            reason=f"with the secrets in it, which {otherwise}",
            changes=(Change(("worktree", "copy"), (name,)),),
            effect=Effect.NEXT_TASK,
            secret=True,
            needed=bool(copy.withheld),
        )


def _arrives_with_worktree(need: Need, users: UsersCheckout, local: Sequence[str]) -> bool:
    source = users.files
    if need.kind is not NeedKind.PATH or not within(os.path.realpath(need.target), str(source)):
        return False
    name = os.path.relpath(os.path.realpath(need.target), source)
    if name in local or any(is_dependency(source / part) for part in (Path(name), *Path(name).parents[:-1])):
        return True
    return bool(users.git("ls-files", "-z", "--", f":(literal){name}"))

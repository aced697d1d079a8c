"""Gives a task worktrees of further repositories, at its start or later.

An added one counts once the agent's record names it. What a killed attempt made before that has never been
shown to the agent, so the next attempt or `rm` discards it.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from agentdeck.api.agent import Agent, AgentRecord
from agentdeck.api.errors import NotRunning, UserError
from agentdeck.api.protocol.control import CardAnswered, RepositoryAdded
from agentdeck.api.review import about
from agentdeck.api.tasks import NewAgent
from agentdeck.api.text import printable
from agentdeck.git.command import explained
from agentdeck.git.locks import exclusive
from agentdeck.git.repository import discover
from agentdeck.git.review.joint import in_repository
from agentdeck.git.worktree.workspace import Workspace
from agentdeck.machine.branches import find_start
from agentdeck.machine.card.build import extend_card
from agentdeck.machine.control import call
from agentdeck.machine.incomplete import require_whole
from agentdeck.machine.preflight import project_warnings
from agentdeck.machine.ready import make_ready
from agentdeck.machine.trash.places import workspace_of
from agentdeck.profiles.catalog import find_profile
from agentdeck.runner.place import other_repo_at
from agentdeck.store.agent_dir import AgentDir, announce_change
from agentdeck.system.trees import remove_tree


def create_others(
    directory: AgentDir,
    record: AgentRecord,
    first: Workspace,
    progress: Callable[[str], None],
    *,
    continues: bool,
) -> None:
    for number in range(1, len(record.parts)):
        if _create(directory, record, number, progress, continues).setup_due.exists():
            first.setup_due.touch()  # which tells that the agent has yet to run


def _create(
    directory: AgentDir, record: AgentRecord, number: int, progress: Callable[[str], None], continues: bool
) -> Workspace:
    """Its branch has the name of the first one's. Unless the task `continues` a branch, it has to be new."""
    part = record.parts[number]
    prefix = os.path.relpath(part.inside, record.inside) + "/"

    def tell(sentence: str) -> None:
        progress(about(prefix, sentence))

    with in_repository(prefix):
        repository = discover(Path(part.inside))
        name = str(record.branch)
        request = NewAgent(name=record.name, directory=repository.root, branch=name if continues else None)
        start = find_start(request, repository, name, tell)
        workspace = Workspace.create(
            repository,
            record.name,
            worktree=Path(part.worktree),
            state=directory.git_of(number),
            base=start.base,
            private=True,
            branch=start.branch,
            progress=tell,
            position=number,
            prefix=prefix,
        )
        make_ready(repository, part, workspace, tell)
    return workspace


def discard_other(directory: AgentDir, number: int) -> None:
    """For one that the agent has never seen."""
    if workspace := workspace_of(directory, number):
        workspace.discard()
        with suppress(OSError):
            workspace.worktree.parent.rmdir()
    remove_tree(directory.git_of(number))


def discard_half_added(directory: AgentDir, record: AgentRecord) -> None:
    """The caller holds `exclusive(directory.path)`."""
    if _mark_of(directory).exists():
        discard_other(directory, len(record.parts))
        _mark_of(directory).unlink()


def add_repository(agent: Agent, place: Path, progress: Callable[[str], None]) -> AgentRecord:
    """A running agent sees the worktree at once. Returns its record for that repository."""
    directory, name = AgentDir.for_key(agent.key), agent.record.name
    if agent.record.branch is None:
        raise UserError(
            f"{name} belongs to `agentdeck run`, which has no worktrees. Allow the write instead."
        )
    require_whole(agent)
    with explained("add the repository"), exclusive(directory.path):
        record = directory.read_record()
        discard_half_added(directory, record)
        repository, other = other_repo_at(place, record, find_profile(record.agent, Path(record.repo)))
        for warning in project_warnings(repository.root):
            progress(warning)
        wider = replace(record, others=(*record.others, other))
        _mark_of(directory).touch()
        try:
            continues = Workspace.open(directory.git).checkouts[0].record.continued
            _create(directory, wider, len(wider.others), progress, continues)
            directory.write_record(wider)
            extend_card(wider, directory)
        finally:
            discard_half_added(directory, directory.read_record())
    announce_change()
    try:
        with suppress(NotRunning):
            call(agent, RepositoryAdded())
            call(agent, CardAnswered())  # so that it reads its card anew
    except UserError as error:
        raise UserError(
            f"{name} has a worktree of {printable(other.checkout)} now, but does not see it yet: {error}"
            f" Run `agentdeck stop {name}`, then `agentdeck resume {name}`."
        ) from None
    return wider.parts[-1]


def _mark_of(directory: AgentDir) -> Path:
    return directory.path / "adding"

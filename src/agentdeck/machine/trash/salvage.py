"""Makes a new record for an agent whose own is damaged, from what else is known of it."""

import re
from contextlib import suppress
from pathlib import Path

from agentdeck.api.agent import AgentRecord, Backend, OtherRepo
from agentdeck.api.errors import UserError
from agentdeck.git.layout import BRANCH_PREFIX
from agentdeck.git.worktree.workspace import Workspace
from agentdeck.machine.lookup import project_of
from agentdeck.machine.trash.places import repository_numbers
from agentdeck.profiles.catalog import user_shell
from agentdeck.store.agent_dir import AgentDir
from agentdeck.system import paths
from agentdeck.system.documents import NewerDocument, UnreadableDocument


def salvage(directory: AgentDir) -> None:
    """What it ran is not known, so it becomes a shell. A record of a later release is left alone."""
    try:
        directory.read_record()
    except NewerDocument:
        raise
    except (FileNotFoundError, UnreadableDocument):
        record = _reconstruct(directory)
        with suppress(FileNotFoundError):
            directory.record.rename(directory.record.with_suffix(".damaged"))
        directory.write_record(record)


def _reconstruct(directory: AgentDir) -> AgentRecord:
    repo_key, name, *stamp = directory.key.split(".")  # in the trash, the key ends in the time of creation
    place = worktree = paths.data_dir() / "worktrees" / repo_key / name
    sandbox, branch = Backend.BWRAP, BRANCH_PREFIX + name
    with suppress(OSError, UserError):
        workspace = Workspace.open(directory.git)
        worktree, place = workspace.worktree, workspace.checkouts[0].common_dir
        sandbox = Backend.BWRAP if workspace.private else Backend.NONE
        branch = workspace.branch
    others = []
    with suppress(OSError, UserError):
        for number in repository_numbers(directory)[1:]:
            other = Workspace.open(directory.git_of(number))
            repo = _repository_at(other.checkouts[0].common_dir)
            others.append(OtherRepo(str(repo), str(repo), str(other.worktree)))
    is_passing = re.fullmatch(r"(run|probe)-\d+", name) and not directory.git.exists()
    return AgentRecord(
        name=name,
        repo=str(_repository_at(place)),
        branch=None if is_passing else branch,
        worktree=str(worktree),
        agent=None,
        command=(user_shell(),),
        sandbox=sandbox,
        others=tuple(others),
        created=(int(stamp[0], 16) + 0.5) / 1000 if stamp else directory.path.stat().st_mtime,
    )


def _repository_at(place: Path) -> Path:
    return project_of(place.parent if place.name == ".git" else place)

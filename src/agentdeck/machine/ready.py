"""Makes a new worktree ready for its agent."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from agentdeck.api.agent import AgentRecord
from agentdeck.api.text import printable
from agentdeck.config.load import load_config
from agentdeck.config.schema import Config
from agentdeck.git.command import explained
from agentdeck.git.repository import Repository
from agentdeck.git.worktree.dependencies import copy_dependencies
from agentdeck.git.worktree.ignored_files import UsersCheckout, copy_ignored, users_checkout
from agentdeck.git.worktree.local_files import copy_local_files, local_files
from agentdeck.git.worktree.workspace import Workspace
from agentdeck.profiles.catalog import find_profile
from agentdeck.profiles.project_tokens import local_copy
from agentdeck.security.policy.boundaries import within_any

_NAMED = 10


def make_ready(
    repository: Repository, record: AgentRecord, workspace: Workspace, progress: Callable[[str], None]
) -> None:
    config = load_config(repository.root)
    if users := users_checkout(repository):
        with explained("copy the ignored files"):
            problems = list(_copy_from(users, record, workspace, config))
        for problem in problems[:_NAMED]:
            progress(problem)
        if len(problems) > _NAMED:
            progress(f"{len(problems) - _NAMED:,} more were not copied whole either.")
    if not (workspace.worktree / record.subdirectory).is_dir():
        progress(f"{printable(record.subdirectory)} is not in the commit, so the agent starts above it.")
    if config.worktree.setup:
        workspace.setup_due.touch()
        progress("The agent starts once the set-up command has succeeded. Its output is in the agent's pane.")


def _copy_from(
    users: UsersCheckout, record: AgentRecord, workspace: Workspace, config: Config
) -> Iterator[str]:
    """Yields a sentence on each thing that the worktree is not given."""
    profile, settings = find_profile(record.agent, Path(record.repo)), config.worktree
    withheld = (*config.sandbox.files.hide, *config.sandbox.files.deny)
    is_withheld = partial(within_any, directories=withheld)
    checkouts = workspace.checkouts
    yield from copy_dependencies(
        checkouts, users, settings.reuse, withheld=withheld, same_path=record.at_checkout
    )
    yield from copy_ignored(users, workspace.worktree, settings.copy, is_withheld)
    names = local_files(users, profile.local)  # last, so that a file which the user has listed arrives whole
    yield from copy_local_files(
        checkouts[0], users.files, names, is_withheld, partial(local_copy, profile, record)
    )

"""Makes a new worktree ready for its agent."""

from collections.abc import Callable
from functools import partial

from agentdeck.api.agent import AgentRecord
from agentdeck.api.text import printable
from agentdeck.config.load import load_config
from agentdeck.git.command import explained
from agentdeck.git.repository import Repository
from agentdeck.git.worktree.dependencies import copy_dependencies
from agentdeck.git.worktree.ignored_files import copy_ignored, users_checkout
from agentdeck.git.worktree.local_files import copy_local_files, local_files
from agentdeck.git.worktree.workspace import Workspace
from agentdeck.profiles.catalog import find_profile
from agentdeck.profiles.project_tokens import local_copy
from agentdeck.security.policy.boundaries import within_any


def make_ready(
    repository: Repository, record: AgentRecord, workspace: Workspace, progress: Callable[[str], None]
) -> None:
    config = load_config(repository.root)
    profile = find_profile(record.agent, repository.root)
    withheld = (*config.sandbox.files.hide, *config.sandbox.files.deny)
    with explained("copy the ignored files"):
        problems: list[str] = []
        if checkout := users_checkout(repository):
            problems += copy_dependencies(
                workspace.checkouts,
                *checkout,
                config.worktree.reuse,
                withheld=withheld,
                same_path=record.at_checkout,
            )
        problems += copy_ignored(
            repository,
            workspace.worktree,
            config.worktree.copy,
            lambda path: within_any(path, withheld),
        )
        if checkout:  # last, so that a file which the user has listed arrives whole
            names = local_files(*checkout, profile.local)
            problems += copy_local_files(
                workspace.checkouts[0],
                checkout[0],
                names,
                lambda path: within_any(path, withheld),
                partial(local_copy, profile, record),
            )
    for problem in problems[:10]:
        progress(problem)
    if not (workspace.worktree / record.subdirectory).is_dir():
        progress(f"{printable(record.subdirectory)} is not in the commit, so the agent starts above it.")
    if config.worktree.setup:
        workspace.setup_due.touch()
        progress("The agent starts once the set-up command has succeeded. Its output is in the agent's pane.")

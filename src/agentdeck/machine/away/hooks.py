"""Lets the user's hooks find their tools, though a stand-in has no files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from agentdeck.config.load import load_config
from agentdeck.git.command import explained
from agentdeck.git.hooks.discovery import UsersHooks
from agentdeck.git.locks import exclusive
from agentdeck.git.repository import discover
from agentdeck.git.settings import read_settings
from agentdeck.git.worktree.dependencies import copy_dependencies
from agentdeck.git.worktree.ignored_files import users_checkout
from agentdeck.git.worktree.workspace import Workspace
from agentdeck.store.stand_ins import StandIn
from agentdeck.system.trees import remove_tree

_OF_A_LANDING = ("pre-commit", "pre-merge-commit", "prepare-commit-msg", "commit-msg", "pre-push")


@contextmanager
def with_dependencies(stand_in: StandIn) -> Iterator[None]:
    """For that long, its worktree has copies of those in the user's checkout, such as `node_modules`."""
    record, top = stand_in.record, Workspace.open(stand_in.directory.git).checkouts[0]
    with explained("read your hooks"):
        hooks = UsersHooks(top, read_settings(top.repository_git), Path(record.repo))
    if not (record.checkout and Path(record.checkout).is_dir() and any(map(hooks.exist_for, _OF_A_LANDING))):
        yield
        return
    config, source = load_config(Path(record.repo)), users_checkout(discover(Path(record.checkout)))
    withheld = (*config.sandbox.files.hide, *config.sandbox.files.deny)
    with exclusive(top.files):
        _empty(top.files)  # of what a killed landing left
        try:
            if source:
                with explained("copy the dependencies for your hooks"):
                    reuse, same_path = config.worktree.reuse, record.at_checkout
                    list(copy_dependencies([top], source, reuse, withheld=withheld, same_path=same_path))
            yield
        finally:
            _empty(top.files)


def _empty(worktree: Path) -> None:
    for entry in worktree.iterdir():
        if entry.is_dir() and not entry.is_symlink():
            remove_tree(entry)
        elif entry.name != ".git":
            entry.unlink()

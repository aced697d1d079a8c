"""The agent's branch in the user's repository: making it, taking over an existing one, and giving it up.

A branch that existed before the agent is borrowed. Nothing here deletes or renames a borrowed branch.
"""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from agentdeck.api.errors import UserError
from agentdeck.api.text import printable, shorten
from agentdeck.git.command import Git, GitError
from agentdeck.git.layout import AGENTS_BRANCHES, Checkout
from agentdeck.git.repository import worktree_names
from agentdeck.git.settings import Settings

if TYPE_CHECKING:
    from agentdeck.api.pull_requests import PullRequest
    from agentdeck.git.hosting.forge import Project

_NOTE = "agentdeck-branch"  # among a worktree's git files, for a branch whose name does not tell


class BranchStart(NamedTuple):
    name: str
    commit: str | None = None  # of a branch that is continued; None starts a new one at the base
    found_at: str | None = None  # its tip, if the user has it already
    tracking: Mapping[str, str] = {}  # its `branch.NAME.*` settings, if it is made from a remote's


class Start(NamedTuple):
    branch: BranchStart
    base: str | None = None  # what it is compared with, unless the user has said
    pull_request: "tuple[Project, PullRequest] | None" = None


def check_name(git: Git, name: str) -> None:
    with suppress(GitError, ValueError):
        name.encode()
        git("check-ref-format", f"refs/heads/{name}")
        if name not in ("HEAD", "@") and not name.startswith(("-", "refs/")):
            return
    shown = printable(shorten(name, 60))
    raise UserError(f'"{shown}" cannot be the name of a branch. `git help check-ref-format` has the rules.')


def require_usable(checkout: Checkout, tip: str | None) -> None:
    """The branch must be at `tip`, and in no worktree. With None, its name must be free."""
    git = checkout.repository_git
    refs = git.refs("refs/heads/" + checkout.branch.partition("/")[0])
    if tip and refs.get(checkout.ref) == tip:
        require_not_checked_out(git, checkout.branch, but=checkout.files)
        return
    for ref in refs:
        is_above = checkout.ref.startswith(f"{ref}/")
        if is_above or ref == checkout.ref or ref.startswith(f"{checkout.ref}/"):
            taken = printable(ref.removeprefix("refs/heads/"))
            if ref != checkout.ref:
                other = "" if is_above else "choose another name, or "
                problem = f"is in the way of {checkout.branch}: {other}"
            elif tip:
                problem = f"has moved on from {tip[:12]}, where the agent left it: "
            else:
                problem = "exists already: choose another name, or "
            raise UserError(checkout.about(f"The branch {taken} {problem}rename it with `git branch -m`."))


def require_not_checked_out(git: Git, name: str, but: Path | None = None) -> None:
    """Commits in one worktree would make the files of the other look changed."""
    ref, shown = f"refs/heads/{name}", printable(name)
    for facts in git.worktrees():
        if f"branch {ref}" not in facts or facts[0] == f"worktree {but}":
            continue
        lock = next((fact for fact in facts if fact.startswith("locked in use by agentdeck/")), None)
        if lock:
            problem, fix = f"The agent {printable(lock.split('/')[1])} works on {shown}", "Remove it"
        else:
            place = printable(facts[0].removeprefix("worktree "))
            problem, fix = f"{shown} is checked out in {place}", "Switch to another branch there"
        raise UserError(f"{problem}. {fix}, or start a new branch from it with --base {shown}.")
    if is_being_rebased(git.git_dir, ref):
        raise UserError(f"{shown} is being rebased. Finish that first.")


def is_being_rebased(common_dir: Path, ref: str) -> bool:
    return any(
        os.fsdecode(state.read_bytes()).strip() == ref
        for git_dir in (common_dir, *common_dir.glob("worktrees/*"))
        for state in git_dir.glob("rebase-*/head-name")
    )


def tracking_settings(checkout: Checkout) -> Settings:
    """The settings of a borrowed branch are the user's, and stay as they are."""
    tracking = {} if checkout.record.found_at else checkout.record.tracking
    return [(f"branch.{checkout.branch}.{key}", value) for key, value in tracking.items()]


def set_up(checkout: Checkout) -> None:
    """Once the branch and its worktree exist."""
    if not checkout.ref.startswith(AGENTS_BRANCHES):
        note = f"{checkout.ref} {'borrowed' if checkout.record.found_at else 'made'}\n"
        (checkout.admin / _NOTE).write_bytes(os.fsencode(note))
    for key, value in tracking_settings(checkout):
        checkout.repository_git("config", "--replace-all", "--", key, value)


def forget_tracking(checkout: Checkout) -> None:
    """For a branch that is deleted: a later one of that name must not inherit it."""
    if checkout.record.tracking:
        checkout.repository_git("config", "--remove-section", f"branch.{checkout.branch}", ok=(0, 128))


def _named_branches(common_dir: Path, *, borrowed: bool) -> set[str]:
    """The refs that agents work on, apart from those under `AGENTS_BRANCHES`."""
    refs = set()
    for name in worktree_names(common_dir):
        with suppress(OSError), open(f"{common_dir}/worktrees/{name}/{_NOTE}", "rb") as note:
            ref, _, origin = os.fsdecode(note.read()).strip().partition(" ")
            if borrowed or origin == "made":
                refs.add(ref)
    return refs


def made_by_agents(checkout: Checkout, refs: Iterable[str]) -> set[str]:
    named = _named_branches(checkout.common_dir, borrowed=False)
    return {ref for ref in refs if ref.startswith(AGENTS_BRANCHES) or ref in named}


def agents_branches(checkout: Checkout) -> list[str]:
    """Patterns for git's `--exclude`, which match each branch that an agent may have committed to."""
    refs = (f"{AGENTS_BRANCHES}*", checkout.ref, *_named_branches(checkout.common_dir, borrowed=True))
    return [ref.removeprefix("refs/heads/") for ref in refs]

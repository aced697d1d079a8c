"""Keeps the Python environments in an agent's worktrees fit for use outside its sandbox.

Whatever is installed in the sandbox records the path of the user's checkout, so this is done after each turn.
"""

import os
from contextlib import suppress
from pathlib import Path

from agentdeck.api.agent import AgentRecord
from agentdeck.api.errors import UserError
from agentdeck.git.review.reviewer import Reviewer
from agentdeck.git.worktree.dependencies import read_copied
from agentdeck.git.worktree.relocation import environments_in, redirect_editables, relocate


def relocate_environments(record: AgentRecord, reviewer: Reviewer) -> None:
    parts = [pair for pair in zip(record.parts, reviewer.parts, strict=False) if pair[0].at_checkout]
    worktrees = {os.path.realpath(part.inside): os.path.realpath(part.worktree) for part, _ in parts}
    for part, each in parts:
        with suppress(UserError, OSError):  # the agent may be changing them
            for name in _ignored_environments(each):
                relocate(Path(part.inside, name), Path(part.worktree, name))
                redirect_editables(Path(part.worktree, name), worktrees)


def _ignored_environments(reviewer: Reviewer) -> list[str]:
    """Those that were copied, and those at the top. Any that git does not ignore is the agent's work."""
    top = reviewer.workspace.worktree
    copies = [top / name for name in read_copied(reviewer.checkout).names]
    names = {str(found.relative_to(top)) for place in (top, *copies) for found in environments_in(place)}
    names = {name for name in names if (top / name).resolve() == top.resolve() / name}
    ignored = reviewer.store.ignored(f"{name}/bin" for name in names) if names else set()
    return [name for name in names if f"{name}/bin" in ignored]

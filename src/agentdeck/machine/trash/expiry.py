"""Deletes from the trash: unasked only where nothing is lost, and otherwise only what the user names."""

import subprocess
import time
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from pathlib import Path

from agentdeck.api.agent import Agent
from agentdeck.api.errors import UserError
from agentdeck.api.trash import Trash, Trashed, require_accepted
from agentdeck.git.command import explained
from agentdeck.machine.trash.losses import assess
from agentdeck.machine.trash.places import (
    DAY,
    expiry_of,
    repository_numbers,
    trash_days,
    trash_dir,
    trashed_agents,
    trashed_worktree,
    workspaces_in,
)
from agentdeck.store.agent_dir import AgentDir, list_agents
from agentdeck.system.nofollow import closing_fd
from agentdeck.system.programs import find_program
from agentdeck.system.trees import remove_tree

_EXPIRED = ".expired."  # before the key of one that is being deleted, which hides it from the list
_PASSING_SECONDS = 0.25  # after these, `rm` begins on no further agent


def tidy_trash(*, early: bool = False) -> Trash:
    """Deletes what has expired, or with `early` all that will."""
    deleted, kept = [], []
    for agent in trashed_agents():
        landed, losses = assess(agent)
        expires = None if losses else expiry_of(agent, trash_days(agent.record.repo))
        may_go_early = early and agent.record.branch is not None  # nothing that a run left has landed
        is_due = not losses and (may_go_early or (expires is not None and expires <= time.time()))
        if is_due and _hide(agent):
            deleted.append(agent)
        else:
            kept.append(Trashed(agent, _size(agent), landed, losses, expires))
    _delete_hidden()
    return Trash(deleted, kept, list_agents(trash_dir()).problems)


def expire_in_passing() -> None:
    """For `rm`, which must not slow down as the trash grows. One that has to stay is let be for a day."""
    days_in, deadline = cache(trash_days), None
    for agent in trashed_agents():
        expires = expiry_of(agent, days_in(agent.record.repo))
        stamp = trash_dir() / agent.key / "assessed"
        if expires is None or expires > time.time() or _is_from_today(stamp):
            continue
        deadline = deadline or time.monotonic() + _PASSING_SECONDS
        if time.monotonic() > deadline:
            break
        if assess(agent).losses or not _hide(agent):
            with suppress(OSError):
                stamp.touch()
    _delete_hidden()


def delete_trashed(agent: Agent, accepted: Collection[str] | None) -> list[str]:
    """Refuses if more would be lost than is `accepted`; None accepts anything. Returns what was lost."""
    name, losses = agent.record.name, assess(agent).losses
    require_accepted(agent, losses, accepted)
    if not _hide(agent):
        raise UserError(f"{name} is in use or has left the trash, so it was not deleted. Try again.")
    with explained(f"delete all of {name}"), suppress(BlockingIOError):  # then another command is at it
        _delete(AgentDir(trash_dir() / (_EXPIRED + agent.key)))
    return losses


def _is_from_today(stamp: Path) -> bool:
    with suppress(OSError):
        return abs(time.time() - stamp.stat().st_mtime) < DAY
    return False


def _hide(agent: Agent) -> bool:
    """The one step that deletes it. False if it is in use, or was restored since it was listed."""
    directory = AgentDir(trash_dir() / agent.key)
    with suppress(OSError, UserError), closing_fd(directory.take_lock(wait=False)):
        workspaces_in(directory)  # one of a later release may have parts that this one would leave behind
        if directory.read_status().since == agent.status.since:
            directory.path.rename(trash_dir() / (_EXPIRED + agent.key))
            return True
    return False


def _delete_hidden() -> None:
    for path in list(trash_dir().glob(f"{_EXPIRED}*")):  # also what a killed run left
        with suppress(OSError, UserError):
            _delete(AgentDir(path))


def _delete(directory: AgentDir) -> None:
    with closing_fd(directory.take_lock(wait=False)):
        if directory.record.exists():  # it goes once nothing outside is left
            for number in repository_numbers(directory):
                remove_tree(trashed_worktree(directory.key.removeprefix(_EXPIRED), number))
            for workspace in workspaces_in(directory):
                workspace.forget()
            directory.record.unlink()
        directory.delete()


def _size(agent: Agent) -> int:
    worktrees = (trashed_worktree(agent.key, number) for number in range(len(agent.record.parts)))
    places = trash_dir() / agent.key, *worktrees
    done = subprocess.run([find_program("du"), "-sck", "--", *places], capture_output=True, cwd="/")
    return int(done.stdout.splitlines()[-1].split()[0]) << 10 if done.stdout else 0

"""Looks at an agent's work, and keeps track of what the user has been shown."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from msgspec.structs import astuple, replace

from agentdeck.api.agent import Agent, State
from agentdeck.api.errors import UserError
from agentdeck.api.protocol.control import LastReview, ReadReview
from agentdeck.api.review import Review, Reviewed, RolledBack, Seen, Snapshot, Snapshots
from agentdeck.api.work import ShownChange, storable
from agentdeck.git.command import explained
from agentdeck.git.merge.refusals import describe_carried
from agentdeck.git.review.reviewer import Reviewer, unignored_directories
from agentdeck.git.review.target import named_target
from agentdeck.git.snapshots import rollback
from agentdeck.git.worktree.workspace import Workspace
from agentdeck.link.values import unpack
from agentdeck.machine.control import call, tell_work_changed
from agentdeck.machine.incomplete import require_whole
from agentdeck.store.agent_dir import AgentDir, announce_change
from agentdeck.store.review_notes import editing_notes, read_notes
from agentdeck.system.linux.nofollow import closing_fd

_MAX_WATCHED = 2000


def open_workspace(agent: Agent) -> Workspace:
    require_whole(agent)
    with suppress(FileNotFoundError):
        return Workspace.open(AgentDir.for_key(agent.key).git)
    raise UserError(f"{agent.record.name} has no worktree of its own, so there is nothing to review.")


def open_reviewer(agent: Agent, *, sync: bool = True) -> Reviewer:
    workspace = open_workspace(agent)
    if sync:
        workspace.sync()
    return Reviewer(workspace)


def review_work(reviewer: Reviewer, *, into: str | None = None, committed_only: bool = False) -> Review:
    """What a landing with these options would bring now."""
    snapshots = reviewer.without_uncommitted() if committed_only else None
    with explained("find the branch"):
        target = named_target(reviewer.checkout, into) if into else None
    return reviewer.review(snapshots, target, thorough=True)


def show_review(
    agent: Agent, reviewer: Reviewer, *, into: str | None, committed_only: bool, fresh: bool
) -> Reviewed:
    is_whole = not (into or committed_only)
    if is_whole and not fresh and (brief := _runners_review(agent)):
        review = reviewer.deepen(brief)
    else:
        review = review_work(reviewer, into=into, committed_only=committed_only)
    mark_reviewed(agent, reviewer, review)
    if is_whole:
        update_summary(agent, review)
    return Reviewed(review, describe_carried(reviewer.checkout, review) if review.carried else "")


def _runners_review(agent: Agent) -> Review | None:
    with suppress(UserError):
        if isinstance(reply := call(agent, ReadReview()), LastReview):
            review: Review = unpack(reply.packed, Review)
            return review
    return None


def mark_reviewed(agent: Agent, reviewer: Reviewer, review: Review) -> None:
    """From now on, this is the change that lands."""
    for number, store in reviewer.stores.items():
        store.hold("reviewed", review.snapshots[number].tree)
    reviewer.store.hold("result", review.results[0])
    with editing_notes(AgentDir.for_key(agent.key)) as notes:
        notes.change = review.shown
        notes.reviewed = tuple(
            Seen(each.head, each.tree, tuple(map(storable, each.left_out)), each.unfiltered)
            for each in review.snapshots
        )


def last_review(agent: Agent) -> tuple[Snapshots, ShownChange | None]:
    notes = read_notes(AgentDir.for_key(agent.key))
    return tuple(Snapshot(*astuple(seen)) for seen in notes.reviewed), notes.change


def forget_review(agent: Agent) -> None:
    with editing_notes(AgentDir.for_key(agent.key)) as notes:
        notes.reviewed, notes.change = (), None


def update_summary(agent: Agent, review: Review | None = None) -> None:
    """A runner looks for itself. For an agent that has none, `review` is its state now, if that is known."""
    directory = AgentDir.for_key(agent.key)
    if directory.is_locked():
        if not review:
            tell_work_changed(directory)
        return
    with suppress(UserError, OSError):
        review = review or open_reviewer(agent, sync=False).review()
        status = directory.read_status()
        old = status.work
        work = review.in_brief(old.clashes if old and old.head == review.top.head else ())
        if work != old:
            with closing_fd(directory.take_lock(wait=False)):
                directory.write_status(replace(status, work=work))
            announce_change()


def update_ended(agents: Iterable[Agent]) -> None:
    """No runner follows the base for these. One git command tells whether it has moved."""
    for agent in agents:
        with suppress(UserError, OSError):
            if agent.status.state.ended:
                checkout, work = open_workspace(agent).checkouts[0], agent.status.work
                tips = checkout.repository_git.refs(checkout.base).values() if checkout.base else [""]
                if not work or work.base not in tips:
                    update_summary(agent)


def roll_back(agent: Agent, number: int) -> RolledBack:
    status = AgentDir.for_key(agent.key).read_status()
    if status.state in (State.WORKING, State.STARTING) and not status.guessed:
        raise UserError(
            f"{agent.record.name} is {status.state}. Interrupt it or let it finish, then roll back."
        )
    done = rollback.roll_back(open_reviewer(agent), number)
    update_summary(agent)
    return done


def directories_that_matter(agent: Agent) -> list[Path]:
    """Those in which a change can change its review."""
    reviewer = open_reviewer(agent, sync=False)
    branches = reviewer.checkout.common_dir.resolve() / "refs/heads"
    in_worktree = unignored_directories(reviewer, reviewer.without_uncommitted())[:_MAX_WATCHED]
    return [*in_worktree, branches, branches / "agentdeck"]

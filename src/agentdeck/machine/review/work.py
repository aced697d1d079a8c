"""Looks at an agent's work, and keeps track of what the user has been shown."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from msgspec.structs import astuple, replace

from agentdeck.api.agent import Agent, State
from agentdeck.api.errors import UserError
from agentdeck.api.protocol.control import LastReview, ReadReview
from agentdeck.api.review import Review, Reviewed, RolledBack, Seen, Snapshot, Snapshots, about
from agentdeck.api.work import ShownChange, storable
from agentdeck.git.command import explained
from agentdeck.git.merge.refusals import describe_carried
from agentdeck.git.review.joint import for_each, is_untouched, joined, pairs
from agentdeck.git.review.reviewer import Reviewer, unignored_directories
from agentdeck.git.review.target import named_target
from agentdeck.git.snapshots import rollback
from agentdeck.git.worktree.workspace import Workspace
from agentdeck.link.values import unpack
from agentdeck.machine.control import call, tell_work_changed
from agentdeck.machine.incomplete import require_whole
from agentdeck.machine.review.unfinished import conclude_in_passing
from agentdeck.runner.workspaces import open_workspaces
from agentdeck.store.agent_dir import AgentDir, announce_change
from agentdeck.store.review_notes import editing_notes, read_notes
from agentdeck.system.nofollow import closing_fd

_MAX_WATCHED = 2000


def open_workspace(agent: Agent) -> Workspace:
    """That of its first repository."""
    return workspaces_of(agent)[0]


def workspaces_of(agent: Agent) -> list[Workspace]:
    require_whole(agent)
    directory = AgentDir.for_key(agent.key)
    with suppress(FileNotFoundError):
        return open_workspaces(directory, directory.read_record())  # it may have gained one since
    raise UserError(f"{agent.record.name} has no worktree of its own, so there is nothing to review.")


def open_reviewer(agent: Agent, *, sync: bool = True) -> Reviewer:
    workspaces = workspaces_of(agent)
    if sync:
        conclude_in_passing(AgentDir.for_key(agent.key))
        for workspace in workspaces:
            workspace.sync()
    return Reviewer(*workspaces)


def review_work(reviewer: Reviewer, *, into: str | None = None, committed_only: bool = False) -> Review:
    """What a landing with these options would bring now."""

    def look(each: Reviewer) -> Review:
        snapshots, target = each.without_uncommitted() if committed_only else each.snapshots(), None
        if into and not (len(reviewer.parts) > 1 and is_untouched(each, snapshots)):
            with explained("find the branch"):
                target = named_target(each.checkout, into)
        return each.review(snapshots, target, thorough=True)

    return joined(reviewer, for_each(reviewer, look))


def show_review(
    agent: Agent, reviewer: Reviewer, *, into: str | None, committed_only: bool, fresh: bool
) -> Reviewed:
    is_whole = not (into or committed_only)
    brief = _runners_review(agent) if is_whole and not fresh else None
    if brief and len(brief.each) == len(reviewer.parts):
        review = joined(reviewer, [each.deepen(part) for each, part in pairs(reviewer, brief)])
    else:
        review = review_work(reviewer, into=into, committed_only=committed_only)
    mark_reviewed(agent, reviewer, review)
    if is_whole:
        update_summary(agent, review)
    carried = (
        about(part.prefix, describe_carried(each.checkout, part))
        for each, part in pairs(reviewer, review)
        if part.carried
    )
    return Reviewed(review, " ".join(carried))


def _runners_review(agent: Agent) -> Review | None:
    with suppress(UserError):
        if isinstance(reply := call(agent, ReadReview()), LastReview):
            review: Review = unpack(reply.packed, Review)
            return review
    return None


def mark_reviewed(agent: Agent, reviewer: Reviewer, review: Review) -> None:
    """From now on, this is the change that lands."""
    shown = []
    for each, part in pairs(reviewer, review):
        for number, store in each.stores.items():
            store.hold("reviewed", part.snapshots[number].tree)
        each.store.hold("result", part.results[0])
        state = tuple(
            Seen(seen.head, seen.tree, tuple(map(storable, seen.left_out)), seen.unfiltered)
            for seen in part.snapshots
        )
        shown.append((state, part.shown))
    with editing_notes(AgentDir.for_key(agent.key)) as notes:
        (notes.reviewed, notes.change), notes.others = shown[0], tuple(shown[1:])


def last_review(agent: Agent) -> list[tuple[Snapshots, ShownChange | None]]:
    """For each repository that it covered. Empty if there was none."""
    notes = read_notes(AgentDir.for_key(agent.key))
    parts = [(notes.reviewed, notes.change), *notes.others] if notes.reviewed else []
    return [(tuple(Snapshot(*astuple(seen)) for seen in state), change) for state, change in parts]


def forget_review(agent: Agent) -> None:
    with editing_notes(AgentDir.for_key(agent.key)) as notes:
        notes.reviewed, notes.change, notes.others = (), None, ()


def update_summary(agent: Agent, review: Review | None = None) -> None:
    """A runner looks for itself. For an agent that has none, `review` is its state now, if that is known."""
    directory = AgentDir.for_key(agent.key)
    if directory.is_locked():
        if not review:
            tell_work_changed(directory)
        return
    with suppress(UserError, OSError):
        if not review:
            reviewer = open_reviewer(agent, sync=False)
            review = joined(reviewer, for_each(reviewer, Reviewer.review))
        status = directory.read_status()
        old = status.work
        work = review.in_brief(old.clashes if old and old.heads == review.in_brief().heads else ())
        if work != old:
            with closing_fd(directory.take_lock(wait=False)):
                directory.write_status(replace(status, work=work))
            announce_change()


def update_ended(agents: Iterable[Agent]) -> None:
    """No runner follows the base for these. One git command tells whether a base has moved."""
    for agent in agents:
        with suppress(UserError, OSError):
            if agent.status.state.ended:
                conclude_in_passing(AgentDir.for_key(agent.key))
                work, workspaces = agent.status.work, workspaces_of(agent)
                bases = [work.base, *(each.base for each in work.others)] if work else []
                if len(bases) != len(workspaces) or not all(map(_is_base_at, workspaces, bases)):
                    update_summary(agent)


def _is_base_at(workspace: Workspace, tip: str) -> bool:
    checkout = workspace.checkouts[0]
    return tip in (checkout.repository_git.refs(checkout.base).values() if checkout.base else [""])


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
    found = []
    for reviewer in open_reviewer(agent, sync=False).parts:
        branches = reviewer.checkout.common_dir.resolve() / "refs/heads"
        in_worktree = unignored_directories(reviewer, reviewer.without_uncommitted())[:_MAX_WATCHED]
        found += [*in_worktree, branches, (branches / reviewer.checkout.branch).parent]
    return found

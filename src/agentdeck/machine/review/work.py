"""Looks at an agent's work, and passes the user's words on it to the agent."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from msgspec.structs import astuple, replace

from agentdeck.api.agent import Agent, State
from agentdeck.api.errors import UserError
from agentdeck.api.protocol.control import WorkChanged
from agentdeck.api.review import Comment, Review, RolledBack, Seen, Snapshot, Snapshots, short_name
from agentdeck.api.text import printable, shorten
from agentdeck.api.work import ShownChange, name_list, storable
from agentdeck.git.command import explained
from agentdeck.git.review.reviewer import Reviewer
from agentdeck.git.review.target import named_target
from agentdeck.git.snapshots import rollback
from agentdeck.git.worktree.workspace import Workspace
from agentdeck.machine.incomplete import require_whole
from agentdeck.machine.link.blocking import Connection
from agentdeck.store.agent_dir import AgentDir, announce_change
from agentdeck.store.review_notes import editing_notes, read_notes
from agentdeck.system.linux.nofollow import closing_fd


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
            _tell_runner(directory)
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


def send_comments(agent: Agent) -> int:
    """Returns how many there were."""
    directory = AgentDir.for_key(agent.key)
    with editing_notes(directory) as notes:
        comments, notes.comments = notes.comments, []
        if comments:
            notes.outbox.append(comments_message(comments))
    _tell_runner(directory)
    return len(comments)


def ask_to_rebase(agent: Agent, review: Review) -> None:
    base = short_name(review.target) if review.target and not review.conflicts else review.base
    where = f" Resolve the conflicts in {name_list(review.conflicts)}." if review.conflicts else ""
    how = f", with `git rebase --onto {review.base} {review.carried[0][:12]}`" if review.carried else ""
    message = (
        f"Commit your work, then rebase this branch on {base}{how}.{where} Run the tests again afterwards."
    )
    directory = AgentDir.for_key(agent.key)
    with editing_notes(directory) as notes:
        if message not in notes.outbox:
            notes.outbox.append(message)
    _tell_runner(directory)


def take_back_messages(agent: Agent) -> str:
    """The text of those that have not been delivered."""
    directory = AgentDir.for_key(agent.key)
    with editing_notes(directory) as notes:
        messages, notes.outbox = notes.outbox, []
    _tell_runner(directory)
    return "\n\n".join(messages)


def comments_message(comments: Sequence[Comment]) -> str:
    """The quotes are the agent's text, so they are made printable: none may end the paste or press a key."""
    parts = ["Please address these review comments."]
    for comment in sorted(comments, key=lambda comment: (comment.path, comment.line)):
        place = (
            comment.path + (f":{comment.line}" if comment.line else "") + " (removed line)" * comment.removed
        )
        quote = [f"> {shorten(comment.quote.strip(), 200)}", ""] if comment.quote.strip() else []
        parts.append("\n".join(map(printable, (place, *quote, comment.text))))
    return "\n\n".join(parts)


def _tell_runner(directory: AgentDir) -> None:
    with suppress(UserError), Connection(directory) as connection:
        connection.call(WorkChanged())

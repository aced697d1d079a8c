"""The user's marks and comments on an agent's work, and the messages that pass them on to it."""

from collections.abc import Sequence

from agentdeck.api.agent import Agent
from agentdeck.api.errors import UserError
from agentdeck.api.review import Comment, Notes, Review, short_name
from agentdeck.api.text import printable, shorten
from agentdeck.api.work import name_list
from agentdeck.machine.control import tell_work_changed
from agentdeck.store.agent_dir import AgentDir
from agentdeck.store.review_notes import editing_notes

_MAX_MESSAGE = 1 << 20
_KEPT_IDS = 200


def mark_viewed(agent: Agent, path: str, version: str) -> Notes:
    with editing_notes(AgentDir.for_key(agent.key)) as notes:
        notes.viewed[path] = version
    return notes


def replace_comment(agent: Agent, old: Comment | None, new: Comment | None) -> Notes:
    with editing_notes(AgentDir.for_key(agent.key)) as notes:
        notes.comments = [each for each in notes.comments if each != old]
        if new:
            notes.comments.append(new)
    return notes


def send_comments(agent: Agent) -> int:
    """Returns how many there were."""
    directory = AgentDir.for_key(agent.key)
    with editing_notes(directory) as notes:
        comments, notes.comments = notes.comments, []
        if comments:
            notes.outbox.append(comments_message(comments))
    tell_work_changed(directory)
    return len(comments)


def _merge_step(review: Review, branch: str) -> str:
    """No push could follow a rebase."""
    where = f" Resolve the conflicts in {name_list(review.conflicts)}." if review.conflicts else ""
    return f"merge {review.base} into {branch}. Do not rebase: it has other people's commits.{where}"


def _rebase_step(review: Review, branch: str) -> str:
    base = short_name(review.target) if review.target and not review.conflicts else review.base
    where = f" Resolve the conflicts in {name_list(review.conflicts)}." if review.conflicts else ""
    how = f", with `git rebase --onto {review.base} {review.carried[0][:12]}`" if review.carried else ""
    return f"rebase {branch} on {base}{how}.{where}"


def ask_to_rebase(agent: Agent, review: Review) -> None:
    from agentdeck.git.merge.push import is_shared, merge_due  # slow to load, and `send` needs none of it
    from agentdeck.machine.review.work import open_reviewer

    parts = open_reviewer(agent, sync=False).parts
    shared = {each.workspace.prefix for each in parts if is_shared(each.checkout)}
    steps = [
        f"run `{command}`{f' in {printable(part.prefix)}' if part.prefix else ''}: others have pushed."
        for each, part in zip(parts, review.each, strict=False)
        if (command := merge_due(each.checkout, part.top.head))
    ]
    behind = [part for part in review.each if part.behind or part.carried]
    steps += [
        (_merge_step if part.prefix in shared else _rebase_step)(
            part, f"the branch in {printable(part.prefix)}" if part.prefix else "this branch"
        )
        for part in (behind if behind or steps else review.each[:1])
    ]
    message = f"Commit your work, then {' Then '.join(steps)} Run the tests again afterwards."
    directory = AgentDir.for_key(agent.key)
    with editing_notes(directory) as notes:
        if message not in notes.outbox:
            notes.outbox.append(message)
    tell_work_changed(directory)


def queue_message(agent: Agent, text: str, *, own_words: bool, message_id: str | None = None) -> bool:
    """Control characters are spelled out: none may end the paste or press a key."""
    if agent.record.branch is None:
        raise UserError(f"{agent.record.name} belongs to `agentdeck run`. Type in its own terminal.")
    if not text.strip():
        raise UserError("The message is empty.")
    if len(text) > _MAX_MESSAGE:
        raise UserError(f"A message may have {_MAX_MESSAGE:,} characters. Put the rest in a file.")
    lines = text.lstrip("\ufeff").strip().replace("\r\n", "\n").expandtabs(4).split("\n")
    message = "\n".join(map(printable, lines))
    directory = AgentDir.for_key(agent.key)
    with editing_notes(directory) as notes:
        if message_id in notes.received:
            return False
        if message_id:
            notes.received = [*notes.received, message_id][-_KEPT_IDS:]
        notes.outbox.append(message)
        if own_words:
            notes.own_words.append(message)
    tell_work_changed(directory)
    return True


def take_back_messages(agent: Agent) -> str:
    """The text of those that have not been delivered."""
    directory = AgentDir.for_key(agent.key)
    with editing_notes(directory) as notes:
        messages, notes.outbox, notes.own_words = notes.outbox, [], []
        notes.sending = None
    tell_work_changed(directory)
    return "\n\n".join(messages)


def comments_message(comments: Sequence[Comment]) -> str:
    """The quotes are the agent's text, so they are made printable: none may end the paste or press a key."""
    parts = ["Please address these review comments."]
    for comment in sorted(comments, key=lambda comment: (comment.path, comment.line)):
        place = f"{comment.path}:{comment.line}" if comment.line else comment.path
        if comment.removed:
            place += " (removed line)"
        quote = [f"> {shorten(comment.quote.strip(), 200)}", ""] if comment.quote.strip() else []
        parts.append("\n".join(map(printable, (place, *quote, comment.text))))
    return "\n\n".join(parts)

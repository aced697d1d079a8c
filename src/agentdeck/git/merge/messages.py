"""Words for a squash or a pull request, from the agent's commits and its last answer."""

import re
from collections.abc import Sequence

from agentdeck.api.text import printable
from agentdeck.git.command import Git, fields
from agentdeck.git.review.secret_search import secrets_in

_TITLE_LENGTH = 72
_BODY_LENGTH = 50_000  # GitHub takes 65,536 characters
_MINOR = re.compile(r"(?i)(fixup!|squash!|amend!|wip\b)")


def subject_for(answer: str, prompt: str, name: str) -> str:
    """For work that has no commit to speak for it. Nothing is cut off to make it fit."""
    opening = re.split(r"(?<=[.!?])\s+|\n+", re.sub(r"\*\*|^#+ ", "", _publishable(answer)))[:2]
    sentences = [each for each in opening if len(each.split()) > 2 and not each.endswith(("?", ":"))]
    said = [re.sub(r"^I(?:['’]ve| have)? (\w)", lambda word: word[1].upper(), each) for each in sentences[:1]]
    for candidate in (*said, _publishable(prompt).partition("\n")[0]):
        if 0 < len(candidate.rstrip(".!")) <= _TITLE_LENGTH:
            return candidate.rstrip(".!")
    return f"Work of {name}"


def summary(git: Git, tip: str, known: Sequence[str], subject: str, answer: str) -> str:
    """For all of these commits together. `subject` stands in if none of them has one."""
    options = ("--reverse", "--no-merges", "--no-show-signature", "-z", "--format=%B")
    texts = fields(git("log", *options, tip, "--not", *known, "--") + "\0")
    # A squash is the way to leave a secret in the history behind, so it must not repeat one.
    messages = [text.strip() for text in texts if text.strip() and not secrets_in(text)]
    main = next((message for message in messages if not _MINOR.match(message)), subject)
    title, _, rest = main.partition("\n")
    # The commits come last, since a trailer counts only there.
    details = [f"* {message}" for message in messages] if len(messages) > 1 else [rest.strip()]
    answer = _publishable(answer)
    return "\n\n".join(filter(None, [title, answer if answer.rstrip(".!") != title else "", *details]))


def title_and_body(message: str) -> tuple[str, str]:
    title, _, body = message.strip().partition("\n")
    body = body.strip()
    if len(body) > _BODY_LENGTH:
        body = body[:_BODY_LENGTH].rpartition("\n")[0] + "\n\n(The rest was too long.)"
    return title.strip(), body


def _publishable(text: str) -> str:
    """Without control characters, or the lines that look like secrets."""
    lines = text.strip().expandtabs(4).splitlines()
    if secrets_in(text):
        if "PRIVATE KEY-----" in text:  # only its first line would be recognised
            return ""
        lines = [line for line in lines if not secrets_in(line)]
    return "\n".join(map(printable, lines)).strip()

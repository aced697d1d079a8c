"""What the user has answered on a project's set-up card.

A yes becomes ordinary settings among the project's answers, so `load_config` has it. The entries themselves
are kept beside those, so that they are not asked again, and so that a yes can be taken back.
"""

from pathlib import Path

from msgspec import Struct

from agentdeck.api.card import Entry, EntryKind
from agentdeck.config.load import answers_path
from agentdeck.config.trust import trusted_content
from agentdeck.system.documents import read_optional, write_document

FORMAT = 1


class _Answers(Struct):
    entries: tuple[Entry, ...] = ()


def card_path(repo: Path) -> Path:
    return answers_path(repo).with_suffix(".card.json")


def read_answers(repo: Path) -> dict[str, Entry]:
    """By key."""
    holds = "which entries of the project's set-up card you have answered"
    answers = read_optional(card_path(repo), _Answers, version=FORMAT, holds=holds)
    return {entry.key: entry for entry in answers.entries}


def write_answers(repo: Path, entries: dict[str, Entry]) -> None:
    write_document(card_path(repo), _Answers(tuple(entries.values())), version=FORMAT)


def is_trusted(entry: Entry, repo: Path) -> bool:
    """Whether it asks about a project file that is trusted by now."""
    return entry.kind is EntryKind.TRUST and trusted_content(Path(entry.repo or repo)) is not None


def accepted(repo: Path, kind: EntryKind) -> set[str]:
    """The targets that got a yes. For entries whose meaning no setting can hold."""
    return {entry.target for entry in read_answers(repo).values() if entry.kind is kind and entry.answer}

"""Carries out an answer to a project's card."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from agentdeck.api.card import Change, Entry, EntryKind
from agentdeck.api.errors import UserError
from agentdeck.api.protocol.control import CardAnswered, Remarks
from agentdeck.config.card_answers import card_path, read_answers, write_answers
from agentdeck.config.edit import change_project
from agentdeck.config.trust import distrust, trust
from agentdeck.machine.control import call
from agentdeck.store.agent_dir import list_agents
from agentdeck.system import paths
from agentdeck.system.files import locked, make_private_dir


def answer_card(repo: Path, entries: Sequence[Entry]) -> list[str]:
    """Returns what the agents that run already cannot be given at once."""
    try:
        make_private_dir(paths.state_dir())
        with locked(paths.state_dir() / "card.lock"):
            _remember(repo, [entry for entry in entries if entry.is_question and not entry.is_open])
    except OSError as error:
        raise UserError(f"Cannot write {error.filename or card_path(repo)}: {error.strerror}.") from None
    remarks: list[str] = []
    for agent in list_agents().agents:
        if agent.record.repo == str(repo) and agent.record.branch and not agent.status.state.ended:
            with suppress(UserError):  # it has just ended, and reads the answer at its next start
                reply = call(agent, CardAnswered())
                remarks += reply.sentences if isinstance(reply, Remarks) else ()
    return remarks


def _remember(repo: Path, entries: Sequence[Entry]) -> None:
    earlier = read_answers(repo)
    for entry in entries:
        if entry.kind is EntryKind.TRUST and entry.answer:
            trust(Path(entry.repo or repo), entry.version)
        elif entry.kind is EntryKind.TRUST and entry.key in earlier:
            distrust(Path(entry.repo or repo))
    answers = earlier | {entry.key: entry for entry in entries}
    for place in {"", *(entry.repo for entry in entries)}:
        undone = _changes((earlier[entry.key] for entry in entries if entry.key in earlier), place)
        shared = _changes(answers.values(), place)
        change_project(
            Path(place or repo),
            undo=[change for change in undone if change not in shared],
            make=_changes(entries, place),
        )
    write_answers(repo, answers)


def _changes(entries: Iterable[Entry], place: str) -> list[Change]:
    """Those that the accepted entries make in one repository's settings."""
    return [change for entry in entries if entry.answer and entry.repo == place for change in entry.changes]

"""Puts a project's card together, from what the finders find and what the user has said before."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from msgspec.structs import replace

from agentdeck.api.agent import AgentRecord
from agentdeck.api.card import Entry, EntryKind, is_due, note_entry
from agentdeck.api.errors import UserError
from agentdeck.api.requests import AccessKind
from agentdeck.api.work import name_list
from agentdeck.config.card_answers import is_trusted, read_answers
from agentdeck.config.load import load_config
from agentdeck.git.repository import discover
from agentdeck.machine.card.checkout import UNCOMMITTED
from agentdeck.machine.card.choices import yield_to_project_file
from agentdeck.machine.card.finders import FINDERS
from agentdeck.machine.card.other_repos import find_in_other_repos
from agentdeck.machine.card.project import Finder, Project
from agentdeck.profiles.catalog import find_profile
from agentdeck.security.policy.rules import Policy, Rules
from agentdeck.security.sandbox.known_paths import boundaries_for, configured_grants
from agentdeck.store.agent_card import read_card, write_card
from agentdeck.store.agent_dir import AgentDir

_ACCESS = {
    EntryKind.READ: AccessKind.READ,
    EntryKind.COPY: AccessKind.READ,
    EntryKind.WRITE: AccessKind.WRITE,
    EntryKind.HOST: AccessKind.NETWORK,
}


def joint_card(projects: Iterable[Project]) -> list[Entry]:
    """Of a task that goes to several agents."""
    return list(_in_order({entry.key: entry for each in projects for entry in build_card(each)}.values()))


def leave_card(project: Project, directory: AgentDir, progress: Callable[[str], None]) -> None:
    """For the new agent's runner, which shows it in the inbox."""
    if project.record.scripted or not (entries := build_card(project)):
        return
    write_card(directory, entries)
    if is_due(entries):
        needs = [entry.name_in(project.record.repo) for entry in entries if entry.is_open and entry.needed]
        progress(f"This project may need {name_list(needs)}. Answer once: see `agentdeck inbox`.")
    for note in entries:
        if not note.is_question and (is_due(entries) or note.target.startswith(UNCOMMITTED)):
            progress(f"{note.target}: {note.reason}.")


def extend_card(record: AgentRecord, directory: AgentDir) -> None:
    """With the needs of a repository that its task has gained."""
    repo = Path(record.repo)
    project = Project(discover(repo), load_config(repo), find_profile(record.agent, repo), record)
    added = build_card(project, [find_in_other_repos])
    write_card(directory, _in_order({entry.key: entry for entry in (*added, *read_card(directory))}.values()))


def build_card(project: Project, finders: Iterable[Finder] = FINDERS) -> tuple[Entry, ...]:
    """The entries that are open, those that have been answered, and the notes."""
    repo = project.repository.root
    found: dict[str, Entry] = {}
    for entry in _find(project, finders):
        found.setdefault(entry.key, yield_to_project_file(entry, Path(entry.repo or repo)))
    earlier = {  # a file may have been trusted by `agentdeck trust`, after a no
        key: old.answered(True) if is_trusted(old, repo) else old for key, old in read_answers(repo).items()
    }
    entries = {key: _with_answer(entry, earlier.get(key)) for key, entry in found.items()}
    for key, old in earlier.items():
        if old.answer and old.kind is not EntryKind.SKIP:  # still in force, so it can still be taken back
            entries.setdefault(key, old)
    policy = _policy(project) if any(entry.kind in _ACCESS for entry in entries.values()) else None
    current = (_under(policy, entry) if policy else entry for entry in entries.values())
    return _in_order(filter(None, current))


def _in_order(entries: Iterable[Entry]) -> tuple[Entry, ...]:
    return tuple(sorted(entries, key=lambda entry: list(EntryKind).index(entry.kind)))


def _find(project: Project, finders: Iterable[Finder]) -> Iterator[Entry]:
    for finder in finders:
        try:
            for entry in finder(project):
                if entry.target == _as_text(entry.target):  # settings cannot hold a name that is not UTF-8
                    yield replace(entry, reason=_as_text(entry.reason))
        except (UserError, OSError) as error:  # the agent can start all the same, and is asked as it goes
            yield note_entry("incomplete card", _as_text(str(error)))


def _as_text(text: str) -> str:
    return text.encode(errors="replace").decode()


def _with_answer(entry: Entry, earlier: Entry | None) -> Entry:
    if not earlier or earlier.version != entry.version:
        return entry
    # A file that is found to be untrusted is so, whatever was answered.
    return entry.answered(bool(earlier.answer) and entry.kind is not EntryKind.TRUST)


def _policy(project: Project) -> Policy:
    files, network = project.config.sandbox.files, project.config.sandbox.network
    rules = Rules(
        allowed_hosts=network.allow,
        denied_hosts=network.deny,
        read=files.read,
        write=files.write,
        deny=files.deny,
    )
    boundaries = boundaries_for(files.hide)
    return Policy(boundaries, configured_grants(rules, boundaries, Path(project.record.worktree)))


def _under(policy: Policy, entry: Entry) -> Entry | None:
    """None where the configuration has decided it. An answer shows as it stands after the user's edits."""
    if not (kind := _ACCESS.get(entry.kind)):
        return entry
    if policy.prohibition(kind, entry.target):
        return None
    if kind is not AccessKind.NETWORK and policy.boundaries.sensitive_root(AccessKind.READ, entry.target):
        entry = replace(entry, secret=True)
    if entry.kind is EntryKind.COPY:
        return entry
    allowed = bool((ruling := policy.ruling(kind, entry.target)) and ruling.allowed)
    if entry.answer:
        return entry.answered(allowed)
    return None if allowed else entry

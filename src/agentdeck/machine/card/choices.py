"""Card entries that change who decides: the project's own settings file, and the agent's own prompts."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from agentdeck.api.agent import Backend
from agentdeck.api.card import Entry, EntryKind, note_entry
from agentdeck.api.errors import UserError
from agentdeck.api.tasks import SANDBOX_ONLY
from agentdeck.config.card_answers import accepted
from agentdeck.config.load import untrusted_project_file
from agentdeck.config.profile import Mode, Profile
from agentdeck.config.text_files import decode, read_bytes
from agentdeck.config.toml_files import Table, TomlFile
from agentdeck.config.trust import PROJECT_FILE, digest
from agentdeck.config.values import checked_table
from agentdeck.machine.card.project import Project


def find_project_file(project: Project) -> Iterator[Entry]:
    repo = project.repository.root
    if not (path := untrusted_project_file(repo)):
        return
    try:
        content, keys = _read(path)
    except UserError:
        yield note_entry(PROJECT_FILE, "ignored, since it is broken: `agentdeck trust` says how")
        return
    yield Entry(
        kind=EntryKind.TRUST,
        target=str(path),
        reason=f"read it first; it sets {', '.join(keys) or 'nothing'}",
        suggested=False,  # it can grant anything, and comes with the repository
        version=digest(content),
    )


def yield_to_project_file(entry: Entry, repo: Path) -> Entry:
    """An answer would override what the file sets, even once that is trusted. So it is not suggested."""
    single = {".".join(change.key) for change in entry.changes if not isinstance(change.value, tuple)}
    if single and (path := untrusted_project_file(repo)):
        with suppress(UserError):
            if single.intersection(_read(path)[1]):
                return replace(entry, suggested=False, reason=f"in place of what {PROJECT_FILE} sets")
    return entry


def _read(path: Path) -> tuple[bytes, list[str]]:
    """Its content, and the dotted keys that it sets."""
    content = read_bytes(path) or b""
    return content, list(_keys_in(checked_table(TomlFile(path, decode(path, content)), path.parent)))


def _keys_in(table: Table, above: str = "") -> Iterator[str]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _keys_in(value, f"{above}{key}.")
        else:
            yield above + key


def find_own_prompts(project: Project) -> Iterator[Entry]:
    if not project.mode_is_chosen and _can_skip_prompts(project.profile, project.record.sandbox):
        yield Entry(
            kind=EntryKind.SKIP,
            target="own prompts",
            reason="let the sandbox do the asking",
            suggested=False,
            needed=False,
        )


def default_mode(repo: Path, profile: Profile, backend: Backend) -> str | None:
    """The permission mode of a task that names none."""
    return SANDBOX_ONLY if _can_skip_prompts(profile, backend) and accepted(repo, EntryKind.SKIP) else None


def _can_skip_prompts(profile: Profile, backend: Backend) -> bool:
    """An agent whose mode for this is empty has no prompts of its own."""
    return backend is not Backend.NONE and profile.permission_modes.get(SANDBOX_ONLY, Mode()) != Mode()

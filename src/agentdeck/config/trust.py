"""A repository's `.agentdeck.toml` counts only while it has the content that the user accepted."""

from pathlib import Path

import msgspec

from agentdeck.api.errors import UserError
from agentdeck.config.text_files import decode, read_bytes
from agentdeck.config.toml_files import TomlFile
from agentdeck.config.values import checked_table
from agentdeck.system import paths
from agentdeck.system.files import make_private_dir, write_atomically

PROJECT_FILE = ".agentdeck.toml"
TRUST_FORMAT = 1


def record_path(repo: Path) -> Path:
    return paths.state_dir() / "trust" / f"{paths.repo_key(repo.resolve())}.json"


def digest(content: bytes) -> str:
    from hashlib import sha256  # slow to import, and most repositories have no such file

    return sha256(content).hexdigest()


def _record(repo: Path, content: bytes) -> dict[str, object]:
    data = {"repo": repo.resolve().as_uri(), "sha256": digest(content)}
    return {"format": TRUST_FORMAT, "data": data}


def trust(repo: Path, shown: str | None = None) -> Path:
    """Accepts the project file as it is now, and returns its path. A broken one is refused.

    `shown` is the digest of the content that the user was asked about.
    """
    path = repo / PROJECT_FILE
    content = read_bytes(path)
    if content is None:
        raise UserError(f"There is no {PROJECT_FILE} in {repo}, so there is nothing to trust.")
    if shown and shown != digest(content):
        raise UserError(f"{path} has changed since you were asked. Read it, then run `agentdeck trust`.")
    checked_table(TomlFile(path, decode(path, content)), repo)
    record = record_path(repo)
    try:
        make_private_dir(record.parent)
        write_atomically(record, msgspec.json.encode(_record(repo, content)))
    except OSError as error:
        raise UserError(f"Cannot write {record}: {error.strerror}.") from None
    return path


def distrust(repo: Path) -> None:
    record_path(repo).unlink(missing_ok=True)


def trusted_content(repo: Path) -> bytes | None:
    """The very bytes that were checked, so that the file cannot change between check and use."""
    try:
        content = read_bytes(repo / PROJECT_FILE)
        if content is None:
            return None
        accepted = msgspec.json.decode(record_path(repo).read_bytes())
    except (UserError, OSError, ValueError):
        return None  # whatever a stranger's repository holds under that name, it is only ignored
    return content if accepted == _record(repo, content) else None

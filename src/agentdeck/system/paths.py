"""Where agentdeck keeps things, by the XDG rules."""

import os
from pathlib import Path


def home() -> Path:
    return Path.home().resolve()


def _xdg(variable: str, default: str) -> Path:
    value = os.environ.get(variable, "")
    base = Path(value) if os.path.isabs(value) else home() / default
    return (base / "agentdeck").resolve()


def config_dir() -> Path:
    return _xdg("XDG_CONFIG_HOME", ".config")


def state_dir() -> Path:
    return _xdg("XDG_STATE_HOME", ".local/state")


def data_dir() -> Path:
    return _xdg("XDG_DATA_HOME", ".local/share")


def repo_key(repo: Path) -> str:
    """A file name for a repository: readable, and different for two that share a name."""
    import hashlib  # slow to import, and most commands never get here

    label = "".join(c if c.isascii() and c.isalnum() else "-" for c in repo.name).strip("-")[:32]
    return f"{label or 'repo'}-{hashlib.sha256(os.fsencode(repo)).hexdigest()[:8]}"

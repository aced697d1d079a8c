"""Where agentdeck keeps things, by the XDG rules."""

import os
import sys
from functools import lru_cache
from importlib import import_module
from pathlib import Path

try:  # hashlib would load all of OpenSSL
    sha256 = import_module("_sha2" if sys.version_info >= (3, 12) else "_sha256").sha256
except ImportError:
    sha256 = import_module("hashlib").sha256


def home() -> Path:
    return _real_home(os.path.expanduser("~"))


@lru_cache(maxsize=1)
def _real_home(written: str) -> Path:
    return Path.home().resolve()


def home_relative(path: str) -> str:
    """With `~` for the home, so that expanding it gives exactly `path` again."""
    written = os.path.expanduser("~").rstrip("/")
    return "~" + path[len(written) :] if written and (path + "/").startswith(written + "/") else path


def normalised(path: str | Path) -> str:
    """Of an absolute path. `normpath` keeps a leading `//`, from which no walk upward ever reaches `/`."""
    return "/" + os.path.normpath(path).lstrip("/")


def named_by(variable: str) -> str:
    """The path in `NAME`, or the one below it for `NAME/below`. Empty if the variable is not set."""
    name, slash, below = variable.partition("/")
    value = os.environ.get(name, "")
    return value and value + slash + below


def _xdg(variable: str, default: str) -> Path:
    value = os.environ.get(variable, "")
    base = Path(value) if os.path.isabs(value) else home() / default
    return (base / "agentdeck").resolve()


def config_dir() -> Path:
    return _xdg("XDG_CONFIG_HOME", ".config")


def state_dir() -> Path:
    return _xdg("XDG_STATE_HOME", ".local/state")


def logins_dir() -> Path:
    """Backups of the user's logins, and the locks under which they are refreshed."""
    return state_dir() / "logins"


def data_dir() -> Path:
    return _xdg("XDG_DATA_HOME", ".local/share")


def carried_dir() -> Path:
    """Agents' settings that came from other machines. A sandbox is lent those of its own agent."""
    return data_dir() / "carried"


def repo_key(repo: Path) -> str:
    """A file name for a repository: readable, and different for two that share a name."""
    label = "".join(c if c.isascii() and c.isalnum() else "-" for c in repo.name).strip("-")[:32]
    return f"{label or 'repo'}-{sha256(os.fsencode(repo)).hexdigest()[:8]}"

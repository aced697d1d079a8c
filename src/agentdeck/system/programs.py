"""Finds the programs that agentdeck itself runs, and those that the user's commands name."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from agentdeck.api.errors import UserError
from agentdeck.system import paths

SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
_SCRIPT_SUFFIXES = (".sh", ".bash", ".zsh", ".py", ".js", ".mjs", ".cjs", ".ts", ".rb")
_FULL_PATH = re.compile(r"(?:[\w-]+=)?(~|\$HOME|\$\{HOME\})?/(.+)")
_PACKAGES = {"bwrap": "bubblewrap"}


@cache
def find_program(name: str) -> str:
    """Its absolute path. PATH entries that an agent could write to are passed over."""
    ours = (f"{paths.data_dir()}/", f"{paths.state_dir()}/")
    for directory in os.environ.get("PATH", SYSTEM_PATH).split(os.pathsep):
        found = shutil.which(name, path=directory) if os.path.isabs(directory) else None
        if found and not os.path.realpath(found).startswith(ours):
            return found
    package = _PACKAGES.get(name, name)
    raise UserError(f"{name} is not installed. Install it (Debian and Ubuntu: sudo apt install {package}).")


def programs_named(script: str) -> Iterator[Path]:
    """The programs and scripts that shell code names by their full paths, but not the data that it names."""
    return filter(is_program, paths_named(script))


def paths_named(script: str) -> Iterator[Path]:
    for line in script.split("\n"):
        words = shlex.shlex(line, posix=True, punctuation_chars=True)
        words.whitespace_split = True
        with suppress(ValueError):  # a quote that goes on in the next line
            for word in words:
                if match := _FULL_PATH.fullmatch(word):
                    yield Path(os.path.normpath(os.path.join(paths.home() if match[1] else "/", match[2])))


def is_program(path: Path) -> bool:
    """On some file systems every file is executable, and so is a key."""
    if not os.path.isfile(path):
        return False
    if path.suffix in _SCRIPT_SUFFIXES:
        return True
    with suppress(OSError), path.open("rb") as file:
        return os.access(path, os.X_OK) and file.read(4).startswith((b"#!", b"\x7fELF"))
    return False


def is_environment(directory: Path) -> bool:
    """A virtualenv or a conda environment."""
    return os.path.isfile(directory / "pyvenv.cfg") or os.path.isdir(directory / "conda-meta")

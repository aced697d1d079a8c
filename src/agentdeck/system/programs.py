"""Finds the programs that agentdeck itself runs."""

import os
import shutil
from functools import cache

from agentdeck.model.errors import UserError
from agentdeck.system import paths

SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
_PACKAGES = {"bwrap": "bubblewrap"}


@cache
def find_program(name: str) -> str:
    """Its absolute path. PATH entries that an agent could write to are passed over."""
    for directory in os.environ.get("PATH", SYSTEM_PATH).split(os.pathsep):
        found = shutil.which(name, path=directory) if os.path.isabs(directory) else None
        if found and not os.path.realpath(found).startswith(
            (f"{paths.data_dir()}/", f"{paths.state_dir()}/")
        ):
            return found
    package = _PACKAGES.get(name, name)
    raise UserError(f"{name} is not installed. Install it (Debian and Ubuntu: sudo apt install {package}).")

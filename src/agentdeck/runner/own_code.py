"""Lets a runner outlive the installation that it was started from.

What it loads only when needed, to start fast and stay small, it loads from a copy in the agent's directory.
"""

import logging
import os
import shutil
import sys
from contextlib import suppress
from importlib.util import cache_from_source, find_spec
from pathlib import Path

LATE_PACKAGES = ("h11", "idna", "psutil", "tomlkit")
_NEVER_NEEDED = frozenset(
    ("cli", "tui", "diagnostics", "machine", "client", "themes", "builtin", "plugins", "tests", "__pycache__")
)

log = logging.getLogger(__name__)


def copy_own_code(copy: Path) -> None:
    """Blocks. Where the disk has no room for it, the installation has to do."""
    partial = copy.with_suffix(".part")
    loaded = {getattr(module, "__file__", None) for module in list(sys.modules.values())}
    try:
        for place in (copy, partial):
            discard_own_code(place)
        for name in ("agentdeck", *LATE_PACKAGES):
            if (spec := find_spec(name)) and spec.origin:
                _copy_unloaded(os.path.dirname(spec.origin), os.path.join(partial, name), loaded)
        partial.rename(copy)
    except OSError as error:
        log.warning("could not copy its own code, so an upgrade may disturb it: %s", error)
        discard_own_code(partial)
        return
    sys.path.insert(0, str(copy))
    for name, module in sys.modules.copy().items():
        if name.partition(".")[0] in ("agentdeck", *LATE_PACKAGES) and hasattr(module, "__path__"):
            module.__path__ = [str(copy.joinpath(*name.split("."))), *module.__path__]


def discard_own_code(copy: Path) -> None:
    shutil.rmtree(copy, ignore_errors=True)


def _copy_unloaded(source: str, target: str, loaded: set[str | None]) -> None:
    os.makedirs(os.path.join(target, "__pycache__"))
    for entry in list(os.scandir(source)):
        twin = os.path.join(target, entry.name)
        if entry.is_dir():
            if entry.name not in _NEVER_NEEDED:
                _copy_unloaded(entry.path, twin, loaded)
        elif entry.path not in loaded:
            shutil.copy2(entry.path, twin)  # with its time, by which the compiled form is recognised
            if entry.name.endswith(".py"):
                with suppress(FileNotFoundError):
                    shutil.copyfile(cache_from_source(entry.path), cache_from_source(twin))

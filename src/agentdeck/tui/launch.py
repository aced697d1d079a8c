"""Opens the dashboard in the caller's terminal."""

import gc
import os
import time
import traceback
from contextlib import suppress
from pathlib import Path

from agentdeck.model.errors import UserError
from agentdeck.system import paths
from agentdeck.system.files import make_private_dir


def open_dashboard(directory: Path, focus_key: str | None) -> None:
    if not (os.isatty(0) and os.isatty(1)):
        raise UserError(
            "The dashboard needs a terminal. For scripts there are commands: see agentdeck --help."
        )
    # Imports make many objects and no garbage. Left to itself, the collector would walk them again
    # and again, and later in the middle of a keystroke.
    gc.disable()
    from agentdeck.tui.app import Dashboard

    dashboard = Dashboard(directory, focus_key)
    gc.freeze()
    gc.enable()
    dashboard.run()
    if error := dashboard._exception:
        raise UserError(f"The dashboard crashed; the agents go on. The details are in {_log_crash(error)}.")


def _log_crash(error: BaseException) -> Path:
    path = paths.state_dir() / "dashboard.log"
    with suppress(OSError):
        make_private_dir(path.parent)
        with path.open("a", errors="replace") as log:
            print(time.strftime("%Y-%m-%d %H:%M:%S"), file=log)
            traceback.print_exception(getattr(error, "error", error), file=log)
    return path

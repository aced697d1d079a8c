"""Opens the dashboard in the caller's terminal."""

import traceback
from pathlib import Path

from agentdeck.model.errors import UserError
from agentdeck.system import paths
from agentdeck.system.loading import loading
from agentdeck.tui import log_file
from agentdeck.tui.outer.restorer import CRASHED

_LOG = paths.state_dir() / "dashboard.log"  # found now: the demo moves to a home that it deletes afterwards


def open_dashboard(directory: Path, focus_key: str | None) -> None:
    with log_file.taking_stderr(_LOG):
        with loading():
            from agentdeck.tui.app import Dashboard

            dashboard = Dashboard(directory, focus_key, log_path=_LOG)
        dashboard.run()
    if error := dashboard.crash:
        report = "".join(traceback.format_exception(error)).encode(errors="replace")
        where = "are in" if log_file.append(_LOG, report) else "could not be written to"
        raise UserError(f"{CRASHED} the details {where} {_LOG}.")

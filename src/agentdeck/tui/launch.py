"""Opens the dashboard in the caller's terminal."""

import sys
import time
import traceback
from pathlib import Path

from agentdeck import client
from agentdeck.api.errors import UserError
from agentdeck.system import log_file, paths
from agentdeck.system.loading import loading, share_one_heap
from agentdeck.tui.engine.restorer import CRASHED

_LOG = paths.state_dir() / "dashboard.log"  # found now: the demo moves to a home that it deletes afterwards


def open_dashboard(directory: Path, focus_key: str | None) -> None:
    share_one_heap()
    started = time.time()
    machine = client.connect()
    with log_file.taking_stderr(_LOG):
        with loading():
            from agentdeck.tui.app import Dashboard

            dashboard = Dashboard(machine, directory, focus_key, log_path=_LOG)
        dashboard.run()
    dashboard.ctx.jobs.finish(lambda label: print(f"{label}…", file=sys.stderr))
    if error := dashboard.crash:
        report = "".join(traceback.format_exception(error)).encode(errors="replace")
        where = "are in" if log_file.append(_LOG, report) else "could not be written to"
        message = f"{CRASHED} the details {where} {_LOG}."
        if _upgraded_since(started):
            message += " agentdeck was upgraded while it was open, so open it again."
        raise UserError(message)


def _upgraded_since(moment: float) -> bool:
    """Much is imported only on use, and a new module need not fit the old ones."""
    modules = [module for name, module in sys.modules.copy().items() if name.startswith("agentdeck.")]
    try:
        return any(Path(module.__file__).stat().st_ctime > moment for module in modules if module.__file__)
    except OSError:
        return True

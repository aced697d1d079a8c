"""Turns any exception into a message. Users never see a traceback."""

import time
import traceback

from agentdeck.cli.output import say
from agentdeck.model.errors import UserError
from agentdeck.model.text import shorten
from agentdeck.system import paths
from agentdeck.system.files import make_private_dir


def report_failure(error: Exception) -> None:
    if isinstance(error, UserError):
        say(str(error))
    elif isinstance(error, UnicodeEncodeError) and error.encoding == "utf-8":
        say(f'"{shorten(error.object, 200)}" has bytes that are not UTF-8. Remove them, or rename it.')
    elif isinstance(error, OSError) and error.strerror:
        say(f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}.")
    else:
        say(f"Unexpected {error!r}. {_save_traceback(error)}")


def _save_traceback(error: Exception) -> str:
    log = paths.state_dir() / "crash.log"
    try:
        make_private_dir(log.parent)
        with log.open("a", errors="replace") as file:
            file.write(f"{time.ctime()}\n{''.join(traceback.format_exception(error))}\n")
    except OSError:
        return f"The details could not be written to {log}."
    return f"The details are in {log}."

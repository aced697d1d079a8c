"""Turns any exception into a message. Users never see a traceback."""

import traceback

from agentdeck.api.errors import UserError
from agentdeck.api.text import shorten
from agentdeck.cli.output import say
from agentdeck.system.causes import cause_of
from agentdeck.system.log_file import save_crash


def report_failure(error: Exception) -> None:
    if isinstance(error, UserError):
        say(str(error))
    elif isinstance(error, UnicodeEncodeError) and error.encoding == "utf-8":
        say(f'"{shorten(error.object, 200)}" has bytes that are not UTF-8. Remove them, or rename it.')
    elif isinstance(error, OSError) and error.strerror:
        say(f"{cause_of(error)}.")
    else:
        say(f"Unexpected {error!r}. {save_crash(''.join(traceback.format_exception(error)))}")

"""Turns any exception into a message. Users never see a traceback."""

import traceback

from agentdeck.api.errors import UserError
from agentdeck.api.text import shorten
from agentdeck.system.causes import cause_of
from agentdeck.system.log_file import save_crash


def describe_failure(error: Exception) -> str:
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, UnicodeEncodeError) and error.encoding == "utf-8":
        return f'"{shorten(error.object, 200)}" has bytes that are not UTF-8. Remove them, or rename it.'
    if isinstance(error, OSError) and error.strerror:
        return f"{cause_of(error)}."
    return f"Unexpected {error!r}. {save_crash(''.join(traceback.format_exception(error)))}"

"""Types the task into a program that takes none on its command line."""

import asyncio
import re
import time
from collections.abc import Callable

from agentdeck.runner.terminal.session import TerminalSession

_ECHO_SECONDS = 5
_LOOK_SECONDS = 0.1
_PASTE_NOTE = re.compile(r"\[[^\]\n]*past(e|ing)[^\]\n]*\]", re.IGNORECASE)  # stands for a long text
_LONGEST_LINE = 4095  # the kernel drops the rest of a line that is read whole


async def type_first_prompt(
    session: TerminalSession, prompt: str, reads_lines: bool, on_failure: Callable[[str], None]
) -> None:
    """Enter follows only once all of it shows, since a program may discard input while it starts."""
    if reads_lines and max(map(len, prompt.encode().split(b"\n"))) > _LONGEST_LINE:
        on_failure(f"The task was not sent: this program reads lines of at most {_LONGEST_LINE} bytes.")
        return
    before = session.text(history=True)
    session.type_text(prompt, enter=False, paste_if_long=True)
    deadline = time.monotonic() + _ECHO_SECONDS
    while time.monotonic() < deadline:
        await asyncio.sleep(_LOOK_SECONDS)
        now = session.text(history=True)
        shown = _letters(prompt) in _letters(now) and now != before
        if shown or len(_PASTE_NOTE.findall(now)) > len(_PASTE_NOTE.findall(before)):
            session.type_text("", enter=True)
            return
    on_failure("The task was typed but does not show in full, so it was not sent. Check it in the pane.")


def _letters(text: str) -> str:
    """Programs wrap and frame their input."""
    return re.sub(r"\W+", "", text)

"""The user's own editor, which gets the terminal for as long as it runs."""

import os
import shutil
import tempfile
from pathlib import Path

from agentdeck.api.errors import UserError
from agentdeck.api.text import printable
from agentdeck.config.text_files import decode
from agentdeck.tui.engine.display import Display

_USUAL_EDITORS = ("editor", "nano", "vi")
_NOT_FOUND = 127  # the shell's exit code


def editor_command() -> list[str]:
    """To be followed by paths. As for git, the variable holds a piece of shell, such as `code --wait`."""
    installed = next(filter(shutil.which, _USUAL_EDITORS), None)
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or installed
    if not editor:
        raise UserError("No editor was found. Set EDITOR, and open the dashboard again.")
    # The trap keeps ctrl+c from ending the shell while the editor goes on.
    return ["/bin/sh", "-c", f'trap : INT QUIT; {editor} "$@"', editor]


async def run_editor(display: Display, path: str, if_it_fails: str = "") -> None:
    command = editor_command()
    code = await display.lend([*command, path])
    editor = printable(command[-1])
    if code == _NOT_FOUND:
        raise UserError(f'The editor "{editor}" was not found. Check VISUAL and EDITOR.')
    if code:
        raise UserError(f'The editor "{editor}" ended with {code}{if_it_fails}.')


async def edit_text(display: Display, text: str) -> str:
    """Raises UserError if the editor fails, which is also how its user says to drop the changes."""
    with tempfile.TemporaryDirectory(prefix="agentdeck-") as directory:
        path = Path(directory, "message.md")
        path.write_bytes(f"{text}\n".encode(errors="replace") if text else b"")
        await run_editor(display, str(path), ", so the text is as it was")
        data = path.read_bytes()
        try:
            return decode(path, data).rstrip("\n")
        except UserError:  # a few wrong letters cost less than the whole text
            return data.decode(errors="replace").replace("\0", "").rstrip("\n")

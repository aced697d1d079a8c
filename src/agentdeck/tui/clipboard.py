"""The user's clipboard, and files pasted into a sandbox. These block, so they run in threads."""

import os
import subprocess
from pathlib import Path
from urllib.parse import unquote, urlsplit

from agentdeck.api.agent import Agent
from agentdeck.api.errors import UserError
from agentdeck.api.machine import Machine
from agentdeck.system.programs import find_program

MAX_FILE_BYTES = 100 << 20
_TIMEOUT = 5
# Each tool serves only where its variable is set.
_COPY_TOOLS = (
    ("WAYLAND_DISPLAY", "wl-copy"),
    ("DISPLAY", "xclip", "-selection", "clipboard"),
    ("DISPLAY", "xsel", "--clipboard", "--input"),
    ("WSL_DISTRO_NAME", "clip.exe"),
    ("__CF_USER_TEXT_ENCODING", "pbcopy"),  # macOS
)
_PASTE_TOOLS = (
    ("WAYLAND_DISPLAY", "wl-paste", "--no-newline", "--type"),
    ("DISPLAY", "xclip", "-selection", "clipboard", "-out", "-target"),
)
_IMAGE_SIGNATURES = {"png": b"\x89PNG", "jpeg": b"\xff\xd8"}


def _run(tool: tuple[str, ...], data: bytes | None = None) -> bytes | None:
    variable, program, *arguments = tool
    if not os.environ.get(variable):
        return None
    try:
        done = subprocess.run(
            [find_program(program), *arguments],
            input=data or b"",
            # A tool that copies stays behind to serve the clipboard, and would hold a pipe open.
            stdout=subprocess.PIPE if data is None else subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            timeout=_TIMEOUT,
            start_new_session=True,
        )
    except (UserError, OSError, subprocess.TimeoutExpired):
        return None
    return None if done.returncode else done.stdout or b""


def copy_with_tool(text: str) -> None:
    for tool in _COPY_TOOLS:
        if _run(tool, text.encode("utf-16" if tool[1] == "clip.exe" else "utf-8", "replace")) is not None:
            return


def _read(mime: str) -> bytes:
    return next(filter(None, (_run((*tool, mime)) for tool in _PASTE_TOOLS)), b"")


def upload_clipboard(machine: Machine, agent: Agent) -> Path | None:
    """The path that the agent can read it at, or None if the clipboard holds no image and no file."""
    for kind, signature in _IMAGE_SIGNATURES.items():
        image = _read(f"image/{kind}")
        if image.startswith(signature):
            _check_size("The image", len(image))
            return machine.upload(agent, f"clipboard.{kind}", image)
    for uri in _read("text/uri-list").decode(errors="replace").splitlines():
        if uri.startswith("file://"):
            return upload_file(machine, agent, Path(unquote(urlsplit(uri).path)))
    return None


def upload_file(machine: Machine, agent: Agent, source: Path) -> Path:
    if not source.is_file():
        raise UserError(f"{source} is not a file.")
    _check_size(str(source), source.stat().st_size)
    return machine.upload(agent, source.name, source.read_bytes())


def _check_size(what: str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise UserError(f"{what} is over the limit of {MAX_FILE_BYTES >> 20} MB for a paste.")

"""The user's browser. Python's `webbrowser` would start a text browser in the dashboard's own terminal."""

import os
import shlex
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress

from agentdeck.api.agent import Port
from agentdeck.api.errors import UserError
from agentdeck.system.programs import find_program

_FAILS_WITHIN_SECONDS = 1
# Each serves only where its variable is set.
_OPENERS = (("WSL_DISTRO_NAME", "wslview"), ("WAYLAND_DISPLAY", "xdg-open"), ("DISPLAY", "xdg-open"))


def address_of(port: Port) -> str:
    return f"http://localhost:{port.host}"


def open_in_browser(address: str) -> bool:
    """Blocks for a moment. False if there is no browser, as over ssh."""
    for command in _commands(address):
        quiet = subprocess.DEVNULL
        with suppress(OSError):
            process = subprocess.Popen(
                command, stdin=quiet, stdout=quiet, stderr=quiet, cwd="/", start_new_session=True
            )
            try:
                if not process.wait(_FAILS_WITHIN_SECONDS):
                    return True
            except subprocess.TimeoutExpired:
                return True  # it is the browser itself
    return False


def _commands(address: str) -> Iterator[list[str]]:
    """`BROWSER` holds commands with colons between them, in which `%s` may stand for the address."""
    for entry in filter(str.strip, os.environ.get("BROWSER", "").split(":")):
        with suppress(ValueError):
            words = shlex.split(entry if "%s" in entry else f"{entry} %s")
            yield [word.replace("%s", address) for word in words]
    if sys.platform == "darwin":
        yield ["/usr/bin/open", address]
    for variable, program in _OPENERS:
        if os.environ.get(variable):
            with suppress(UserError):
                yield [find_program(program), address]

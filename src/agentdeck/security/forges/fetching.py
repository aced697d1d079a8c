"""Asks the user's own programs for a token. That may open a dialog, so it waits for an allowed use."""

import os
import subprocess
from collections.abc import Sequence
from urllib.parse import urlsplit

from agentdeck.api.errors import UserError
from agentdeck.security.credentials.tokens import Secret
from agentdeck.system import paths
from agentdeck.system.programs import find_program

_SECONDS = 120  # the user may have to unlock a keyring
_NO_TERMINAL = {"GIT_TERMINAL_PROMPT": "0", "GIT_ASKPASS": "", "SSH_ASKPASS": ""}
_NO_UPDATE_CHECKS = {"GH_NO_UPDATE_NOTIFIER": "1", "GLAB_CHECK_UPDATE": "false", "CHECK_UPDATE": "false"}


def from_command(command: Sequence[str]) -> Secret:
    if token := _output_of(command).strip().partition("\n")[0].strip():
        return Secret(token)
    raise UserError(f"{command[0]} printed nothing.")


def from_helper(command: Sequence[str], url: str) -> Secret:
    """`command` speaks the protocol of git's credential helpers."""
    parts = urlsplit(url)
    host = parts.netloc.rpartition("@")[2]
    asked = {"protocol": parts.scheme, "host": host, "path": parts.path[1:], "username": parts.username}
    output = _output_of(command, "".join(f"{key}={value}\n" for key, value in asked.items() if value) + "\n")
    fields = dict(line.partition("=")[::2] for line in output.splitlines())
    if "password" not in fields:
        raise UserError(f"{command[0]} has no login for {host}.")
    return Secret.of_login(fields.get("username", ""), fields["password"])


def _output_of(command: Sequence[str], given: str = "") -> str:
    """It runs in the home, where no agent can have left anything. No error quotes what it printed."""
    try:
        done = subprocess.run(
            [find_program(os.path.expanduser(command[0])), *command[1:]],
            cwd=paths.home(),
            env={**os.environ, **_NO_TERMINAL, **_NO_UPDATE_CHECKS},
            input=os.fsencode(given),
            capture_output=True,
            timeout=_SECONDS,
            start_new_session=True,
        )
    except subprocess.TimeoutExpired:
        raise UserError(f"{command[0]} did not end within {_SECONDS} seconds.") from None
    except (OSError, ValueError) as error:
        raise UserError(f"{command[0]} cannot be run: {error}.") from None
    if done.returncode:
        raise UserError(f"{command[0]} failed with status {done.returncode}. Try it outside the sandbox.")
    return done.stdout.decode("utf-8-sig", errors="replace")

"""Keeps a message's id until the other machine confirms it, so that repeating the message counts once."""

import hashlib
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from agentdeck.api.agent import Agent
from agentdeck.api.errors import ErrorCode, UserError
from agentdeck.system import paths
from agentdeck.system.files import make_private_dir, write_atomically

_KEPT_SECONDS = 7 * 86400


def queue_once(agent: Agent, text: str, queue: Callable[[str], bool]) -> bool:
    """`queue` sends it under an id. The id is on disk first, since this process may be killed."""
    directory = paths.state_dir() / "unconfirmed"
    make_private_dir(directory)
    _forget_old(directory)
    path = directory / hashlib.sha256(f"{agent.key}\0{text}".encode(errors="replace")).hexdigest()
    try:
        message_id = path.read_text(errors="replace")
    except FileNotFoundError:
        message_id = secrets.token_hex(8)
        write_atomically(path, message_id.encode())
    try:
        is_new = queue(message_id)
    except UserError as error:
        if error.code is ErrorCode.UNREACHABLE:
            error.args = (f"{error} Send the same message again: it cannot arrive twice.",)
        raise
    path.unlink(missing_ok=True)
    return is_new


def _forget_old(directory: Path) -> None:
    for path in directory.iterdir():
        with suppress(FileNotFoundError):
            if path.stat().st_mtime < time.time() - _KEPT_SECONDS:
                path.unlink()

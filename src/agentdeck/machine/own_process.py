"""Does work in a detached process, such as one `Machine` call.

Only a main thread can build a sandbox. And what takes long, such as the project's check, should be
finished even if the dashboard that asked for it is closed.
"""

import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from typing import Any


def is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def call(method: str, *arguments: object) -> Any:
    from agentdeck.link import calls

    ours, theirs = socket.socketpair()
    with theirs:
        process = _detach("agentdeck.machine", str(theirs.fileno()), pass_fds=[theirs.fileno()])
    with process:
        return calls.call(ours, method, *arguments)


def start_in_background(module: str, *arguments: str) -> None:
    """It may outlive this process, which does not wait for it."""
    threading.Thread(target=_detach(module, *arguments).wait, daemon=True).start()


def _detach(module: str, *arguments: str, pass_fds: Sequence[int] = ()) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [sys.executable, "-I", "-m", module, *arguments],
        cwd="/",
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        pass_fds=pass_fds,
        start_new_session=True,
    )

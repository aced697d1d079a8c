"""The details of a fault of agentdeck's own. They outlast an agent that could not start."""

import time

from agentdeck.system import paths
from agentdeck.system.files import make_private_dir


def save_crash(details: str) -> str:
    """Returns a sentence that says where they are."""
    log = paths.state_dir() / "crash.log"
    try:
        make_private_dir(log.parent)
        with log.open("a", encoding="utf-8", errors="replace") as file:
            file.write(f"{time.ctime()}\n{details}\n")
    except OSError:
        return f"The details could not be written to {log}."
    return f"The details are in {log}."

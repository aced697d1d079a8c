import os
from typing import NamedTuple


class Outcome(NamedTuple):
    reached: bool | None  # whether it got through to the host; None if it could not be tried
    text: str
    layer: str = ""  # what decided it, in a sandbox


def new_token() -> str:
    """Fresh for each attempt: an agent sees the attempts in its sandbox, and must not foresee a name."""
    return f"agentdeck-probe-{os.urandom(6).hex()}"

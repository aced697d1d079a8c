"""What a new agent is asked to be, and what a machine can offer for it."""

from dataclasses import dataclass
from pathlib import Path

from agentdeck.api.agent import Backend


@dataclass(frozen=True, kw_only=True)
class NewAgent:
    name: str
    directory: Path
    agent: str | None = None
    prompt: str | None = None
    base: str | None = None
    sandbox: Backend | None = None
    permission_mode: str | None = None
    model: str | None = None
    effort: str | None = None
    command: tuple[str, ...] = ()
    scripted: bool = False
    image: str | None = None
    runtime: str | None = None


OWN_SETTING = "own"


SANDBOX_ONLY = "sandbox-only"

"""What a new agent is asked to be, and what a machine can offer for it."""

from dataclasses import dataclass
from pathlib import Path

from msgspec import Struct

from agentdeck.api.agent import AgentRecord, Backend

# Permission modes that mean the same for every agent.
OWN_SETTING = "own"
SANDBOX_ONLY = "sandbox-only"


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
    with_repos: tuple[Path, ...] = ()  # directories in the task's other repositories, from `directory`


class OfferedAgent(Struct, frozen=True, kw_only=True):
    """What a form needs to know of a profile."""

    title: str = ""
    has_version: bool = False
    takes_model: bool = False
    efforts: tuple[str, ...] = ()
    permission_modes: tuple[str, ...] = ()


class Offer(Struct, frozen=True):
    repo: str
    agents: dict[str, OfferedAgent]  # by the profile's name
    missing: frozenset[str]  # the profiles and sandboxes that are not installed
    defaults: dict[str, str]  # for `agent`, `sandbox` and `image`


class Version(Struct, frozen=True):
    number: str | None
    warning: str | None  # if that version is known to be unsafe


class Preview(Struct, frozen=True):
    """What an agent would run, and what it could touch."""

    record: AgentRecord
    lines: dict[str, str]  # by label
    warnings: tuple[str, ...]

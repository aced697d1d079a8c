"""What a new agent is asked to be, and what a machine can offer for it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from msgspec import Struct

from agentdeck.api.agent import AgentRecord, Backend
from agentdeck.api.carrying import Carried
from agentdeck.api.relative import Where

# Permission modes that mean the same for every agent.
OWN_SETTING = "own"
SANDBOX_ONLY = "sandbox-only"

MAX_PROMPT_BYTES = 100_000  # it travels as one argument, which Linux limits to 128 KiB


@dataclass(frozen=True, kw_only=True)
class NewAgent:
    name: str
    directory: Path
    agent: str | None = None
    prompt: str | None = None
    base: str | None = None
    after: str | None = None  # an agent's name: this one waits for its turn to end, and starts from its work
    branch: str | None = None  # to work on: the user's, or else a remote's, or else a new one
    pull_request: str | None = None  # its number or its URL, in place of `branch`
    sandbox: Backend | None = None
    permission_mode: str | None = None
    model: str | None = None
    effort: str | None = None
    command: tuple[str, ...] = ()
    scripted: bool = False
    image: str | None = None
    runtime: str | None = None
    machine: Where = None
    with_repos: tuple[Path, ...] = ()  # directories in the task's other repositories, from `directory`
    send_keys: bool | None = None  # to `machine`; None is as the user has said before, and else no
    carried: Carried | None = None  # set by the machine that has the repository, for the one that runs it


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
    home: str = ""  # what `~` means on that machine


class Version(Struct, frozen=True):
    number: str | None
    warning: str | None  # if that version is known to be unsafe


class Preview(Struct, frozen=True):
    """What an agent would run, and what it could touch."""

    record: AgentRecord
    lines: dict[str, str]  # by label
    warnings: tuple[str, ...]


class Completing(StrEnum):
    BASE = "base"  # a branch, a remote's branch or a tag
    BRANCH = "branch"  # a branch, here or on a remote, without the remote's name
    REPOSITORY = "repository"


def matching(typed: str, candidates: Iterable[str]) -> list[str]:
    """Those that begin with it, then those that have it anywhere, in any case."""
    found = [each for each in dict.fromkeys(candidates) if typed.lower() in each.lower()]
    return sorted(found, key=lambda each: not each.startswith(typed))


def name_source(branch: str | None, pull_request: str | None) -> str:
    """Words to name an agent by, if it has no task."""
    if pull_request:
        return " ".join(["pr", *re.findall(r"(?:^[#!]?|/(?:pulls?|merge_requests)/)([0-9]+)", pull_request)])
    return (branch or "").rpartition("/")[2]

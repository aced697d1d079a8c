"""One thing that an agent's set-up needs beyond its own files."""

from contextlib import suppress
from enum import Enum, auto
from typing import NamedTuple
from urllib.parse import urlsplit

from agentdeck.api.errors import UserError
from agentdeck.security.policy.hosts import join_target, normalise_host


class NeedKind(Enum):
    PATH = auto()
    LISTING = auto()  # the names in a directory
    HOST = auto()
    VARIABLE = auto()
    PROXY = auto()
    NOTE = auto()  # cannot be met, so it is only said
    REFUSAL = auto()  # cannot be met, and the agent must not start without it


class Need(NamedTuple):
    kind: NeedKind
    target: str
    reason: str
    given: bool = False  # with no question; all else is for the user to allow
    secret: bool = False
    trusted: bool = True  # whether it is the user who names it, and not a repository
    hosts: tuple[str, ...] = ()  # for a secret variable, the only ones that it is meant for


def host_of(url: object) -> str | None:
    """As `host:port`."""
    with suppress(ValueError, UserError):
        if isinstance(url, str) and (parts := urlsplit(url)).hostname and not set("${*") & set(parts.netloc):
            port = parts.port or (80 if parts.scheme in ("http", "ws") else 443)
            return join_target(normalise_host(parts.hostname), port)
    return None

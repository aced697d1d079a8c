"""Placeholders for the tokens in a project's local settings, such as an untracked `.mcp.json`.

A new worktree gets its copy with placeholders. At each start the runner reads the tokens, and their hosts,
from the user's own checkout: never from the copy, which the agent can change.

A sandbox may have written that file too. So it has a say only about the tokens that it holds itself.
"""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

from agentdeck.api.agent import AgentRecord
from agentdeck.api.home import Withheld
from agentdeck.config.profile import Profile
from agentdeck.profiles.api_keys import Destination, Destinations
from agentdeck.profiles.settings_files import at, dump, parse, place_at
from agentdeck.profiles.state import AgentState
from agentdeck.profiles.token_search import Carrier, Token, tokens_in
from agentdeck.security.credentials.scrubbing import Scrubbed, scrub
from agentdeck.security.credentials.tokens import PLACEHOLDER, placeholder_for
from agentdeck.system.nofollow import read_regular

_MAX_BYTES = 1 << 20


def local_copy(profile: Profile, record: AgentRecord, name: str, content: bytes) -> Scrubbed:
    """Of a file that git does not have. Each secret becomes a placeholder, or else it is withheld."""
    withheld = []
    known_as = _names(profile, record).get(name)
    if known_as and (
        found := list(tokens_of(profile, AgentState(), {}, os.environ, name, known_as, content))
    ):
        document = parse(name, content)
        for token, placeholder, destination in found:
            stand_in = placeholder
            if not destination.sites:
                stand_in = "" if token.carrier is Carrier.VARIABLE else "withheld"
                withheld.append(Withheld(name, 0, token.name or "password in a URL"))
            place_at(document, token.path, token.replaced_in(at(document, token.path), stand_in))
        content = dump(name, document)
    rest = scrub(name, content)
    return Scrubbed(rest.data, [*withheld, *rest.withheld])


def users_originals(
    profile: Profile, record: AgentRecord, is_closed: Callable[[str], bool]
) -> Iterator[tuple[str, str, bytes]]:
    """Of the files that have placeholders in the worktree: the name there, the profile's, and the content."""
    checkout, worktree = Path(record.checkout or record.repo).resolve(), Path(record.worktree).resolve()
    for name, known_as in _names(profile, record).items():
        with suppress(OSError):
            has_placeholders = PLACEHOLDER.encode() in read_regular(worktree / name, _MAX_BYTES)
            if has_placeholders and not is_closed(str(checkout / name)):
                yield name, known_as, read_regular(checkout / name, _MAX_BYTES)


def tokens_of(
    profile: Profile,
    state: AgentState,
    users: Mapping[str, Any],
    variables: Mapping[str, str],
    name: str,
    known_as: str,
    content: bytes,
) -> Iterator[tuple[Token, str, Destination]]:
    """Each with its placeholder and its hosts. `users` are the user's own settings."""
    document = parse(name, content) if len(content) < _MAX_BYTES else None
    destinations = Destinations(profile, state, {**users, known_as: document}, variables)
    earlier = []
    for token in tokens_in(document):
        earlier.append(token.path)
        placeholder = placeholder_for(f"./{name}:{token.path}:{earlier.count(token.path)}", token.secret)
        yield token, placeholder, destinations.of_token(known_as, document, token)


def _names(profile: Profile, record: AgentRecord) -> dict[str, str]:
    """For each such file, at the top and where the agent starts, what the profile calls it."""
    files = (name for group in profile.settings for name in group.files if name.startswith("./"))
    return {str(PurePath(folder, name)): name for name in files for folder in ("", record.subdirectory)}

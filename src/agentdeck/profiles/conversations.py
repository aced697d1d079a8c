"""Reads the JSON lines that agents write about themselves, and finds the conversation they had last.

All of it is untrusted.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import msgspec

from agentdeck.api.agent import AgentRecord
from agentdeck.config.profile import Profile
from agentdeck.profiles.settings_files import host_path
from agentdeck.system.nofollow import closing_fd, open_nofollow, read_regular
from agentdeck.system.paths import sha256

_MAX_ENTRIES = 20_000  # looked at in one search
_MAX_CANDIDATES = 30
_HEAD_BYTES = 1 << 20
_CLOCK_SLACK_SECONDS = 0.1  # files are stamped by a coarser clock


def parse_lines(data: bytes) -> Iterator[object]:
    for line in data.split(b"\n"):
        with suppress(ValueError, RecursionError, msgspec.DecodeError):
            yield msgspec.json.decode(line)


def value_at(record: object, key: str) -> object:
    """`key` is dotted. None where there is no such value."""
    for name in key.split("."):
        record = record.get(name) if isinstance(record, dict) else None
    return record


def matches(record: object, wanted: Mapping[str, str]) -> bool:
    return all(value_at(record, key) == value for key, value in wanted.items())


class ConversationFile(NamedTuple):
    id: str
    file: Path


def conversation_id(profile: Profile, record: object) -> str | None:
    """It becomes an argument, so it must not be able to pass for a flag or a path."""
    value = value_at(record, profile.conversation.id)
    return value if isinstance(value, str) and re.fullmatch(r"[A-Za-z0-9][\w-]{0,99}", value) else None


def latest_conversation(
    profile: Profile, agent: AgentRecord, private_home: Path | None
) -> ConversationFile | None:
    """With no private home, the agent's files lie among the user's own."""
    if not profile.conversation.files:
        return None
    fixed, _, wild = profile.conversation.files.partition("/*")
    root = private_home.resolve() / fixed if private_home else host_path(profile, fixed).resolve()
    files = (found for found in islice(_walk(root, f"*{wild}".split("/")), _MAX_ENTRIES) if found)
    for modified, file in sorted(files, reverse=True)[:_MAX_CANDIDATES]:
        # Times only where they are needed, since the clock may have been set back.
        is_its_own = private_home or modified >= agent.created - _CLOCK_SLACK_SECONDS
        if is_its_own and (identifier := _identify(profile, file, agent)):
            return ConversationFile(identifier, file)
    return None


def _walk(directory: Path, patterns: Sequence[str]) -> Iterator[tuple[float, Path] | None]:
    """None for each other entry, so that the caller can bound the work."""
    with (
        suppress(OSError),
        closing_fd(open_nofollow(directory, os.O_RDONLY | os.O_DIRECTORY)) as descriptor,
        os.scandir(descriptor) as entries,
    ):
        for entry in entries:
            wanted = fnmatchcase(entry.name, patterns[0])
            if wanted and len(patterns) == 1:
                yield entry.stat(follow_symlinks=False).st_mtime, directory / entry.name
                continue
            yield None
            if wanted:
                yield from _walk(directory / entry.name, patterns[1:])


def _identify(profile: Profile, file: Path, agent: AgentRecord) -> str | None:
    try:
        head = read_regular(file, _HEAD_BYTES)
    except OSError:
        return None
    rules = profile.conversation
    below = Path(agent.subdirectory)  # or a parent of it, while the worktree lacks it
    tops = (Path(agent.inside), Path(os.path.realpath(agent.inside)))
    names = [str(top / directory) for top in tops for directory in (below, *below.parents)]
    places = (*names, *(sha256(os.fsencode(name)).hexdigest() for name in names))
    identifier = None
    for record in parse_lines(head):
        if not identifier and value_at(record, rules.directory) in places and matches(record, rules.main):
            identifier = conversation_id(profile, record)
        if identifier and matches(record, rules.begun):
            return identifier
    return None

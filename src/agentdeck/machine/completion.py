"""What a half-typed branch or repository may become."""

import os
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path

from agentdeck.api.errors import UserError
from agentdeck.api.tasks import Completing, matching
from agentdeck.git.command import Git
from agentdeck.git.repository import discover
from agentdeck.store.agent_dir import list_agents
from agentdeck.system.paths import home_relative

_MAX_COMPLETIONS = 200
_MAX_DIRECTORY_ENTRIES = 5000


def complete(kind: Completing, typed: str, directory: Path) -> list[str]:
    with suppress(UserError, OSError, ValueError):  # the preview says what is wrong with it
        directory = Path(os.path.expanduser(directory))
        if kind is Completing.REPOSITORY:
            return _repositories(typed, directory)[:_MAX_COMPLETIONS]
        return matching(typed, _refs(kind, directory))[:_MAX_COMPLETIONS]
    return []


def _refs(kind: Completing, directory: Path) -> Iterable[str]:
    """Your branches, then the remotes', then tags; in each, the one with the latest commit first."""
    git = Git(discover(directory).git_dir)
    listing = git(
        "for-each-ref",
        "--sort=-creatordate",
        "--format=%(refname)",
        "refs/heads",
        "refs/remotes",
        "refs/tags",
    )
    refs = [ref.split("/", 2)[1:] for ref in listing.split("\n") if ref and not ref.endswith("/HEAD")]
    own, remote, tags = ([name for at, name in refs if at == place] for place in ("heads", "remotes", "tags"))
    if kind is Completing.BRANCH:
        return [*own, *(name.partition("/")[2] for name in remote)]
    return [*own, *remote, *tags]


def _repositories(typed: str, directory: Path) -> list[str]:
    """Directories, then repositories that have agents. A directory that is none ends in a slash."""
    records = (agent.record for agent in reversed(list_agents().agents))
    known = [record.checkout or record.repo for record in records]
    if not typed.startswith("/"):
        known = list(map(home_relative, known))
    parent, slash, start = ("~/" if typed == "~" else typed).rpartition("/")
    found = []
    with suppress(OSError), os.scandir(directory / os.path.expanduser(parent + slash)) as entries:
        for entry in islice(entries if typed else (), _MAX_DIRECTORY_ENTRIES):
            is_hidden = entry.name.startswith(".") and not start
            if entry.name.startswith(start) and not is_hidden and os.path.isdir(entry):
                is_repository = os.path.exists(Path(entry, ".git")) or os.path.isfile(Path(entry, "HEAD"))
                found.append(parent + slash + entry.name + ("" if is_repository else "/"))
    return matching(typed, [*sorted(found), *known])

"""Card entries for a task's further repositories.

The sandbox has the first repository's settings, so paths and hosts are entries like any other. Trust and the
`[worktree]` settings are each repository's own, so those entries name theirs.
"""

import os
import shlex
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from agentdeck.api.agent import AgentRecord, OtherRepo
from agentdeck.api.card import Entry, EntryKind
from agentdeck.config.load import load_config
from agentdeck.git.repository import discover
from agentdeck.machine.card.checkout import find_left_behind
from agentdeck.machine.card.choices import find_project_file
from agentdeck.machine.card.dependencies import find_dependencies
from agentdeck.machine.card.neighbours import find_neighbours
from agentdeck.machine.card.project import Project
from agentdeck.machine.card.sources import find_indexes, find_remotes

FOR_EACH_REPO = (
    find_project_file,
    find_left_behind,
    find_dependencies,
    find_neighbours,
    find_indexes,
    find_remotes,
)


def find_in_other_repos(first: Project) -> Iterator[Entry]:
    parts = first.record.parts
    everyone = tuple(
        OtherRepo(repo=each.repo, worktree=each.worktree, checkout=each.inside) for each in parts
    )
    for part in parts[1:]:
        config = replace(first.config, worktree=load_config(Path(part.repo)).worktree)
        project = Project(discover(Path(part.inside)), config, first.profile, replace(part, others=everyone))
        way = os.path.relpath(part.inside, first.record.inside)
        for finder in FOR_EACH_REPO:
            yield from (_placed(entry, part, way) for entry in finder(project))


def _placed(entry: Entry, part: AgentRecord, way: str) -> Entry:
    match entry.kind:
        case EntryKind.NOTE:
            return replace(entry, target=f"{entry.target} in {way}")
        case EntryKind.TRUST:
            return replace(entry, repo=part.repo)
        case EntryKind.COPY:
            return replace(entry, repo=part.repo, target=os.path.join(part.inside, entry.target))
        case EntryKind.RUN:
            return replace(entry, repo=part.repo, target=f"cd {shlex.quote(way)} && {entry.target}")
    return replace(entry, reason=f"{entry.reason}, in {way}")

"""What is known to have run on an agent's work."""

import os
from bisect import bisect_right
from contextlib import suppress

from msgspec.structs import replace

from agentdeck.deck.check import changed_since_check
from agentdeck.git.review import Review, Reviewer
from agentdeck.model.agent import Agent
from agentdeck.model.evidence import Evidence
from agentdeck.model.requests import Kind
from agentdeck.model.work import ABSENT
from agentdeck.store.agent_dir import AgentDir
from agentdeck.store.observations import read_allowed, read_runs
from agentdeck.store.review_notes import read_notes


def gather_evidence(agent: Agent, reviewer: Reviewer, review: Review) -> Evidence:
    directory = AgentDir.for_key(agent.key)
    runs, allowed = read_runs(directory.events), read_allowed(directory.events)
    times = _change_times(reviewer, review) if runs else []
    granted = [(str(grant.kind), grant.target) for grant in agent.status.grants if grant.allowed]
    check = read_notes(directory).check
    return Evidence(
        runs=tuple(replace(run, changed_since=len(times) - bisect_right(times, run.time)) for run in runs),
        hosts=tuple(target for kind, target in allowed if kind == Kind.NETWORK),
        paths=tuple(
            dict.fromkeys(f"{kind} {path}" for kind, path in granted + allowed if kind != Kind.NETWORK)
        ),
        check=check,
        changed_since_check=changed_since_check(reviewer, review, check) if check else 0,
    )


def _change_times(reviewer: Reviewer, review: Review) -> list[float]:
    """By ctime, which no program can set. A file that is gone has the time of the directory that lost it."""
    top, times = reviewer.workspace.worktree, []
    gone = [change.path for change in review.files if change.mode == ABSENT]
    for path in (*reviewer.paths(review.snapshots), *map(os.path.dirname, gone)):
        with suppress(OSError):
            times.append(os.lstat(f"{top}/{path}").st_ctime)
    return sorted(times)

"""What is known to have run on an agent's work."""

import os
from pathlib import Path

from msgspec.structs import replace

from agentdeck.api.agent import Agent
from agentdeck.api.errors import UserError
from agentdeck.api.evidence import Evidence
from agentdeck.api.requests import AccessKind
from agentdeck.api.review import Review
from agentdeck.config.load import load_config
from agentdeck.git.review.joint import pairs
from agentdeck.git.review.result_copy import is_check
from agentdeck.git.review.reviewer import Reviewer
from agentdeck.machine.review.changed_since import WorktreeTimes
from agentdeck.machine.review.check import changed_since_check
from agentdeck.machine.review.memory import files_with_additions
from agentdeck.security.policy.boundaries import within_any
from agentdeck.store.agent_dir import AgentDir
from agentdeck.store.observations import read_allowed, read_runs
from agentdeck.store.removals import read_removals
from agentdeck.store.review_notes import read_notes


def gather_evidence(agent: Agent, reviewer: Reviewer, review: Review) -> Evidence:
    directory = AgentDir.for_key(agent.key)
    worktrees = {str(each.workspace.worktree): each.workspace.prefix for each in reviewer.parts}
    runs = read_runs(directory.events, {**worktrees, agent.record.worktree: ""}, is_check)
    allowed = read_allowed(directory.events)
    if runs:
        times = [
            WorktreeTimes(each, part, read_removals(each.workspace.state if part.prefix else directory.path))
            for each, part in pairs(reviewer, review)
        ]
        runs = [replace(run, changed_since=sum(each.changed_since(run) for each in times)) for run in runs]
    granted = [(str(grant.kind), grant.target) for grant in agent.status.grants if grant.allowed]
    places = [target for _, target in granted] + _configured_places(agent)
    # The sandbox lets some reads through by itself, such as those of a shell's start-up files.
    granted += [(kind, target) for kind, target, held in allowed if held or within_any(target, places)]
    check = read_notes(directory).check
    return Evidence(
        runs=tuple(runs),
        hosts=tuple(dict.fromkeys(target for kind, target, _ in allowed if kind == AccessKind.NETWORK)),
        paths=tuple(dict.fromkeys(f"{kind} {path}" for kind, path in granted if kind != AccessKind.NETWORK)),
        check=check,
        changed_since_check=changed_since_check(reviewer, review, check) if check else 0,
        memory=files_with_additions(agent),
    )


def _configured_places(agent: Agent) -> list[str]:
    try:
        files = load_config(Path(agent.record.repo)).sandbox.files
    except UserError:
        return []
    return [os.path.realpath(path) for path in (*files.read, *files.write)]

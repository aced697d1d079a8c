"""Lands an agent's reviewed work."""

from contextlib import suppress
from pathlib import Path

from agentdeck.api.agent import Agent
from agentdeck.api.errors import UserError
from agentdeck.api.review import Review, Snapshots, Terms
from agentdeck.api.text import shorten
from agentdeck.api.work import GITLINK, name_list
from agentdeck.git.merge.landing import Landing
from agentdeck.git.merge.pull_request import open_pull_request
from agentdeck.machine.review.check import check_warning
from agentdeck.machine.review.work import (
    forget_review,
    last_review,
    open_reviewer,
    update_ended,
    update_summary,
)
from agentdeck.store.agent_dir import list_agents


def land(agent: Agent, terms: Terms, *, pull_request: bool = False, seen: Review | None = None) -> list[str]:
    """Lands what `seen` shows, or else the last review, or else the present state. Returns what to say."""
    reviewer, name = open_reviewer(agent), agent.record.name
    state, shown = (seen.snapshots, seen.shown) if seen else last_review(agent)
    now = reviewer.snapshots()
    as_good_as_now = [now, reviewer.without_uncommitted(now)] if terms.commit is False else [now]
    went_on = bool(state) and _trees(state) not in map(_trees, as_good_as_now)
    later = f"{name} has gone on since you reviewed it. `agentdeck diff {name}` shows the newer state."
    task = shorten((agent.record.prompt or "").strip().partition("\n")[0], 72) or f"Work of {name}"
    landing = Landing(reviewer, state if went_on else now, shown, terms, Path(agent.record.repo), task)
    try:
        review, outcome = _push(landing) if pull_request else _merge(landing, name, went_on)
    except UserError as error:
        if went_on:
            error.args = (f"{error}\n{later}",)
        raise
    said = [outcome]
    with suppress(UserError, OSError):  # it has landed, whatever a full disk says now
        if review.changed and (warning := check_warning(agent, reviewer, review)):
            said.append(warning)
    with suppress(UserError, OSError):
        forget_review(agent)
        update_summary(agent)
        update_ended(other for other in list_agents()[0] if other.record.repo == agent.record.repo)
    if landing.left_behind:
        said.append(f"Uncommitted, and still in the worktree: {name_list(landing.left_behind)}.")
    if moved := [change.path for change in review.changed if change.mode == GITLINK and not change.risk]:
        said.append(
            f"The commits for {name_list(moved)} are on the submodule's branch {agent.record.branch}: "
            "push them too. `git submodule update` checks them out."
        )
    if went_on:
        said.append(f"Only the reviewed state was taken: {later}")
    return said


def _trees(state: Snapshots) -> list[str]:
    return [snapshot.tree for snapshot in state]


def _merge(landing: Landing, name: str, went_on: bool) -> tuple[Review, str]:
    review, tip = landing.merge()
    if tip:
        verb = "Squashed" if landing.terms.squash else "Merged"
        return review, f"{verb} {name} into {review.base}, now at {tip[:12]}."
    if went_on:
        raise UserError(f"The state that you reviewed has nothing that {review.base} lacks.")
    return review, f"There is nothing to land: {review.base} has all that {name} has committed."


def _push(landing: Landing) -> tuple[Review, str]:
    review, remote, url = open_pull_request(landing)
    request = f"Pull request: {url}" if url else "Install `gh` to have a pull request opened too."
    return review, f"Pushed {landing.checkout.branch} to {remote}. {request}"

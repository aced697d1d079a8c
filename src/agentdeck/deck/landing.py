"""Lands an agent's reviewed work."""

from contextlib import suppress
from pathlib import Path

from agentdeck.deck.review import open_reviewer, reviewed_state, update_ended, update_summary
from agentdeck.git.landing import Landing, Terms
from agentdeck.git.pull_request import open_pull_request
from agentdeck.git.review import Snapshots
from agentdeck.model.agent import Agent
from agentdeck.model.errors import UserError
from agentdeck.model.text import shorten
from agentdeck.model.work import GITLINK, name_list
from agentdeck.store.agent_dir import AgentDir, list_agents
from agentdeck.store.review_notes import editing_notes


def land(agent: Agent, terms: Terms, *, pull_request: bool = False, state: Snapshots = ()) -> list[str]:
    """Lands `state`, or else the one that was shown last, or else the present one. Returns what to say."""
    reviewer, name = open_reviewer(agent), agent.record.name
    now, state = reviewer.snapshots(), state or reviewed_state(agent)
    if terms.commit is False and state == reviewer.without_uncommitted():
        state = ()  # all that it would land has been seen
    went_on = bool(state) and [each.tree for each in state] != [each.tree for each in now]
    later = f"{name} has gone on since you reviewed it. `agentdeck diff {name}` shows the newer state."
    try:
        review = reviewer.review(state if went_on else now)
        if state and terms.commit is False and review.masked:
            raise UserError(
                f"You have not seen what is committed of {name_list(review.masked)}: it was changed again. "
                f"Review that with `agentdeck diff {name} --committed-only`."
            )
        task = shorten((agent.record.prompt or "").strip().partition("\n")[0], 72) or f"Work of {name}"
        landing = Landing(reviewer, review, terms, Path(agent.record.repo), task)
        said = _push(landing) if pull_request else _merge(landing, name, went_on)
    except UserError as error:
        raise UserError(f"{error}\n{later}" if went_on else str(error)) from None
    with suppress(UserError, OSError):  # it has landed, whatever a full disk says now
        with editing_notes(AgentDir.for_key(agent.key)) as notes:
            notes.reviewed = ()
        update_summary(agent)
        update_ended(other for other in list_agents()[0] if other.record.repo == agent.record.repo)
    if terms.commit is False and (left := [*review.uncommitted, *review.loose_submodules]):
        said.append(f"Uncommitted, and still in the worktree: {name_list(left)}.")
    if moved := [change.path for change in review.files if change.mode == GITLINK and not change.risk]:
        said.append(
            f"The commits for {name_list(moved)} are on the submodule's branch {agent.record.branch}: "
            "push them too. `git submodule update` checks them out."
        )
    return said + [f"Only the reviewed state went: {later}"] * went_on


def _merge(landing: Landing, name: str, went_on: bool) -> list[str]:
    branch, tip = landing.merge()
    if tip:
        return [
            f"{'Squashed' if landing.terms.squash else 'Merged'} {name} into {branch}, now at {tip[:12]}."
        ]
    if went_on:
        raise UserError(f"The state that you reviewed has nothing that {branch} lacks.")
    return [f"There is nothing to land: {branch} has all that {name} has committed."]


def _push(landing: Landing) -> list[str]:
    remote, url = open_pull_request(landing)
    pushed = f"Pushed {landing.checkout.branch} to {remote}."
    return [
        f"{pushed} Pull request: {url}"
        if url
        else f"{pushed} Install `gh` to have a pull request opened too."
    ]

"""Lands an agent's reviewed work."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path

from msgspec.structs import replace

from agentdeck.api.agent import Agent
from agentdeck.api.errors import UserError
from agentdeck.api.review import Review, Snapshots, Terms, about
from agentdeck.api.work import GITLINK, ShownChange, name_list
from agentdeck.git.merge.landing import Landing, merge
from agentdeck.git.merge.moves import SPLIT, Outcome
from agentdeck.git.review.joint import for_each, is_untouched, joined
from agentdeck.git.review.reviewer import Reviewer
from agentdeck.machine.incomplete import require_whole
from agentdeck.machine.review.check import check_warning
from agentdeck.machine.review.publish import publish
from agentdeck.machine.review.unfinished import conclude_landing, concluded_even_if_killed
from agentdeck.machine.review.ways import words_of
from agentdeck.machine.review.work import (
    forget_review,
    last_review,
    open_reviewer,
    update_ended,
    update_summary,
)
from agentdeck.store.agent_dir import AgentDir, list_agents


def land(
    agent: Agent, terms: Terms, *, push: bool = False, pull_request: bool = False, seen: Review | None = None
) -> list[str]:
    """Lands what `seen` shows, or else the last review, or else the present state. Returns what to say."""
    directory, name = AgentDir.for_key(agent.key), agent.record.name
    require_whole(agent)
    if (earlier := conclude_landing(directory)) is Outcome.SPLIT:
        raise UserError(SPLIT)
    reviewer = open_reviewer(agent)
    shown = [(part.snapshots, part.shown) for part in seen.each] if seen else last_review(agent)
    landings, went_on = _landings(directory.read(), reviewer, terms, shown)
    later = f"{name} has gone on since you reviewed it. `agentdeck diff {name}` shows the newer state."
    try:
        if push or pull_request:
            outcomes = publish(agent, landings, pull_request=pull_request)
        else:
            outcomes = _merge(directory, landings, name, went_on)
    except UserError as error:
        if went_on:
            error.args = (f"{error}\n{later}",)
        raise
    said = ["The landing that was cut short is complete now."] if earlier is Outcome.LANDED else []
    landed = {landing.reviewer: review for landing, (review, _) in zip(landings, outcomes, strict=True)}
    for landing, (review, outcome) in zip(landings, outcomes, strict=True):
        prefix = landing.reviewer.workspace.prefix
        said += [about(prefix, sentence) for sentence in (outcome, *_remarks(landing, review))]
    with suppress(UserError, OSError):  # it has landed, whatever a full disk says now
        review = joined(reviewer, [landed.get(each) or each.review() for each in reviewer.parts])
        if review.changed and (warning := check_warning(agent, reviewer, review)):
            said.append(warning)
    with suppress(UserError, OSError):
        forget_review(agent)
        update_summary(agent)
        repos = {str(landing.repo) for landing in landings}
        update_ended(each for each in list_agents()[0] if repos & {part.repo for part in each.record.parts})
    if went_on:
        said.append(f"Only the reviewed state was taken: {later}")
    return said


def _landings(
    agent: Agent,
    reviewer: Reviewer,
    terms: Terms,
    reviewed: Sequence[tuple[Snapshots, ShownChange | None]],
) -> tuple[list[Landing], bool]:
    """One for each repository that has work, and whether the agent has gone on since the review."""
    record, words = agent.record, words_of(agent)
    landings: list[Landing] = []
    idle: list[Landing] = []
    went_on = False
    for number, (each, now) in enumerate(
        zip(reviewer.parts, for_each(reviewer, Reviewer.snapshots), strict=True)
    ):
        state, shown = reviewed[number] if number < len(reviewed) else ((), None)
        prefix = each.workspace.prefix
        if reviewed and not state and not is_untouched(each, now):
            raise UserError(
                f"Nothing was changed: {record.parts[number].repo_name} joined the task after your review. "
                f"Review it with `agentdeck diff {record.name}`, then land again."
            )
        as_good_as_now = [now, each.without_uncommitted(now)] if terms.commit is False else [now]
        if state and _trees(state) not in map(_trees, as_good_as_now):
            went_on = True
        else:
            state = now
        own = terms
        if terms.accepted and prefix:
            own = replace(
                terms, accepted=[path[len(prefix) :] for path in terms.accepted if path.startswith(prefix)]
            )
        landing = Landing(each, state, shown, own, Path(record.parts[number].repo), *words)
        is_idle = record.others and not each.checkout.record.continued and is_untouched(each, state)
        (idle if is_idle else landings).append(landing)
    return landings or idle[:1], went_on


def _trees(state: Snapshots) -> list[str]:
    return [snapshot.tree for snapshot in state]


def _remarks(landing: Landing, review: Review) -> Iterator[str]:
    if review.reverts:
        yield review.revert_warning
    if landing.left_behind:
        yield f"Uncommitted, and still in the worktree: {name_list(landing.left_behind)}."
    if moved := [change.path for change in review.changed if change.mode == GITLINK and not change.risk]:
        branch = landing.reviewer.workspace.checkouts[-1].branch  # all submodules have the same
        yield (
            f"The commits for {name_list(moved)} are on the submodule's branch {branch}: "
            "push them too. `git submodule update` checks them out."
        )


def _merge(
    directory: AgentDir, landings: list[Landing], name: str, went_on: bool
) -> list[tuple[Review, str]]:
    with concluded_even_if_killed(directory) if len(landings) > 1 else nullcontext():
        merged = merge(landings)
    if went_on and not any(tip for _, tip in merged):
        raise UserError(f"The state that you reviewed has nothing that {merged[0][0].base} lacks.")
    verb = "Squashed" if landings[0].terms.squash else "Merged"
    return [
        (review, f"{verb} {name} into {review.base}, now at {tip[:12]}.")
        if tip
        else (review, f"There is nothing to land: {review.base} has all that {name} has committed.")
        for review, tip in merged
    ]

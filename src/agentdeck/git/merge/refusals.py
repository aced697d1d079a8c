"""Why reviewed work may not land. Each of these raises UserError, with the cause and what to do."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path

from agentdeck.api.errors import UserError
from agentdeck.api.mounts import Bind
from agentdeck.api.review import Review
from agentdeck.api.work import GITLINK, FileChange, ShownChange, name_list, storable
from agentdeck.git.command import ENVIRONMENT, OPTIONS, GitError, host_environment, run
from agentdeck.git.layout import Checkout
from agentdeck.git.review import changes
from agentdeck.git.review.reviewer import Reviewer
from agentdeck.git.review.target import Target, describe_commits
from agentdeck.git.worktree.private import git_binds
from agentdeck.security.sandbox.confine import confined
from agentdeck.system.programs import find_program

# A submodule's `.git` climbs to the root from wherever the agent saw the worktree. From here that works too.
_NEAR_THE_ROOT = Path("/worktree")


def require_settled(review: Review, commit: bool | None) -> None:
    """`commit` is whether uncommitted work goes along, or None if the user has not said."""
    if review.mid_operation:
        raise UserError("The agent is in the middle of a merge or a rebase. Let it finish first.")
    loose = [*review.uncommitted, *review.loose_submodules]
    if commit is None and loose:
        raise UserError(
            f"There is uncommitted work in {name_list(loose)}. "
            "Take it along with --commit, or leave it in the worktree with --committed-only."
        )
    if commit and review.top.unfiltered:
        raise UserError(
            f"One of your git filters fails on {name_list(review.top.left_out or review.uncommitted)}. "
            "`git add` in the worktree shows why. Mend that, or land with --committed-only."
        )
    nested = [path.rstrip("/") for path in review.top.left_out if path.endswith("/")]
    if commit and nested:
        raise _nested_repository(nested)
    beyond = [*review.loose_submodules, *review.top.left_out]
    if commit and beyond:
        raise UserError(
            f"The work in {name_list(beyond)} cannot be committed from outside. "
            "Have the agent commit it, or land with --committed-only."
        )


def require_merged(review: Review, consequence: str = "Nothing was changed") -> None:
    if review.unmergeable:
        raise UserError(
            f"{consequence}: git cannot merge the work with {review.base} ({review.unmergeable})."
        )
    if review.conflicts:
        raise UserError(
            f"{consequence}: the work conflicts with {review.base} in {name_list(review.conflicts)}. "
            f"Have the agent rebase on {review.base}."
        )


def require_as_shown(
    reviewer: Reviewer,
    review: Review,
    target: Target,
    shown: ShownChange,
    *,
    squash: bool,
    staying: Collection[str],
) -> None:
    """The target may have moved, as long as it gets the same lines. `staying` is work that is to stay out."""
    try:
        now = review.origins[0], review.results[0]
        differing = changes.differing_paths(reviewer.store, (shown.origin, shown.result), now)
    except GitError:  # what was shown is gone, with the commit that it was compared with
        differing = [change.path for change in review.changed]
    landing = {path for change in review.changed for path in (change.path, change.old_path)}
    unseen = [path for path in differing if path in landing or path not in staying]
    if not squash:
        past = (change.path for change in review.files if change.history_risk)
        unseen += [path for path in past if storable(path) not in shown.history and path not in unseen]
    if not unseen:
        return
    if masked := [path for path in unseen if path in staying]:
        raise UserError(
            f"You have not seen what is committed of {name_list(masked)}: it was changed again. "
            f"Review that with `agentdeck diff {reviewer.checkout.name} --committed-only`."
        )
    if shown.target != review.base:
        cause = f"you reviewed the work against {shown.target}, not {review.base}"
    elif shown.origin != review.origins[0]:
        cause = f"{review.base} has moved since your review, from {shown.origin[:12]} to {now[0][:12]}"
    else:
        cause = "the agent's commits have changed since your review"
    raise UserError(
        f"Nothing was changed: {cause}, and what would land differs in {name_list(unseen)}. "
        + _advice(reviewer.checkout, review, target)
    )


def require_only_own_work(reviewer: Reviewer, review: Review, target: Target) -> None:
    """For a landing with no review. Carried commits that change nothing, as after a rebase, may pass."""
    if review.carried:
        tree, conflicts = changes.merge_trees(reviewer.store, target.commit, review.carried[0])
        if conflicts or changes.changed_paths(reviewer.store, target.commit, tree):
            raise UserError(f"Nothing was changed. {_advice(reviewer.checkout, review, target)}")


def describe_carried(checkout: Checkout, review: Review) -> str:
    return (
        f"The work is built on commits that {review.base} lacks, so their changes would land too: "
        f"{describe_commits(checkout, review.carried)}."
    )


def _advice(checkout: Checkout, review: Review, target: Target) -> str:
    command = f"`agentdeck diff {checkout.name} --into {review.base}`"
    if not review.carried:
        return f"Review it with {command}, then land again."
    first = "Push them first, or review" if (target.ref or "").startswith("refs/remotes/") else "Review"
    return (
        f"{describe_carried(checkout, review)} {first} that with {command}, "
        f"or have the agent run `git rebase --onto {review.base} {review.carried[0][:12]}`."
    )


def require_accepted(risky: Sequence[FileChange], accepted: Collection[str] | None, *, squash: bool) -> None:
    """`accepted` are the files that the user has consented to, or None for any."""
    open_ones = [each for each in risky if accepted is not None and storable(each.path) not in accepted]
    if open_ones:
        named = name_list([f"{each.path} ({each.risks(squash=squash)})" for each in open_ones], 100)
        has_past = not squash and any(each.history_risk for each in open_ones)
        alternative = " With --squash, the history stays behind." if has_past else ""
        raise UserError(
            f"Nothing was changed: these are risky: {named}. "
            f"Read them, then land with --accept-risky.{alternative}"
        )


def require_no_nested_repository(reviewer: Reviewer, review: Review, files: Sequence[FileChange]) -> None:
    """Git stores only a commit's id for one. Unless that can be fetched, only an empty folder lands."""
    links = [change for change in files if change.mode == GITLINK and not change.checkout]
    if lost := [change.path for change in links if not _can_be_fetched(reviewer, review, change)]:
        raise _nested_repository(lost)


def _nested_repository(paths: Sequence[str]) -> UserError:
    return UserError(
        f"Nothing was changed: {name_list(paths)} is a git repository of its own, and would land as an "
        "empty folder. To land its files, have the agent move its .git away, run `git rm --cached` on "
        "the folder and commit them. To land a submodule, push its commit and name it in .gitmodules."
    )


def _can_be_fetched(reviewer: Reviewer, review: Review, link: FileChange) -> bool:
    checkout = reviewer.checkout
    own = reviewer.submodule_paths().get(link.path)
    if own and own.repository_git.commit_of(link.blob):
        return True
    if link.path not in (path for _, path in reviewer.store.declared_submodules(review.results[0])):
        return False
    git_dir = checkout.files / link.path / ".git"
    if not os.path.lexists(git_dir):  # only the pointer was written, so its commit came from elsewhere
        return True
    top = _NEAR_THE_ROOT if checkout.guarded else checkout.top
    command = [find_program("git"), *OPTIONS, f"--git-dir={top / git_dir.relative_to(checkout.top)}"]
    command += ["--work-tree=/tmp", "for-each-ref", "--count=1", f"--contains={link.blob}", "refs/remotes"]
    if checkout.guarded:  # its configuration is the agent's
        command = confined(command, [Bind(checkout.top, top), *git_binds(checkout)], ENVIRONMENT)
    return bool(run(command, host_environment(), checkout.empty, ok=(0, 128, 129)))

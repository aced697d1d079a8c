"""Pushes a reviewed state, and opens a pull request for it if `gh` is there."""

import re
from typing import NamedTuple

from agentdeck.api.errors import UserError
from agentdeck.api.review import Review
from agentdeck.api.text import printable
from agentdeck.git.command import LONG_TIMEOUT, GitError, explained, host_environment, run
from agentdeck.git.locks import exclusive
from agentdeck.git.merge.commits import verify_push
from agentdeck.git.merge.landing import Landing
from agentdeck.git.review.target import default_target, target_at
from agentdeck.git.settings import without_credentials
from agentdeck.system.programs import find_program

_GH_TIMEOUT = 120.0


class Pushed(NamedTuple):
    review: Review
    remote: str
    url: str | None  # of the pull request; None without `gh`


def open_pull_request(landing: Landing) -> Pushed:
    checkout = landing.checkout
    with explained("push the work"), exclusive(checkout.empty):
        remote, branch = _destination(landing)
        remotes, local = f"refs/remotes/{remote}/{branch}", f"refs/heads/{branch}"
        target = target_at(checkout, remotes) or target_at(checkout, local)
        if not target:
            raise UserError(f"There is no branch {printable(branch)}. Name the base with --into BRANCH.")
        review, incoming = landing.examine(target)
        if not incoming:
            raise UserError(f"There is nothing to push: {printable(branch)} has all of this work.")
        base, tree, tip = target.commit, review.results[0], landing.bring_in(review, target)
        if landing.terms.squash:
            pushed = landing.squashed(tree, base, tip)
        else:
            pushed = landing.committer.signed(tip, base)
        _push(landing, remote, pushed)
        landing.give_to_agent(tip)
        message = landing.terms.message or landing.committer.summary(pushed, [base], landing.task)
    return Pushed(review, printable(remote), _ask_gh(landing, remote, branch, message))


def _destination(landing: Landing) -> tuple[str, str]:
    settings, base = dict(landing.reviewer.store.settings), landing.checkout.base or ""
    remotes = landing.git("remote").split()
    remote, branch = "", base.removeprefix("refs/heads/") if base.startswith("refs/heads/") else ""
    for name in remotes:
        if base.startswith(f"refs/remotes/{name}/"):
            remote, branch = name, base.removeprefix(f"refs/remotes/{name}/")
    branch = landing.terms.into or branch
    if not branch:
        start = default_target(landing.checkout).name
        raise UserError(f"The agent started from {start}. Name the base with --into BRANCH.")
    candidates = (remote, settings.get(f"branch.{branch}.remote", ""), "origin", *remotes[:1])
    for name in candidates:
        if name in remotes:
            return name, branch
    raise UserError("The repository has no remote to push to. Add one with `git remote add`.")


def _push(landing: Landing, remote: str, commit: str) -> None:
    """It replaces only what agentdeck itself pushed last."""
    checkout, git = landing.checkout, landing.git
    last, unconfirmed = checkout.namespace + "pushed", checkout.namespace + "pushing"
    expected, tried = git.commit_of(last) or "", git.commit_of(unconfirmed)
    if tried and tried in git("ls-remote", "--", remote, checkout.ref, timeout=LONG_TIMEOUT):
        expected = tried  # it got there, and we were killed before we heard so
        git.update_refs([f"update {last} {tried}"])
    if landing.terms.verify:
        verify_push(checkout, remote, commit, expected)
    git.update_refs([f"update {unconfirmed} {commit}"])
    if checkout.has_large_files(landing.reviewer.store.settings):
        git("lfs", "push", remote, commit, timeout=LONG_TIMEOUT)  # the work of a hook, and hooks are off
    lease = f"--force-with-lease={checkout.ref}:{expected}"
    options = ("--quiet", "--no-verify", "--no-follow-tags", "--recurse-submodules=no", lease)
    try:
        git("push", *options, "--", remote, f"{commit}:{checkout.ref}", timeout=LONG_TIMEOUT)
    except GitError as error:
        if str(error).startswith("failed to push some refs"):
            raise UserError(
                f"{printable(remote)} refused {checkout.branch}. If it has commits there that did not come "
                "from this agent, delete or rename that branch first."
            ) from None
        raise
    git.update_refs([f"update {last} {commit}", f"delete {unconfirmed}"])


def _ask_gh(landing: Landing, remote: str, base: str, message: str) -> str | None:
    try:
        gh = find_program("gh")
    except UserError:
        return None
    title, _, body = message.partition("\n")
    branch, url = landing.checkout.branch, without_credentials(landing.git("remote", "get-url", "--", remote))

    def call(*arguments: str, text: str = "") -> str:
        variables = {**host_environment(), "GH_PROMPT_DISABLED": "1"}
        return run(
            [gh, "pr", *arguments, f"--repo={url}"], variables, landing.repo, text, timeout=_GH_TIMEOUT
        )

    try:
        answer = call("list", f"--head={branch}", "--state=open", "--json=url", "--jq=.[].url")
        if not answer:
            options = (f"--head={branch}", f"--base={base}", f"--title={title}", "--body-file=-")
            answer = call("create", *options, text=body.strip())
    except GitError as error:
        raise UserError(
            f"Pushed {branch} to {printable(remote)}, but gh opened no pull request: {error}."
        ) from None
    found = re.search(r"https?://\S+", answer)
    return printable(found[0] if found else answer)

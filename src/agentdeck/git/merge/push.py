"""Pushes a reviewed state to where `git push` would send the agent's branch.

An agent may amend, rebase or squash what was pushed before, so a push is not always a fast-forward. It may
drop only the commits that an earlier push of this agent brought there. Those are noted before each push, so
a kill loses no note. Any other commit on the remote's branch has to be part of what is pushed. A lease on
the tip that was examined covers a commit that arrives meanwhile.
"""

import io
import os
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from agentdeck.api.errors import RemoteMoved, UserError
from agentdeck.api.review import Review
from agentdeck.api.text import printable, shorten
from agentdeck.git.command import LONG_TIMEOUT, GitError, explained, revision_range, run
from agentdeck.git.hosting.remotes import RemoteBranch, Remotes
from agentdeck.git.layout import Checkout
from agentdeck.git.locks import exclusive, held
from agentdeck.git.merge.commits import verify_push
from agentdeck.git.merge.landing import Landing
from agentdeck.git.review.target import Target, default_target, describe_commits, named_target, target_at
from agentdeck.system.documents import read_cache, write_cache, write_document

_OWN, _OWN_FORMAT = "pushed.json", 1
_DUE, _DUE_FORMAT = "merge-due.json", 1
_SHOWN_LINES = 20


class Route(NamedTuple):
    remotes: Remotes
    head: RemoteBranch  # where the branch goes
    base: RemoteBranch | None  # what its pull request is for; None if it started from no branch


def route_of(checkout: Checkout, into: str | None) -> Route:
    record, section = checkout.record, f"branch.{checkout.branch}"
    # A pull request's branch is bound to its place, also where the user's own settings were left alone.
    is_bound = "pushremote" in record.tracking
    binding = (
        [(f"{section}.pushremote", record.tracking["pushremote"])] if is_bound and record.found_at else []
    )
    remotes = Remotes(checkout.repository_git, binding)
    remotes.require_one()
    ref = checkout.base
    if into:
        has_own = target_at(checkout, f"refs/heads/{into}") or not remotes.split(into)
        ref = f"refs/{'heads' if has_own else 'remotes'}/{into}"
    base = remotes.base_for(ref)
    head = remotes.destination(checkout.branch, base)
    if is_bound and head.remote == record.tracking["pushremote"]:
        head = head._replace(name=record.tracking["merge"].removeprefix("refs/heads/"))
    return Route(remotes, head, base)


class Push:
    def __init__(self, landing: Landing) -> None:
        self._landing, self._checkout, self._git = landing, landing.checkout, landing.git
        with explained("find the remote"):
            self.route = route_of(self._checkout, landing.terms.into)
        self.links: list[str] = []  # that the remote printed
        self.moved = False

    def examine(self) -> bool:
        """Whether the base lacks any of the work. Raises if that may not be pushed, and pushes nothing."""
        landing, head = self._landing, self.route.head
        with explained(f"push to {head.place}"), exclusive(self._checkout.empty):
            self._target = self._find_target()
            self.review: Review
            self.review, incoming = landing.examine(self._target, may_conflict=not landing.terms.squash)
            if incoming:
                (self._checkout.state / _DUE).unlink(missing_ok=True)
                self._theirs = self._fetch_theirs()
                self._others = self._commits_of_others()
            return bool(incoming)

    def prepare(self) -> None:
        """After `examine`: makes the commits, and runs the user's hooks."""
        landing, base = self._landing, self._target.commit
        with explained(f"push to {self.route.head.place}"), exclusive(self._checkout.empty):
            tip = landing.bring_in(self.review, self._target)
            if landing.terms.squash:
                commit = self._squashed(tip)
            else:
                commit = landing.committer.signed(tip, base, *filter(None, [self._theirs]))
                self._require_included(self._others, commit)
            self.message = landing.summary(tip, [base])
            self._tip, self._commit = tip, commit
            if landing.terms.verify and commit != self._theirs:
                remotes, head, _ = self.route
                verify_push(
                    self._checkout, head, remotes.urls(head.remote, push=True)[0], commit, self._theirs or ""
                )

    def send(self) -> None:
        with explained(f"push to {self.route.head.place}"), exclusive(self._checkout.empty):
            if self._commit != self._theirs:
                self._push(self._commit)
            self._landing.give_to_agent(self._tip)

    def _find_target(self) -> Target:
        checkout, base, into = self._checkout, self.route.base, self._landing.terms.into
        found = base and target_at(checkout, base.tracking_ref)
        return found or (named_target(checkout, into) if into else default_target(checkout))

    def _fetch_theirs(self) -> str | None:
        """The tip of the remote's branch. The agent can merge it afterwards."""
        remotes, head = self.route.remotes, self.route.head
        url = remotes.urls(head.remote, push=True)[0]
        source = head.remote if url == remotes.urls(head.remote)[0] else url
        if head.ref not in remotes.listing(source, head.ref):
            return None
        return remotes.fetch(source, head.ref, head.tracking_ref if head.remote in remotes.names else None)

    def _commits_of_others(self) -> list[str]:
        if not self._theirs:
            return []
        # The base keeps its commits, unless it is the very branch that is pushed.
        kept = None if self.route.base == self.route.head else self._target.commit
        own = _own_commits(self._checkout, self._target)
        others = [commit for commit in _commits(self._checkout, [self._theirs], kept) if commit not in own]
        self._require_included(others, self.review.top.head)
        return others

    def _require_included(self, commits: list[str], tip: str) -> None:
        lacking = set(_commits(self._checkout, commits, tip))
        if missing := [commit for commit in commits if commit in lacking]:
            head = self.route.head
            merge = ["git", "merge", f"{head.remote}/{head.name}"]
            if head.remote not in self.route.remotes.names:
                merge = ["git", "pull", "--no-rebase", head.place, head.name]
            command = printable(shlex.join(merge))
            write_cache(self._checkout.state / _DUE, {missing[0]: command}, version=_DUE_FORMAT)
            raise RemoteMoved(
                f"Nothing was pushed: {printable(head.name)} on {head.place} has commits that the work "
                f"lacks: {describe_commits(self._checkout, missing)}. "
                f"Have the agent run `{command}`, then push again."
            )

    def _squashed(self, tip: str) -> str:
        """Other people's commits stay, and the squash goes on top of them."""
        landing, base, tree = self._landing, self._target.commit, self.review.results[0]
        if not (self._others and self._theirs):
            return landing.squashed(tree, base, tip)
        if self._git.tree_of(self._theirs) == tree:
            return self._theirs
        merged = [] if self._git.is_ancestor(base, self._theirs) else [base]
        return landing.squashed(tree, self._theirs, tip, merged=merged)

    def _push(self, commit: str) -> None:
        checkout, git, head, theirs = self._checkout, self._git, self.route.head, self._theirs or ""
        start = checkout.record.start if checkout.record.continued else None
        brought = _commits(self._checkout, [commit], theirs, self._target.commit, start)
        write_document(
            checkout.state / _OWN,
            _own_commits(self._checkout, self._target) | set(brought),
            version=_OWN_FORMAT,
        )
        if checkout.has_large_files(self._landing.reviewer.store.settings):
            git("lfs", "push", head.remote, commit, timeout=LONG_TIMEOUT)  # a hook's work, and hooks are off
        options = ("--porcelain", "--no-verify", "--no-follow-tags", "--recurse-submodules=no")
        lease = f"--force-with-lease={head.ref}:{theirs}"
        command = git.prepare(("push", *options, lease, "--", head.remote, f"{commit}:{head.ref}"), {})
        verdicts, complaints = io.BytesIO(), io.BytesIO()
        try:
            with git.claiming(instructions=[f"update {head.tracking_ref}"]):
                run(
                    *command,
                    checkout.empty,
                    output=verdicts,
                    complaints=complaints,
                    timeout=LONG_TIMEOUT,
                    inherited=held.get(),  # if we are killed, the next try waits for this push
                )
        except GitError:
            if refusal := _refusal(head, os.fsdecode(verdicts.getvalue() + complaints.getvalue())):
                raise refusal from None
            raise
        self.moved = True
        said = "\n".join(_remotes_words(os.fsdecode(complaints.getvalue())))
        self.links = list(dict.fromkeys(re.findall(r"https?://\S+", said)))[:3]


def merge_due(checkout: Checkout, head: str) -> str | None:
    """The command that the last refused push has named, unless the work has those commits by now."""
    git, due = checkout.repository_git, read_cache(checkout.state / _DUE, dict[str, str], version=_DUE_FORMAT)
    return next((due[tip] for tip in due if git.commit_of(tip) and not git.is_ancestor(tip, head)), None)


def is_shared(checkout: Checkout) -> bool:
    """Whether the remote's branch, as last fetched, has commits that a push may not replace."""
    with suppress(UserError):  # it has no remote
        _, head, base = route_of(checkout, None)
        target = (base and target_at(checkout, base.tracking_ref)) or default_target(checkout)
        theirs = checkout.repository_git.commit_of(head.tracking_ref)
        if theirs:
            return not _own_commits(checkout, target).issuperset(_commits(checkout, [theirs], target.commit))
    return checkout.record.continued and "pushremote" in checkout.record.tracking  # a fork's


def _commits(checkout: Checkout, tips: Sequence[str], *known: str | None) -> list[str]:
    query = revision_range(tips, filter(None, known))
    return checkout.repository_git("rev-list", "--topo-order", "--stdin", input=query).split()


def _own_commits(checkout: Checkout, target: Target) -> set[str]:
    if (checkout.state / _OWN).exists():
        return read_cache(checkout.state / _OWN, set[str], version=_OWN_FORMAT)
    # An earlier release noted only its last push, and never pushed onto anyone's commits.
    last = checkout.repository_git.refs(checkout.namespace + "pushed", checkout.namespace + "pushing")
    return set(_commits(checkout, [*last.values()], target.commit))


def _remotes_words(printed: str) -> list[str]:
    lines = (
        line.removeprefix("remote:").strip() for line in printed.splitlines() if line.startswith("remote:")
    )
    return [shorten(printable(line), 2000) for line in lines if line]


def _refusal(head: RemoteBranch, printed: str) -> UserError | None:
    found = re.search(r"(?m)^!\t\S+\t(.*)$", printed)
    if not found:
        return None
    if "stale info" in found[1]:
        return UserError(f"Nothing was pushed: someone has just pushed to {printable(head.name)}. Try again.")
    cause = f"{head.place} refused {printable(head.name)}: {printable(shorten(found[1], 200))}."
    return UserError("\n".join([cause, *_remotes_words(printed)[-_SHOWN_LINES:]]))

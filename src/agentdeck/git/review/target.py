"""The branch that an agent's work is compared with and would land on, and how the two are related."""

from collections.abc import Sequence

from msgspec import Struct

from agentdeck.api.errors import UserError
from agentdeck.api.review import short_name
from agentdeck.api.text import printable, shorten
from agentdeck.git.layout import Checkout
from agentdeck.git.review.landed import last_landed


class Target(Struct, frozen=True):
    commit: str
    ref: str | None = None  # None if the agent started from a bare commit, or its base is gone
    tip: str = ""  # what the ref holds, which for a tag is not the commit

    @property
    def name(self) -> str:
        return short_name(self.ref) if self.ref else self.commit[:12]


def target_at(checkout: Checkout, ref: str) -> Target | None:
    git = checkout.repository_git
    tip = git.refs(ref).get(ref)
    commit = tip and git.commit_of(tip)
    return Target(commit, ref, tip) if tip and commit else None


def named_target(checkout: Checkout, name: str) -> Target:
    """A branch of the user's, or else a remote's."""
    found = target_at(checkout, f"refs/heads/{name}") or target_at(checkout, f"refs/remotes/{name}")
    if not found:
        raise UserError(f"There is no branch {printable(name)}. `git branch --all` lists them.")
    return found


def default_target(checkout: Checkout) -> Target:
    git, branch = checkout.repository_git, landing_branch(checkout)
    base = target_at(checkout, checkout.base) if checkout.base else None
    local = target_at(checkout, branch) if branch and branch != checkout.base else None
    # The local branch is the one to compare with, unless it is behind the remote one.
    if local and (not base or git.is_ancestor(base.commit, local.commit)):
        return local
    # With no branch to go by, the last landing tells what is new.
    return base or Target(git.commit_of(checkout.landed_as) or checkout.record.start)


def landing_branch(checkout: Checkout) -> str | None:
    """The base, or for a remote branch, the local one that follows it."""
    base = checkout.base or ""
    if not base.startswith("refs/remotes/"):
        return base if base.startswith("refs/heads/") else None
    namesake = "refs/heads/" + base.split("/", 3)[-1]
    return namesake if namesake != checkout.ref and upstream_of(checkout, namesake) == base else None


def upstream_of(checkout: Checkout, branch: str) -> str | None:
    listing = checkout.repository_git("for-each-ref", "--format=%(refname) %(upstream)", branch)
    return dict(row.partition(" ")[::2] for row in listing.split("\n")).get(branch) or None


def carried_commits(checkout: Checkout, head: str, target: Target) -> list[str]:
    """Those that the agent's branch has from its base, and the target lacks. The newest comes first.

    They were dropped from the base since, or the target is another branch.
    """
    git, from_base = checkout.repository_git, [] if checkout.record.continued else [checkout.record.start]
    if checkout.base and git.commit_of(checkout.base):
        # By the base's reflog, which knows what the agent rebased on even after that was dropped.
        fork = git("merge-base", "--fork-point", checkout.base, head, ok=(0, 1))
        landed = git.commit_of(checkout.landed_tip)
        is_undone_landing = fork and landed and git.is_ancestor(fork, landed)
        from_base += [checkout.base, fork] if fork and not is_undone_landing else [checkout.base]
    shared = git("merge-base", "--all", head, *from_base, ok=(0, 1)).split() if from_base else []
    known = [target.commit, *filter(None, [last_landed(checkout, target.commit)])]
    return git("rev-list", "--topo-order", *shared, "--not", *known, "--").split() if shared else []


def describe_commits(checkout: Checkout, commits: Sequence[str]) -> str:
    options = ("--no-walk=unsorted", "--no-show-signature", "--format=%h %s")
    named = checkout.repository_git("log", *options, *commits[:3], "--").split("\n")
    more = f" and {len(commits) - 3:,} more" if len(commits) > 3 else ""
    return ", ".join(printable(shorten(line, 60)) for line in named) + more

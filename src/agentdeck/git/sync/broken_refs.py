"""Mends refs whose objects a `git gc --prune=now` deleted.

An import stores objects first and moves a ref afterwards. A gc that looks in between takes the objects
for garbage, and no lock keeps it out. One such ref then fails the user's own `gc` and `fetch`. The agent
still has the objects, so they are imported again.
"""

from collections.abc import Iterable
from contextlib import suppress

from agentdeck.git.command import Git, GitError, lines
from agentdeck.git.layout import Checkout
from agentdeck.git.sync.importer import transfer

_TIMEOUT = 300.0


def mend_refs(checkout: Checkout, inside: Git, host: dict[str, str]) -> bool:
    """Our own refs that are beyond mending are deleted, also from `host`. False if the branch is."""
    git = checkout.repository_git
    ours = {
        ref: tip for ref, tip in host.items() if ref == checkout.ref or ref.startswith(checkout.namespace)
    }
    # A pin is a commit of the user's, with a long history that the agent only borrows.
    tips = {tip for ref, tip in ours.items() if not ref.startswith(checkout.pins)}
    users = [checkout.record.start, *filter(None, [host.get(checkout.base or "")])]
    if not _are_whole(checkout, tips, users):
        for tip in tips:
            if not _are_whole(checkout, [tip], users):
                with suppress(GitError):
                    transfer(checkout, inside, tip, [checkout.record.start])
    answers = git("cat-file", "--batch-check", input=lines(set(ours.values())))
    dangling = {ref for ref, tip in ours.items() if f"{tip} missing" in answers}
    git.update_refs(f"delete {ref}" for ref in dangling - {checkout.ref})
    for ref in dangling - {checkout.ref}:
        del host[ref]
    return checkout.ref not in dangling


def _are_whole(checkout: Checkout, tips: Iterable[str], known: Iterable[str]) -> bool:
    missing = ["--missing=allow-promisor"] if checkout.record.partial else []
    revisions = lines([*tips, *(f"^{commit}" for commit in known)])
    try:
        checkout.repository_git(
            "rev-list", "--objects", "--quiet", *missing, "--stdin", input=revisions, timeout=_TIMEOUT
        )
    except GitError as error:
        if error.killed:
            raise
        return False
    return True

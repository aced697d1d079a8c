"""The objects that one agent borrows.

A repository also holds what its user never meant to share: stashes, and files that were staged once. So no
sandbox sees the repository's objects. An agent reads a directory of its own, which starts with links to the
repository's shared `history`, and grows as the user's refs move. Nothing ever leaves it, so neither the
user's gc nor a deleted branch can take away what the agent builds on.
"""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from msgspec import Struct

from agentdeck.git.branch import made_by_agents
from agentdeck.git.layout import Checkout
from agentdeck.git.locks import exclusive
from agentdeck.git.objects.history import link_history
from agentdeck.git.objects.large_files import add_large_files
from agentdeck.git.objects.packs import Packs, objects_beyond, present
from agentdeck.system.documents import read_cache, write_document

_FORMAT = 1
_PACK_LIMIT = 40  # git looks into each pack in turn


class _Loan(Struct):
    tips: set[str] = set()  # all that these reach is there
    packs: list[str] = []  # those that are not links to the shared history
    shallow: str = ""


def lend_refs(checkout: Checkout, refs: Mapping[str, str]) -> None:
    """`refs` are all the branches and tags that the agent is shown."""
    shared = {refs[ref] for ref in refs.keys() - made_by_agents(checkout, refs)}
    _lend(checkout, {checkout.record.start, *refs.values()}, shared)


def lend_commit(checkout: Checkout, *commits: str) -> None:
    _lend(checkout, set(commits), None)


def lent_tips(checkout: Checkout) -> set[str]:
    return _read(checkout).tips


def copy_objects(checkout: Checkout, ids: Iterable[str], top: Path) -> None:
    """For a sandbox that needs these beyond what is lent. They go to `top/objects`."""
    packs = Packs(checkout, top)
    packs.create()
    if packs.add_objects(ids):
        add_large_files(packs, object_stores(checkout))


def _lend(checkout: Checkout, tips: set[str], shared: set[str] | None) -> None:
    packs, git = Packs(checkout, checkout.lent), checkout.repository_git
    packs.create()
    with exclusive(packs.top):
        loan = _read(checkout)
        if loan.shallow != checkout.shallow():  # the same tips now reach further
            loan = _Loan(packs=loan.packs, shallow=checkout.shallow())
        if tips <= loan.tips:
            return
        fresh = tips - loan.tips
        if shared and not loan.tips:
            loan.tips = set(link_history(checkout, shared, packs))
        new = present(git, tips - loan.tips)
        loan.packs += packs.add_history(new, loan.tips)
        loan.tips |= new
        if checkout.record.partial:
            loan.packs += packs.add_objects(_fetched_since(packs, fresh))
        if len(loan.packs) > _PACK_LIMIT:
            loan.packs = packs.join(set(loan.packs).intersection(packs.names()))
        add_large_files(packs, object_stores(checkout))
        write_document(checkout.state / "lent.json", loan, version=_FORMAT, durable=False)


def _fetched_since(packs: Packs, tips: set[str]) -> set[str]:
    """A partial clone gets files as they are checked out, which may be long after their commit was copied."""
    git = packs.checkout.repository_git
    local = {packs.checkout.record.start, *git.refs("refs/heads/").values()} & tips
    files = objects_beyond(git, (f"{tip}^{{tree}}" for tip in local), [])
    return set(files).difference(*map(packs.objects_in, packs.names()))


def _read(checkout: Checkout) -> _Loan:
    return read_cache(checkout.state / "lent.json", _Loan, version=_FORMAT)


def object_stores(checkout: Checkout) -> list[Path]:
    """The repository's own object directory, and those that it borrows from."""
    own = checkout.common_dir / "objects"
    stores = [own.resolve()]
    if (own / "info/alternates").exists():
        for line in checkout.repository_git("count-objects", "-v").split("\n"):
            label, _, path = line.partition(": ")
            if label == "alternate":
                stores.append(Path(_unquoted(path)).resolve())
    return stores


def _unquoted(path: str) -> str:
    """Git writes an unusual path as a C string."""
    if not path.startswith('"'):
        return path
    return os.fsdecode(os.fsencode(path[1:-1]).decode("unicode_escape").encode("latin-1"))

"""Shows the user's branches and tags to the agent."""

import os
from collections.abc import Collection
from pathlib import PurePath

from msgspec import Struct

from agentdeck.git.branch import made_by_agents
from agentdeck.git.command import GitError, lines
from agentdeck.git.layout import Checkout
from agentdeck.git.objects.lent import lend_refs
from agentdeck.git.sync.packed_refs import add_packed, packed
from agentdeck.git.worktree.private import PrivateGit
from agentdeck.system.documents import UnreadableDocument, read_document, write_document
from agentdeck.system.nofollow import replace_file

SHOWN = ("refs/heads/", "refs/remotes/", "refs/tags/")
_SINGLE_UPDATES = 50
_MANY = 100  # more new refs than this are packed
_VIEW_FORMAT = 1


class MirroredRefs(Struct):
    """What the agent was last given. A private ref that differs from it is the agent's own."""

    refs: dict[str, str] = {}  # names go through `_key`
    shallow: str = ""

    def given(self, ref: str) -> str | None:
        return self.refs.get(_key(ref))

    def write(self, checkout: Checkout) -> None:
        write_document(checkout.state / "view.json", self, version=_VIEW_FORMAT, durable=False)

    @classmethod
    def read(cls, checkout: Checkout) -> "MirroredRefs":
        try:
            return read_document(checkout.state / "view.json", cls, version=_VIEW_FORMAT)
        except (FileNotFoundError, UnreadableDocument):
            return cls()  # refs that match the user's are taken up again, and the rest are left alone


def start_mirror(checkout: Checkout) -> None:
    """Fills a private directory that the agent has not had yet."""
    git = checkout.repository_git
    refs = shown_refs(checkout)
    lend_refs(checkout, refs)
    (checkout.private / "packed-refs").write_bytes(packed(refs))
    loose = {checkout.ref: checkout.record.start}
    if any(ref.startswith("refs/remotes/") for ref in refs):
        for line in git("for-each-ref", "--format=%(refname) %(symref)", "refs/remotes/*/HEAD").split("\n"):
            ref, _, target = line.partition(" ")
            if target:
                loose[ref] = f"ref: {target}"
    for ref, content in loose.items():
        replace_file(checkout.private / ref, os.fsencode(content + "\n"), 0o644)
    view = MirroredRefs({_key(ref): tip for ref, tip in refs.items()})
    update_shallow(checkout, view)
    view.write(checkout)


def update_shallow(checkout: Checkout, view: MirroredRefs) -> None:
    shallow = checkout.shallow()
    if shallow != view.shallow:
        if shallow:
            replace_file(PurePath(checkout.private / "shallow"), shallow.encode(), 0o644)
        else:
            (checkout.private / "shallow").unlink(missing_ok=True)
        view.shallow = shallow
        view.write(checkout)


def update_mirror(
    checkout: Checkout, inside: PrivateGit, view: MirroredRefs, host: dict[str, str], private: dict[str, str]
) -> None:
    """Moves each private ref to where the user's is, unless the agent has moved it or is standing on it."""
    wanted, head = shown(checkout, host), inside.head()
    follows = {
        ref
        for ref in wanted.keys() | private.keys()
        if ref not in (head, checkout.ref)
        and wanted.get(ref) != private.get(ref)
        and private.get(ref) in (None, view.given(ref))
    }
    moved = {ref: wanted[ref] for ref in follows if ref in wanted}
    null = "0" * len(checkout.record.start)
    # Deletions first: one transaction cannot replace `a` with `a/b`.
    deleted = _apply(inside, {ref: f"delete {ref} {private[ref]}" for ref in follows - moved.keys()})
    new = {ref: tip for ref, tip in moved.items() if ref not in private}
    updated = add_packed(inside, new, private.keys() - deleted) if len(new) > _MANY else set()
    updated |= _apply(
        inside, {ref: f"update {ref} {moved[ref]} {private.get(ref, null)}" for ref in moved.keys() - updated}
    )

    refs = view.refs | {
        _key(ref): tip for ref, tip in wanted.items() if ref in updated or private.get(ref) == tip
    }
    for ref in deleted:
        refs.pop(_key(ref), None)
    if refs != view.refs:
        view.refs = refs
        view.write(checkout)
    if stuck := len(follows) - len(deleted) - len(updated):
        raise GitError(f"{stuck} of your branches and tags could not be updated for the agent")


def shown_refs(checkout: Checkout) -> dict[str, str]:
    return shown(checkout, checkout.repository_git.refs(*SHOWN))


def shown(checkout: Checkout, refs: dict[str, str]) -> dict[str, str]:
    """Other agents' branches are left out, but for the one that this agent started from."""
    agents = made_by_agents(checkout, refs)
    return {
        ref: tip
        for ref, tip in refs.items()
        if ref.startswith(SHOWN) and ref != checkout.ref and (ref == checkout.base or ref not in agents)
    }


def _apply(inside: PrivateGit, instructions: dict[str, str]) -> set[str]:
    """Returns the refs that took their update. One that the agent has locked or blocked holds up no other."""

    def attempt(refs: Collection[str]) -> bool:
        orders = [instructions[ref] for ref in refs]
        # The agent did not move these refs, so they get no reflog.
        update = ("-c", "core.logAllRefUpdates=false", "update-ref", "--no-deref", "--stdin")
        try:
            with inside.claiming(instructions=orders):
                inside(*update, input=lines(orders))
        except GitError as error:
            if error.status is None:
                raise
            return False
        return True

    if not instructions or attempt(instructions):
        return set(instructions)
    return {ref for ref in sorted(instructions)[:_SINGLE_UPDATES] if attempt([ref])}


def _key(ref: str) -> str:
    """JSON cannot hold the bytes that git allows in a name."""
    return ref if ref.isascii() else os.fsencode(ref).decode("latin-1")

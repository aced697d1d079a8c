"""Copies an agent's commits into the user's repository, after checking every object.

`git fetch` is not used. It unpacks some objects before it rejects them, and a second fetch then
finds them present and accepts them unchecked.
"""

import re
from collections.abc import Collection

from agentdeck.git.command import LONG_TIMEOUT, Git, GitError, lines
from agentdeck.git.layout import Checkout
from agentdeck.git.sync.lfs import import_large_files
from agentdeck.git.sync.mirror import View
from agentdeck.git.worktree.private import OBJECT_ID, PrivateGit

BRANCH_LIMIT = 50
_PACK_TIMEOUT = 300.0
_UNPACK_LIMIT = 100  # git's own threshold between loose objects and a pack
_BRANCH = re.compile(r"refs/heads/[^\x00-\x20\x7f]{1,200}")


def imported_ref(checkout: Checkout, private_ref: str) -> str:
    return checkout.imports + private_ref.removeprefix("refs/")


def import_work(
    checkout: Checkout, inside: PrivateGit, view: View, host: dict[str, str], private: dict[str, str]
) -> dict[str, GitError]:
    """Imports the agent's own branches and a detached HEAD, updating `host`. Returns those refused."""
    others = [
        ref
        for ref, tip in private.items()
        if _BRANCH.fullmatch(ref) and ref != checkout.ref and tip not in (view.given(ref), host.get(ref))
    ]
    head = inside.head()
    others.sort(key=lambda ref: ref != head)
    own = {ref: private[ref] for ref in (checkout.ref, *others[:BRANCH_LIMIT]) if ref in private}
    if OBJECT_ID.fullmatch(head):
        own["HEAD"] = head

    git = checkout.repository_git
    known = {tip for ref, tip in host.items() if ref.startswith(checkout.namespace)}
    refused = {}
    new = {ref: tip for ref, tip in own.items() if host.get(imported_ref(checkout, ref)) != tip}
    for ref, tip in new.items():
        try:
            if tip not in known:
                transfer(checkout, inside, tip, known)
            if git.commit_of(tip) != tip:
                raise GitError(f"{tip} is not a commit")
        except GitError as error:
            refused[ref] = error
            if error.status is None and tip not in known:
                break  # each of the others could take as long
        else:
            known.add(tip)

    current = {imported_ref(checkout, ref) for ref in own}
    gone = [ref for ref in host if ref.startswith(checkout.imports) and ref not in current]
    accepted = {
        imported_ref(checkout, ref): tip for ref, tip in new.items() if tip in known and ref not in refused
    }
    if accepted:
        import_large_files(checkout, checkout.private)
    git.update_refs(f"delete {ref}" for ref in gone)
    git.update_refs(f"update {ref} {tip}" for ref, tip in accepted.items())
    host.update(accepted)
    return refused


def transfer(checkout: Checkout, inside: Git, tip: str, known: Collection[str]) -> None:
    git, partial = checkout.repository_git, checkout.record.partial
    revisions = lines([tip, *(f"^{commit}" for commit in known)])
    pack = checkout.state / f"incoming-{tip}.pack"
    try:
        with pack.open("w+b") as file:
            options = (
                "--revs",
                "--local",
                "--stdout",
                "--quiet",
                "--delta-base-offset",
                "--missing=allow-any",
            )
            inside("pack-objects", *options, input=revisions, output=file, timeout=_PACK_TIMEOUT)
            file.flush()
            # `--strict` also wants every linked object present, which in a partial clone they are not.
            check = "--fsck-objects" if partial else "--strict"
            git("-c", "pack.writeReverseIndex=false", "index-pack", check, str(pack), timeout=_PACK_TIMEOUT)
        with pack.open("rb", buffering=0) as checked:
            count = int.from_bytes(checked.read(12)[8:])
            checked.seek(0)
            store = ("unpack-objects", "-q") if count < _UNPACK_LIMIT else ("index-pack", "--stdin")
            git(*store, input=checked, timeout=LONG_TIMEOUT)
    finally:
        pack.unlink(missing_ok=True)
        pack.with_suffix(".idx").unlink(missing_ok=True)
    missing = ["--missing=allow-promisor"] if partial else []
    git("rev-list", "--objects", "--quiet", *missing, "--stdin", input=revisions, timeout=_PACK_TIMEOUT)

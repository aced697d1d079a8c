"""Imports the work of an agent on another machine into its stand-in.

Commits go to the user's repository, and uncommitted files to the stand-in's snapshot store, both after the
checks that any agent's get. One more applies here. A sandbox sees only the objects that it was lent, but
another machine can name any. So its work may reach only what it has sent, or has been sent. Otherwise it
could have a private commit of the user's taken for its own, and get the files with the next check.
"""

import re
import tempfile
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from agentdeck.api.carrying import WorkThere
from agentdeck.api.text import printable, shorten
from agentdeck.git.command import FILE_LIMIT, Git, GitError, lines, revision_range
from agentdeck.git.layout import AGENTS_BRANCHES, Checkout
from agentdeck.git.locks import exclusive
from agentdeck.git.objects.packs import objects_beyond, present
from agentdeck.git.sync.importer import BRANCH_LIMIT, check_pack, imported_ref, require_whole, store_pack
from agentdeck.git.worktree.private import OBJECT_ID
from agentdeck.system.documents import read_cache, write_document

Fetch = Callable[[list[str], list[str]], Iterator[bytes]]  # a pack of what is wanted, beyond what is known

_FORMAT = 1
_REF = re.compile(r"HEAD|refs/heads/[^\x00-\x20\x7f]{1,200}")
_MAX_LEFT_OUT = 1000


class _Arrived(Struct):
    work: WorkThere | None = None


def last_arrival(checkout: Checkout) -> WorkThere | None:
    path = checkout.state / "arrived.json"
    return read_cache(path, _Arrived, version=_FORMAT).work


def import_objects(
    checkout: Checkout, into: Git, kind: str, wanted: Collection[str], known: Collection[str], fetch: Fetch
) -> None:
    """`known` are objects that both machines have, with all that they reach."""
    if not all(map(OBJECT_ID.fullmatch, wanted)):
        raise GitError("it names an object wrongly")
    known = present(into, known)
    if new := sorted(set(wanted) - known):
        with tempfile.TemporaryDirectory(dir=checkout.state, prefix="incoming-") as scratch:
            pack = Path(scratch, "work.pack")
            with pack.open("wb") as file:
                for piece in fetch(new, sorted(known)):
                    file.write(piece)
                    if file.tell() > FILE_LIMIT:
                        raise GitError(f"it sent more than {FILE_LIMIT >> 20} MiB")
            check_pack(checkout, into, pack)
            with pack.with_suffix(".idx").open("rb") as index:
                sent = set(into("show-index", input=index).split()[1::3])
            store_pack(into, pack)
        require_whole(checkout, into, revision_range(new, known))
        unsent = set(objects_beyond(into, new, known)) - sent
        # Git stops early in looking for what `known` reaches. The second look is slow, but exact.
        if unsent and (unsent := unsent.difference(objects_beyond(into, known, []))):
            raise GitError("it builds on objects that it has neither sent nor been sent")
    if set(into("cat-file", "--batch-check=%(objecttype)", input=lines(wanted)).split()) - {kind}:
        raise GitError(f"what it calls a {kind} is none")


def checked(work: WorkThere, checkout: Checkout) -> WorkThere:
    """With only the refs that an agent can have, and with texts that can be stored and shown."""
    if checkout.number:  # a namesake here changes the branch's name in a submodule only on this side
        theirs = AGENTS_BRANCHES + checkout.name
        work = replace(
            work, refs={checkout.ref if ref == theirs else ref: tip for ref, tip in work.refs.items()}
        )
    if "HEAD" not in work.refs or checkout.ref not in work.refs:
        raise GitError("it names no commit")
    others = [ref for ref in work.refs if _REF.fullmatch(ref) and ref == printable(ref)][: BRANCH_LIMIT + 2]
    return replace(
        work,
        path=checkout.record.path,
        refs={ref: work.refs[ref] for ref in ("HEAD", checkout.ref, *others)},
        left_out=tuple(shorten(printable(path), 1000) for path in work.left_out[:_MAX_LEFT_OUT]),
        problem=work.problem and shorten(printable(work.problem), 300),
    )


def note_arrival(checkout: Checkout, work: WorkThere, branch_was: str | None) -> None:
    """The branch stays if a landing has moved it meanwhile, since the agent is offered that first."""
    git = checkout.repository_git
    wanted = {imported_ref(checkout, ref): tip for ref, tip in work.refs.items()}
    with exclusive(checkout.state.parent):
        now = git.refs(checkout.ref, checkout.namespace)
        gone = [ref for ref in now if ref.startswith(checkout.imports) and ref not in wanted]
        if now.get(checkout.ref) == branch_was:
            wanted |= dict.fromkeys((checkout.ref, checkout.synced_ref), work.refs[checkout.ref])
        git.update_refs(f"delete {ref}" for ref in gone)
        git.update_refs(f"update {ref} {tip}" for ref, tip in wanted.items() if now.get(ref) != tip)
        (checkout.admin / "index").unlink(missing_ok=True)  # it has no files for an index to describe
        write_document(checkout.state / "arrived.json", _Arrived(work), version=_FORMAT)

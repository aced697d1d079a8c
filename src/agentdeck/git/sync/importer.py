"""Copies an agent's commits into the user's repository, after checking every object.

`git fetch` is not used. It unpacks some objects before it rejects them, and a second fetch then
finds them present and accepts them unchecked.
"""

import os
import re
import stat
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from agentdeck.git.command import LONG_TIMEOUT, Git, GitError, lines, revision_range
from agentdeck.git.layout import Checkout
from agentdeck.git.objects.packs import present
from agentdeck.git.sync.mirror import MirroredRefs
from agentdeck.git.worktree.private import OBJECT_ID, PrivateGit
from agentdeck.system.nofollow import closing_fd, open_nofollow

BRANCH_LIMIT = 50
_PACK_TIMEOUT = 300.0
_UNPACK_LIMIT = 100  # git's own threshold between loose objects and a pack
_BRANCH = re.compile(r"refs/heads/[^\x00-\x20\x7f]{1,200}")

_LEVELS = (re.compile(r"[0-9a-f]{2}"), re.compile(r"[0-9a-f]{2}"), re.compile(r"[0-9a-f]{64}"))


def imported_ref(checkout: Checkout, private_ref: str) -> str:
    return checkout.imports + private_ref.removeprefix("refs/")


def import_work(
    checkout: Checkout, inside: PrivateGit, view: MirroredRefs, host: dict[str, str], private: dict[str, str]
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
    known = {tip for ref, tip in host.items() if ref != checkout.ref}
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
    """Borrowed objects come too, unless `known` reaches them: the user's gc may have taken the originals."""
    git = checkout.repository_git
    revisions = revision_range([tip], present(inside, known))
    pack = checkout.state / f"incoming-{tip}.pack"
    try:
        with pack.open("w+b") as file:
            options = ("--revs", "--stdout", "--quiet", "--delta-base-offset", "--missing=allow-any")
            inside("pack-objects", *options, input=revisions, output=file, timeout=_PACK_TIMEOUT)
        check_pack(checkout, git, pack)
        store_pack(git, pack)
    finally:
        pack.unlink(missing_ok=True)
        pack.with_suffix(".idx").unlink(missing_ok=True)
    require_whole(checkout, git, revisions)


def check_pack(checkout: Checkout, git: Git, pack: Path) -> None:
    """Writes its index beside it."""
    # `--strict` also wants every linked object present, which in a partial clone they are not.
    check = "--fsck-objects" if checkout.record.partial else "--strict"
    git("-c", "pack.writeReverseIndex=false", "index-pack", check, str(pack), timeout=_PACK_TIMEOUT)


def store_pack(git: Git, pack: Path) -> None:
    with pack.open("rb", buffering=0) as checked:
        count = int.from_bytes(checked.read(12)[8:])
        checked.seek(0)
        store = ("unpack-objects", "-q") if count < _UNPACK_LIMIT else ("index-pack", "--stdin")
        git(*store, input=checked, timeout=LONG_TIMEOUT)


def require_whole(checkout: Checkout, git: Git, revisions: str) -> None:
    """Raises GitError if an object that they reach is missing."""
    missing = ["--missing=allow-promisor"] if checkout.record.partial else []
    query = ("rev-list", "--objects", "--quiet", *missing, "--stdin")
    git(*query, input=revisions, timeout=_PACK_TIMEOUT)


def repair_refs(checkout: Checkout, inside: Git, host: dict[str, str]) -> bool:
    """Imports again what a `git gc --prune=now` deleted between an import and the move of its ref.

    No lock keeps a gc out, and one such ref fails the user's own `gc` and `fetch`. Our own refs that are
    beyond repair are deleted, also from `host`. False if the branch is beyond repair.
    """
    git = checkout.repository_git
    ours = {
        ref: tip for ref, tip in host.items() if ref == checkout.ref or ref.startswith(checkout.namespace)
    }
    tips = set(ours.values()) - {checkout.record.start}
    users = [checkout.record.start, *filter(None, [host.get(checkout.base or "")])]
    if _are_whole(checkout, tips, users):
        return True
    for tip in tips:
        if not _are_whole(checkout, [tip], users):
            with suppress(GitError):
                transfer(checkout, inside, tip, users)
    answers = git("cat-file", "--batch-check", input=lines(set(ours.values())))
    dangling = {ref for ref, tip in ours.items() if f"{tip} missing" in answers}
    git.update_refs(f"delete {ref}" for ref in dangling - {checkout.ref})
    for ref in dangling - {checkout.ref}:
        del host[ref]
    return checkout.ref not in dangling


def _are_whole(checkout: Checkout, tips: Iterable[str], known: Iterable[str]) -> bool:
    try:
        require_whole(checkout, checkout.repository_git, revision_range(tips, known))
    except GitError as error:
        if error.killed:
            raise
        return False
    return True


def import_large_files(checkout: Checkout, git_dir: Path) -> None:
    """Commits only point to Git LFS files. One that does not match its hash is left where it is."""
    for source in _entries(git_dir / "lfs/objects", _LEVELS):
        target = checkout.common_dir / "lfs/objects" / source.name[:2] / source.name[2:4] / source.name
        if not target.exists():
            _copy_checked(source, target)


def _entries(directory: Path, levels: tuple[re.Pattern[str], ...]) -> Iterator[Path]:
    try:
        with closing_fd(open_nofollow(directory, os.O_RDONLY | os.O_DIRECTORY)) as descriptor:
            found = [directory / name for name in os.listdir(descriptor) if levels[0].fullmatch(name)]
    except OSError:
        return
    for path in found:
        if len(levels) > 1:
            yield from _entries(path, levels[1:])
        else:
            yield path


def _copy_checked(source: Path, target: Path) -> None:
    import hashlib  # loads all of OpenSSL

    try:
        descriptor = open_nofollow(source, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return
    with closing_fd(descriptor):
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        partial, digest = target.with_name(f".{os.urandom(4).hex()}.tmp"), hashlib.sha256()
        try:
            with partial.open("wb") as copy:
                while chunk := os.read(descriptor, 1 << 20):
                    digest.update(chunk)
                    copy.write(chunk)
            if digest.hexdigest() == target.name:
                partial.rename(target)
        finally:
            partial.unlink(missing_ok=True)

"""Takes a checkout out of the user's repository, and puts it back.

One ref stays behind, at the branch's tip. Everything else that the checkout borrows is copied into
the state directory, so the trash survives any gc without holding on to the user's old commits.
Every step can be repeated after a crash.
"""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from agentdeck.api.errors import UserError
from agentdeck.api.text import printable
from agentdeck.git.command import LONG_TIMEOUT, Git, GitError, revision_range
from agentdeck.git.layout import Checkout
from agentdeck.git.locks import exclusive
from agentdeck.git.sync.advance import load_tree
from agentdeck.git.sync.mirror import SHOWN, MirroredRefs
from agentdeck.git.worktree import guard, linked
from agentdeck.git.worktree.private import PrivateGit
from agentdeck.system.trees import remove_tree

_HEADS = ("HEAD", "ORIG_HEAD", "MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD", "FETCH_HEAD")
_LIST_OBJECTS = ("rev-list", "--objects", "--ignore-missing", "--missing=allow-any", "--indexed-objects")
_PRIVATE_TIMEOUT = 300.0


def remove(checkout: Checkout) -> None:
    git, kept = checkout.repository_git, checkout.removed_ref
    refs = git.refs(checkout.namespace, checkout.ref)
    # A branch may be the user's own by now, made after an earlier attempt freed the name.
    branch = refs.get(checkout.ref) if kept not in refs or checkout.admin.is_dir() else None
    tip = branch or refs.get(kept) or refs.get(checkout.synced_ref) or checkout.record.start
    if checkout.admin.is_dir():
        _save_admin(checkout, tip)
    else:  # git cannot list worktrees while one is half added
        linked.remove_worktree(checkout)
    instructions = [f"update {kept} {tip}"]
    if branch and not linked.is_checked_out_by_user(checkout):
        instructions.append(f"delete {checkout.ref} {branch}")
    git.update_refs(instructions)
    linked.remove_worktree(checkout)
    if not checkout.guarded or _copy_borrowed(checkout, tip):
        git.update_refs(f"delete {ref}" for ref in refs if ref.startswith((checkout.pins, checkout.imports)))


def require_restorable(checkout: Checkout) -> None:
    if not checkout.has_repository():
        where = printable(str(checkout.common_dir))
        raise UserError(f"The repository {where} is gone, or is not the same one: move it back first.")
    if not checkout.admin.is_dir():  # or else an interrupted restore made the branch
        linked.require_free_branch(checkout)


def bring_back(checkout: Checkout) -> None:
    git, saved = checkout.repository_git, checkout.state / "admin"
    if not checkout.admin.is_dir():  # or else it keeps its objects itself, and the pack may be half written
        with suppress(FileNotFoundError), (checkout.state / "admin.pack").open("rb") as pack:
            git("unpack-objects", "-q", input=pack, timeout=LONG_TIMEOUT)
    with exclusive(checkout.common_dir):
        if not checkout.admin.is_dir():
            partial = checkout.admin_aside
            shutil.rmtree(partial, ignore_errors=True)
            if saved.is_dir():
                shutil.copytree(saved, partial, symlinks=True)
            else:
                _new_admin(checkout, partial)
            checkout.admin.parent.mkdir(exist_ok=True)
            partial.rename(checkout.admin)
        if checkout.guarded:
            guard.install(checkout)
        if not git.commit_of(checkout.ref):
            tip = git.commit_of(checkout.removed_ref) or checkout.synced_ref
            git.update_refs([f"create {checkout.ref} {tip}"], "agentdeck: restored")
    if not (checkout.admin / "index").exists():
        load_tree(checkout.worktree_git, {}, "HEAD")
        if checkout.guarded:
            guard.hide_submodules(checkout.worktree_git)


def forget_saved(checkout: Checkout) -> None:
    """After a restore. The tip stays pinned, since the private directory was trimmed against it."""
    git, kept = checkout.repository_git, checkout.removed_ref
    if tip := git.commit_of(kept):
        git.update_refs([f"update {checkout.pins}{tip} {tip}", f"delete {kept}"])
    shutil.rmtree(checkout.state / "admin", ignore_errors=True)
    (checkout.state / "admin.pack").unlink(missing_ok=True)


def _save_admin(checkout: Checkout, tip: str) -> None:
    """The host's index, HEAD and reflog for this worktree, and the objects that only they keep."""
    git, saved, partial = checkout.worktree_git, checkout.state / "admin", checkout.state / "admin.partial"
    if not (checkout.admin / "HEAD").exists():
        return
    logged = git("rev-list", "--walk-reflogs", "--ignore-missing", "HEAD", "--", ok=(0, 128)).split()
    objects = _objects_beyond(git, tip, logged, "--single-worktree", LONG_TIMEOUT)
    remove_tree(partial)
    shutil.copytree(checkout.admin, partial, symlinks=True, ignore=shutil.ignore_patterns("*.lock"))
    with (checkout.state / "admin.pack").open("wb") as pack:
        git("pack-objects", "--quiet", "--stdout", input=objects, output=pack, timeout=LONG_TIMEOUT)
        pack.flush()
        os.fsync(pack.fileno())
    remove_tree(saved)
    partial.rename(saved)


def _copy_borrowed(checkout: Checkout, tip: str) -> bool:
    """Whether the private directory now needs nothing of the repository beyond `tip`."""
    inside, view = PrivateGit(checkout), MirroredRefs.read(checkout)
    try:
        own = [
            end for ref, end in inside.refs().items() if not ref.startswith(SHOWN) or view.given(ref) != end
        ]
        if objects := _objects_beyond(inside, tip, own, "--reflog", _PRIVATE_TIMEOUT):
            pack = f"{checkout.inside}/objects/pack/pack"
            inside("pack-objects", "--quiet", pack, input=objects, timeout=_PRIVATE_TIMEOUT)
    except (GitError, OSError):
        return False
    return True


def _objects_beyond(git: Git, tip: str, starts: list[str], option: str, timeout: float) -> str:
    revisions = revision_range([*_HEADS, *starts], [tip])
    # The option has to precede `--indexed-objects`, which it affects.
    listing = git(_LIST_OBJECTS[0], option, *_LIST_OBJECTS[1:], "--stdin", input=revisions, timeout=timeout)
    return listing and listing + "\n"


def _new_admin(checkout: Checkout, directory: Path) -> None:
    """For a worktree that was unregistered by hand."""
    directory.mkdir()
    reftable = (checkout.common_dir / "reftable").is_dir()
    if reftable:
        (directory / "reftable").mkdir()
    for name, content in (
        ("HEAD", f"ref: {checkout.ref}"),
        ("commondir", str(checkout.common_dir)),
        ("gitdir", str(checkout.files / ".git")),
        ("locked", linked.lock_reason(checkout)),
    ):
        (directory / name).write_bytes(os.fsencode(content + "\n"))
    if reftable:  # there the HEAD file is only a marker
        Git(directory, checkout.empty)("symbolic-ref", "HEAD", checkout.ref)
    # Right once it is in place, wherever the repository moves.
    (directory / "commondir").write_text("../..\n")

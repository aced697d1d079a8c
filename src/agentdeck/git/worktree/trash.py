"""Takes a checkout out of the user's repository, and puts it back.

One ref stays behind, at the branch's tip. What the agent borrows is in its state directory already, so
the trash survives any gc without holding on to the user's old commits.
Every step can be repeated after a crash.
"""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from agentdeck.api.errors import UserError
from agentdeck.api.text import printable
from agentdeck.git.branch import forget_tracking, require_usable, set_up
from agentdeck.git.command import LONG_TIMEOUT, Git, lines
from agentdeck.git.layout import Checkout
from agentdeck.git.locks import exclusive
from agentdeck.git.objects.packs import HEADS, objects_beyond
from agentdeck.git.sync.advance import load_tree
from agentdeck.git.worktree import guard, linked
from agentdeck.system.trees import remove_tree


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
    if branch and not checkout.record.found_at and not linked.is_checked_out_by_user(checkout):
        forget_tracking(checkout)
        instructions.append(f"delete {checkout.ref} {branch}")
    git.update_refs(instructions)
    linked.remove_worktree(checkout)
    git.update_refs(f"delete {ref}" for ref in refs if ref.startswith(checkout.imports))


def require_restorable(checkout: Checkout) -> None:
    if not checkout.has_repository():
        where = printable(str(checkout.common_dir))
        raise UserError(f"The repository {where} is gone, or is not the same one: move it back first.")
    if not checkout.admin.is_dir():  # or else an interrupted restore made the branch
        left_at = checkout.repository_git.commit_of(checkout.removed_ref)
        require_usable(checkout, left_at if checkout.record.found_at else None)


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
        set_up(checkout)
    if not (checkout.admin / "index").exists():
        load_tree(checkout.worktree_git, {}, "HEAD")
        if checkout.guarded:
            guard.hide_submodules(checkout.worktree_git)


def forget_saved(checkout: Checkout) -> None:
    """After a restore."""
    checkout.repository_git.update_refs([f"delete {checkout.removed_ref}"])
    shutil.rmtree(checkout.state / "admin", ignore_errors=True)
    (checkout.state / "admin.pack").unlink(missing_ok=True)


def _save_admin(checkout: Checkout, tip: str) -> None:
    """The host's index, HEAD and reflog for this worktree, and the objects that only they keep."""
    git, saved, partial = checkout.worktree_git, checkout.state / "admin", checkout.state / "admin.partial"
    if not (checkout.admin / "HEAD").exists():
        return
    logged = git("rev-list", "--walk-reflogs", "--ignore-missing", "HEAD", "--", ok=(0, 128)).split()
    objects = lines(objects_beyond(git, [*HEADS, *logged], [tip], "--indexed-objects"))
    remove_tree(partial)
    shutil.copytree(checkout.admin, partial, symlinks=True, ignore=shutil.ignore_patterns("*.lock"))
    with (checkout.state / "admin.pack").open("wb") as pack:
        git("pack-objects", "--quiet", "--stdout", input=objects, output=pack, timeout=LONG_TIMEOUT)
        pack.flush()
        os.fsync(pack.fileno())
    remove_tree(saved)
    partial.rename(saved)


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

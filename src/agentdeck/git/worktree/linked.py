"""The host's half of a checkout: a branch and a linked worktree in the user's repository."""

import os
import re
import shlex
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePath
from typing import NamedTuple

from agentdeck.api.text import printable
from agentdeck.api.work import GITLINK
from agentdeck.git.branch import BranchStart, agents_branches, require_usable, set_up
from agentdeck.git.command import LONG_TIMEOUT, Git, GitError, fields
from agentdeck.git.hooks.filters import filters_in, in_use
from agentdeck.git.hooks.git_crypt import link_keys
from agentdeck.git.layout import AGENTS_BRANCHES, Checkout
from agentdeck.git.locks import exclusive
from agentdeck.git.settings import Settings, as_options
from agentdeck.git.worktree import guard
from agentdeck.git.worktree.lfs_server import NO_SERVER
from agentdeck.system.files import make_private_dir, write_atomically
from agentdeck.system.nofollow import read_regular, replace_file
from agentdeck.system.trees import move_tree

_POINTER_LIMIT = 8192


class CheckoutSource(NamedTuple):
    """What a checkout is made from."""

    path: PurePath  # where it goes, relative to the worktree
    common_dir: Path
    git_dir: Path  # of the user's checkout, which has the sparse patterns and the submodules
    files: Path  # the user's main checkout
    commit: str
    branch: BranchStart | None = None  # None is a new one, named after the agent


def add_worktree(checkout: Checkout, source: CheckoutSource) -> None:
    """Creates the branch unless it is borrowed, and a worktree with no files yet."""
    found_at = checkout.record.found_at
    with exclusive(checkout.common_dir):  # git reads other worktrees' half-written files, and fails
        require_usable(checkout, found_at)
        make_private_dir(checkout.files.parent)
        old = found_at or "0" * len(source.commit)
        checkout.repository_git.update_refs(  # `synced` first, which marks the branch as ours
            [f"create {checkout.synced_ref} {source.commit}", f"update {checkout.ref} {source.commit} {old}"],
            "agentdeck: created",
        )
        Git(source.git_dir, checkout.empty)(
            *("worktree", "add", "--quiet", "--no-checkout", "--lock", "--reason", lock_reason(checkout)),
            *(str(checkout.files), checkout.branch),
        )
        pointer = checkout.files / ".git"
        chosen = os.path.basename(os.fsdecode(pointer.read_bytes()).removesuffix("\n"))
        checkout.admin.with_name(chosen).rename(checkout.admin)
        pointer.write_bytes(checkout.git_file)
        set_up(checkout)
        if checkout.guarded:
            guard.trim_worktree_config(checkout.admin)
            guard.install(checkout)


def check_out(checkout: Checkout, settings: Settings, directory: Path) -> None:
    """Writes the files. No agent has been in the directory yet, but one may have made the commit."""
    filters, overrides = filters_in(settings), []
    link_keys(checkout.admin, checkout.common_dir)
    if not checkout.guarded:
        overrides += [entry for each in filters for entry in each.required()]
    if filters and not _is_users_commit(checkout):  # its `.lfsconfig` would choose a host for us to contact
        overrides += [("lfs.url", NO_SERVER), ("lfs.skipDownloadErrors", "true")]
    elif checkout.guarded:  # with only the user's files to run, a filter may reach the user's keys
        server = [sys.executable, "-I", "-m", "agentdeck.git.filter_server"]
        for each in filters:
            if each.needs_sandbox:
                overrides += each.replaced_by(shlex.join(each.as_process(server)))
    git = Git(checkout.admin, directory)
    with git.claiming("index.lock"):
        git(
            *as_options(overrides),
            *("read-tree", "--reset", "-u", "--no-recurse-submodules", "HEAD"),
            environment={"GIT_NO_LAZY_FETCH": "0"},
            timeout=LONG_TIMEOUT,
        )
    if checkout.guarded and in_use(git, [each for each in filters if each.needs_sandbox]):
        # Git reads a file again that is as young as the index. In a sandbox its filter may fail.
        time.sleep(1.02 - time.time() % 1)
        (checkout.admin / "index").touch()


def submodules(checkout: Checkout, source: CheckoutSource) -> Iterator[tuple[str, CheckoutSource | None]]:
    """Each one's path, and where it comes from if the user has cloned it and has the commit."""
    git = checkout.worktree_git
    if not _is_there(checkout, ".gitmodules") or not (declared := git.declared_submodules(source.commit)):
        return
    entries = (entry.partition("\t") for entry in fields(git("ls-tree", "-r", "-d", "-z", source.commit)))
    commits = {path: about.split()[2] for about, _, path in entries if about.startswith(GITLINK)}
    for declared_name, path in declared:
        name = PurePath(declared_name)
        commit = commits.pop(path, None)
        if not commit or name.is_absolute() or ".." in name.parts or not _is_there(checkout, path):
            continue
        files = source.files / path
        clones = [source.git_dir / "modules" / name, source.common_dir / "modules" / name]
        if files.resolve() == files:  # as `git submodule add` leaves a clone that was there already
            clones.append(files / ".git")
        for directory in clones:
            if (directory / "HEAD").is_file() and Git(directory, checkout.empty).commit_of(commit):
                yield path, CheckoutSource(source.path / path, directory, directory, files, commit)
                break
        else:
            yield path, None


def _is_there(checkout: Checkout, path: str) -> bool:
    """A stand-in has no files, so no checkout has refused the paths that would lead out of it."""
    if checkout.stand_in:
        return not {"", ".", "..", ".git"}.intersection(path.lower().split("/"))
    return os.path.exists(checkout.files / path)


def is_checked_out_by_user(checkout: Checkout) -> bool:
    """Whether a worktree other than the agent's is on the branch."""
    return any(
        f"branch {checkout.ref}" in facts and f"worktree {checkout.files}" not in facts
        for facts in checkout.repository_git.worktrees()
    )


def remove_worktree(checkout: Checkout) -> None:
    """Unregisters it, also if git had not finished adding it. The files stay."""
    with exclusive(checkout.common_dir):
        shutil.rmtree(checkout.admin_aside, ignore_errors=True)
        for admin in list(checkout.common_dir.glob("worktrees/*")):
            if _is_ours(checkout, admin):
                admin.rename(checkout.admin_aside)  # half of one would be taken for the whole
                shutil.rmtree(checkout.admin_aside)
        with suppress(OSError):
            checkout.admin.parent.rmdir()
        with suppress(GitError):  # an include that matches nothing does no harm
            guard.uninstall_if_unused(checkout.common_dir)


def lock_reason(checkout: Checkout) -> str:
    return f"in use by {checkout.namespace.removeprefix('refs/').rstrip('/')}; remove with `agentdeck rm`"


def _is_ours(checkout: Checkout, admin: Path) -> bool:
    """Git names it after the worktree, and writes the lock's reason before anything else."""
    with suppress(OSError):
        lock = admin / "locked"
        reason = os.fsdecode(lock.read_bytes()).strip() if lock.exists() else ""
        if reason:
            return admin == checkout.admin or reason == lock_reason(checkout)
        is_bare = set(os.listdir(admin)) <= {"locked"}
        if is_bare and re.fullmatch(rf"{re.escape(checkout.files.name)}\d*", admin.name):
            return True
    return admin == checkout.admin


def _is_users_commit(checkout: Checkout) -> bool:
    theirs = [
        *(f"--exclude={name}" for name in agents_branches(checkout)),
        "--branches",
        "--remotes",
        "--tags",
    ]
    if checkout.record.found_at and not checkout.ref.startswith(AGENTS_BRANCHES):
        theirs.append(checkout.record.found_at)
    return not checkout.worktree_git("rev-list", "-1", "HEAD", "--not", *theirs, "--")


def moved_to(checkout: Checkout) -> Path | None:
    """Where `git worktree move` has put its files, if it has. Its sandbox needs them at the old path."""
    if not os.path.lexists(checkout.files):
        with suppress(OSError):
            place = _registered_place(checkout)
            if _admin_of(place) == checkout.admin:
                return place
    return None


def advice_on_missing(checkout: Checkout) -> str:
    """A sentence on how to get a worktree back that is not in its place."""
    trash_and_back = f"`agentdeck rm {checkout.name}` and `agentdeck restore {checkout.name}`"
    if place := moved_to(checkout):
        command = shlex.join(["git", "worktree", "move", "-f", "-f", str(place), str(checkout.files)])
        return printable(f"To bring it back, run `{command}`, or {trash_and_back}.")
    return printable(f"Move it back to {checkout.files}, or run {trash_and_back} for a fresh one.")


def move_back(checkout: Checkout) -> None:
    """Also tells git of files that came back without it. The agent must be dead."""
    if place := moved_to(checkout):
        move_tree(place, checkout.files)
    with suppress(FileNotFoundError):
        if _registered_place(checkout) != checkout.files and os.path.lexists(checkout.files / ".git"):
            replace_file(checkout.files / ".git", checkout.git_file, 0o644)
            write_atomically(checkout.admin / "gitdir", b"%s\n" % bytes(checkout.files / ".git"), mode=0o644)


def _registered_place(checkout: Checkout) -> Path:
    """Both this path and the next may be relative, under `worktree.useRelativePaths`."""
    pointer = os.fsdecode((checkout.admin / "gitdir").read_bytes()).removesuffix("\n")
    return Path(os.path.normpath(checkout.admin / pointer)).parent


def _admin_of(place: Path) -> Path:
    text = os.fsdecode(read_regular(place / ".git", _POINTER_LIMIT))
    return Path(os.path.normpath(place / text.removeprefix("gitdir: ").removesuffix("\n")))

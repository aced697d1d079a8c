"""Moves one side's branch together with its index, while git may be at work there.

If the branch moved alone, the next commit would revert the change. So this takes git's own `index.lock`,
applies the change to a copy of the index, and swaps that in while git holds the ref's lock. What was staged
is kept, or else saved under a ref. The agent's index is opened by descriptor, and only confined git reads it.
"""

import io
import os
import shutil
import stat
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from agentdeck.git.command import FILE_LIMIT, OWN_IDENTITY, Git, GitError, fields, lines
from agentdeck.git.layout import Checkout
from agentdeck.git.sync.open_commands import open_commands, outlast_open_commands
from agentdeck.git.worktree.guard import hide_submodules
from agentdeck.git.worktree.private import PrivateGit
from agentdeck.system.nofollow import PATH_ONLY, closing_fd, open_nofollow, read_regular

_COPY = "index.agentdeck"
_LOCK_MARK = b"agentdeck\n"
OPERATIONS = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply")


class GitBusy(Exception):
    """Git is at work on that side."""


class OffBranch(Exception):
    """That side is off the branch, or in the middle of a merge or a rebase."""


class _IndexLock:
    def __init__(self, directory: int, pointer: Path) -> None:
        self.directory, self.pointer = directory, pointer
        self._held = True

    def release(self) -> None:
        if self._held:  # a second time, the file would be someone else's
            self._held = False
            _remove(self.directory, _COPY, "index.lock")


def advance_host(checkout: Checkout, inside: PrivateGit, old: str, new: str, synced: str) -> str | None:
    """Returns the ref that keeps what the user had staged, if the agent's commit replaced some of it."""
    git, saved = checkout.worktree_git, None
    if not checkout.admin.is_dir():
        raise OffBranch
    with _locked_index(git, checkout.files / ".git") as lock:
        if git("symbolic-ref", "-q", "HEAD", ok=(0, 1)) != checkout.ref or is_mid_operation(checkout.admin):
            raise OffBranch
        copy = {"GIT_INDEX_FILE": str(checkout.admin / _COPY)}
        staged = _apply_to_index(git, copy, old, new, _copy_index(lock.directory))
        if staged:
            commit = git("commit-tree", "-p", old, "-m", "Staged changes", staged, environment=OWN_IDENTITY)
            saved = f"{checkout.namespace}staged/{commit[:12]}"
            git.update_refs([f"update {saved} {commit}"])
        if checkout.record.sparse:
            _copy_skip_marks(inside, git, copy)
        hide_submodules(git, copy)
        _switch(git, lock, checkout.ref, old, new, [f"update {checkout.synced_ref} {synced}"])
    return saved


def advance_private(checkout: Checkout, inside: PrivateGit, old: str, new: str) -> None:
    with _locked_index(inside, checkout.pointer) as lock:
        if inside.head() != checkout.ref or is_mid_operation(checkout.private):
            raise OffBranch
        copy = {"GIT_INDEX_FILE": str(checkout.inside / _COPY)}
        _apply_to_index(inside, copy, old, new, _copy_index(lock.directory))
        if checkout.record.sparse:
            _copy_skip_marks(checkout.worktree_git, inside, copy)
        _switch(inside, lock, checkout.ref, old, new, [])


def is_mid_operation(git_dir: Path) -> bool:
    return any(os.path.lexists(git_dir / name) for name in OPERATIONS)


def changed_entries(git: Git, old: str, new: str) -> dict[str, str]:
    """Each path that differs, with its `MODE OBJECT` in `new`, as `update-index --index-info` takes it."""
    raw = fields(git("diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules=none", old, new, "--"))
    return {path: " ".join(about.split()[1:4:2]) for about, path in zip(raw[::2], raw[1::2], strict=False)}


def set_entries(git: Git, index: Mapping[str, str], entries: Mapping[str, str]) -> None:
    text = lines((f"{entry}\t{path}" for path, entry in entries.items()), "\0")
    git("update-index", "-z", "--index-info", input=text, environment=index)


def load_tree(git: Git, index: Mapping[str, str], commit: str) -> None:
    """Fills an empty index. Unlike `read-tree`, it needs no blob that a partial clone lacks."""
    listing = git("ls-tree", "-r", "-z", "--full-tree", commit)
    with git.claiming("index.lock"):
        git("update-index", "-z", "--index-info", input=listing, environment=index)


def _apply_to_index(git: Git, copy: Mapping[str, str], old: str, new: str, has_index: bool) -> str | None:
    """Applies old..new to the copy. If staged changes were in the way, returns the tree that they made."""
    if not has_index:
        load_tree(git, copy, new)
        return None
    try:
        options = ("--no-recurse-submodules", "--no-sparse-checkout", "-i", "-m")
        git("read-tree", *options, old, new, environment=copy)
    except GitError as error:
        if error.status is None:
            raise
    else:
        return None
    if git("ls-files", "--unmerged", environment=copy):
        raise GitBusy
    # The files are shared, so what was staged is an older state of what is now committed.
    staged = git("write-tree", "--missing-ok", environment=copy)
    set_entries(git, copy, changed_entries(git, old, new))
    result = git("write-tree", "--missing-ok", environment=copy)
    return staged if changed_entries(git, old, staged).keys() & changed_entries(git, staged, result) else None


def _switch(git: Git, lock: _IndexLock, ref: str, old: str, new: str, also: Sequence[str]) -> None:
    """The ref's lock covers the change of index, and whoever sees the new commit finds the index unlocked."""

    def replace_index() -> None:
        os.replace(_COPY, "index", src_dir_fd=lock.directory, dst_dir_fd=lock.directory)
        outlast_open_commands(lock.pointer)  # one that began meanwhile may have read the old index
        lock.release()

    try:
        update_refs_after(git, [f"update {ref} {new} {old}", *also], replace_index)
    except GitError as error:
        if "cannot lock ref" in str(error):
            raise GitBusy from None
        raise


def _copy_skip_marks(source: Git, target: Git, copy: Mapping[str, str]) -> None:
    """Files outside a sparse checkout would otherwise look deleted."""

    def skipped(git: Git, index: Mapping[str, str]) -> dict[str, bool]:
        return {
            entry[2:]: entry[0] == "S" for entry in fields(git("ls-files", "-t", "-z", environment=index))
        }

    wanted, present = skipped(source, {}), skipped(target, copy)
    for skip, option in ((True, "--skip-worktree"), (False, "--no-skip-worktree")):
        paths = [path for path, now in present.items() if now != skip and wanted.get(path) == skip]
        if paths:
            target("update-index", option, "-z", "--stdin", input=lines(paths, "\0"), environment=copy)


@contextmanager
def _locked_index(git: Git, pointer: Path) -> Iterator[_IndexLock]:
    """`pointer` is the worktree's `.git` on that side."""
    if open_commands(pointer):
        raise GitBusy
    git_dir = git.path_of("index").parent
    with (
        git.claiming("index.lock"),
        closing_fd(open_nofollow(git_dir, PATH_ONLY | os.O_DIRECTORY)) as directory,
    ):
        with suppress(OSError):  # syncs take turns, so a lock of ours is left from a crash
            if read_regular("index.lock", 64, dir_fd=directory) == _LOCK_MARK:
                os.unlink("index.lock", dir_fd=directory)
        try:
            with open(_create("index.lock", directory), "wb") as file:
                file.write(_LOCK_MARK)
        except FileExistsError:
            raise GitBusy from None
        lock = _IndexLock(directory, pointer)
        try:
            yield lock
        finally:
            lock.release()


def _copy_index(directory: int) -> bool:
    _remove(directory, _COPY, f"{_COPY}.lock")
    try:
        descriptor = open_nofollow("index", os.O_RDONLY | os.O_NONBLOCK, dir_fd=directory)
    except FileNotFoundError:
        return False
    with closing_fd(descriptor):
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode) or status.st_size > FILE_LIMIT:
            raise GitError("the index is not a usable file")
        with open(descriptor, "rb", closefd=False) as index, open(_create(_COPY, directory), "wb") as copy:
            shutil.copyfileobj(index, copy)
            copy.flush()
            # Git tells by this time which files may have changed without a trace.
            os.utime(copy.fileno(), ns=(status.st_atime_ns, status.st_mtime_ns))
    return True


def _create(name: str, directory: int) -> int:
    return open_nofollow(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=directory)


def _remove(directory: int, *names: str) -> None:
    for name in names:
        with suppress(OSError):
            os.unlink(name, dir_fd=directory)


def update_refs_after(git: Git, instructions: Sequence[str], step: Callable[[], None]) -> None:
    """Runs `step` once the refs are locked and verified, and moves them only if it succeeds."""
    reading, writing = os.pipe()
    with open(reading, "rb") as orders, open(writing, "wb", buffering=0) as to_git:
        to_git.write(os.fsencode(lines(["start", *instructions, "prepare"])))
        replies = _Replies(to_git, step)
        with git.claiming(instructions=instructions):
            git("update-ref", "--no-deref", "-m", "agentdeck: sync", "--stdin", input=orders, output=replies)
    if replies.error:
        raise replies.error


class _Replies(io.BytesIO):
    def __init__(self, to_git: BinaryIO, step: Callable[[], None]) -> None:
        super().__init__()
        self._to_git = to_git
        self._step = step
        self.error: OSError | None = None

    def write(self, data: Any, /) -> int:
        count = super().write(data)
        if not self._to_git.closed and self.getvalue().endswith(b"prepare: ok\n"):
            with self._to_git:  # at the end of its input, git aborts and removes its own locks
                try:
                    self._step()
                except OSError as error:
                    self.error = error
                else:
                    self._to_git.write(b"commit\n")
        return count

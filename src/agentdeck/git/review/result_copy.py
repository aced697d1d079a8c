"""A throwaway checkout of a review's result, for the project's check to run in.

The check's command alone sees it, where the agent sees its worktree, so that paths which a virtualenv or a
build has recorded lead into the copy. The agent works on undisturbed, and nothing flows back.

The copy has a git directory of its own, with the agent's refs and the result as HEAD. Some ignored
files come along, since few checks run without `.venv` or `node_modules`: small ones are copied, and
large directories are mounted copy-on-write. The host only lists names. A script does the copying and the
checkout inside the sandbox, because it reads what the agent wrote, and may run the user's filters.

Each repository of a task gets such a copy, so the check sees them as they would land together.

With no sandbox there are no mounts, so the copy is complete, and is used where it lies.
"""

import os
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from agentdeck.api.mounts import Bind, CommandMounts
from agentdeck.api.review import Review
from agentdeck.api.work import GITLINK
from agentdeck.git.command import OPTIONS, explained, fields, lines
from agentdeck.git.layout import INSIDE
from agentdeck.git.objects.lent import copy_objects, lent_tips
from agentdeck.git.objects.packs import objects_beyond
from agentdeck.git.review.joint import pairs
from agentdeck.git.review.reviewer import Reviewer, unignored_directories
from agentdeck.git.snapshots.store import SnapshotStore
from agentdeck.git.worktree.workspace import Workspace
from agentdeck.security.policy.boundaries import within_any

_COPIED_FILES, _COPIED_BYTES = 500, 100 << 20  # for one ignored entry; a larger one is mounted
_ALTERNATES = "objects/info/alternates"
_GIT_FILES = "HEAD config refs packed-refs reftable logs info hooks shallow git-crypt"


def is_check(argv: Sequence[str]) -> bool:
    """Whether a traced program is a `ResultCopy.command_line`."""
    return len(argv) > 1 and argv[0] == "/bin/sh" and argv[1].endswith("/notes/prepare")


class ResultCopy:
    def __init__(
        self,
        reviewer: Reviewer,
        review: Review,
        scratch: Path,
        insides: Sequence[Path],
        belongs: Callable[[Workspace, str], bool],
    ) -> None:
        """`insides` are the worktrees' paths as the agent sees them. `belongs` picks the ignored entries."""
        self._scratch = scratch
        with explained("copy the work for the check"):
            copies = [
                _Copy(each, part, scratch / str(number), inside, INSIDE / f"check/{number}", belongs)
                for number, ((each, part), inside) in enumerate(
                    zip(pairs(reviewer, review), insides, strict=False)
                )
            ]
        self._binds = [bind for copy in copies for bind in copy.binds]
        self.left_out = [path for copy in copies for path in copy.left_out]
        self._notes, top = copies[0].notes, shlex.quote(str(copies[0].top))
        steps = [step for copy in copies for step in copy.steps]
        self._script = "\n".join([*steps, f": >{shlex.quote(str(self._notes))}/ready", f"cd {top}"])

    @property
    def mounts(self) -> CommandMounts | None:
        return CommandMounts.of(self._binds, layers=self._scratch) if self._binds else None

    def command_line(self, command: str) -> tuple[str, ...]:
        (self._scratch / "0/notes/prepare").write_bytes(
            os.fsencode(f'{self._script}\nexec /bin/sh -c "$1"\n')
        )
        return "/bin/sh", f"{self._notes}/prepare", command

    @property
    def was_made(self) -> bool:
        """Afterwards: whether the command was reached."""
        return os.path.lexists(self._scratch / "0/notes/ready")


class _Copy:
    """Of one repository. What the script needs of it is shown below `place`."""

    def __init__(
        self,
        reviewer: Reviewer,
        review: Review,
        scratch: Path,
        inside: Path,
        place: Path,
        belongs: Callable[[Workspace, str], bool],
    ) -> None:
        self._reviewer, self._review, self._scratch, self._place = reviewer, review, scratch, place
        self.binds: list[Bind] = []
        self.left_out: list[str] = []
        for name in ("files", "notes"):
            (scratch / name).mkdir(parents=True)
        self.notes = self._show(scratch / "notes", place / "notes", writable=True)
        self._live = self._show(reviewer.workspace.worktree, place / "live")
        self.top = self._show(scratch / "files", inside, writable=True)
        self.steps = ["set +e", self._bring_ignored(belongs), "set -e"]
        for number, store in reviewer.stores.items():
            if review.results[number]:
                self.steps += self._check_out(store)

    def _show(self, source: Path, target: Path, *, writable: bool = False) -> Path:
        """Returns where the script finds `source`."""
        if not self._reviewer.checkout.guarded:
            return source
        self.binds.append(Bind(source, target, writable))
        return target

    def _bring_ignored(self, belongs: Callable[[Workspace, str], bool]) -> str:
        workspace, copied = self._reviewer.workspace, []
        tracked = self._reviewer.store("ls-tree", "-r", "-t", "-z", "--name-only", self._review.results[0])
        in_result = set(fields(tracked))
        for path, is_ignored in sorted(_beyond_snapshots(self._reviewer, self._review)):
            source = workspace.worktree / path
            if is_ignored and not belongs(workspace, path):
                self.left_out.append(workspace.prefix + path)
            elif self.binds and path not in in_result and _is_large(source):
                self.binds.append(Bind(source, source, copy_on_write=source.is_dir()))
            else:
                copied.append(f"./{path}")
        (self._scratch / "notes/ignored").write_bytes(os.fsencode(lines(copied, "\0")))
        live, top, notes = (shlex.quote(str(path)) for path in (self._live, self.top, self.notes))
        # The agent may delete one meanwhile. What stays missing, the check itself will name.
        return f"cd {live} && xargs -0 -r cp -a --parents -t {top} <{notes}/ignored"

    def _check_out(self, store: SnapshotStore) -> list[str]:
        checkout, place = store.checkout, self._place / str(store.checkout.number)
        own = self._scratch / f"git{checkout.number}"
        (own / "objects/info").mkdir(parents=True)
        commit = self._commit_for(store)
        if checkout.guarded:  # the target may have moved beyond what the agent was lent
            known = [checkout.record.start, *lent_tips(checkout)]
            copy_objects(checkout, objects_beyond(store, [commit], known), own)
        source = self._show(checkout.private if checkout.guarded else checkout.common_dir, place / "git")
        stores = (source / "objects", self._show(store.data, place / "snapshots") / "objects")
        (own / _ALTERNATES).write_bytes(os.fsencode(lines(map(str, stores))))
        git_dir, files = self._show(own, checkout.inside, writable=True), self.top / checkout.record.path
        git = shlex.join(["git", *OPTIONS, f"--git-dir={git_dir}", f"--work-tree={files}"])
        source_name, git_name, files_name = (shlex.quote(str(path)) for path in (source, git_dir, files))
        return [
            f"cd {source_name}",
            f'for name in {_GIT_FILES}; do [ ! -e "$name" ] || cp -RL "$name" {git_name}; done',
            # Git follows a chain of these, but Git LFS does not.
            f"[ ! -e {_ALTERNATES} ] || cat {_ALTERNATES} >>{git_name}/{_ALTERNATES}",
            f"mkdir -p {files_name}; cd {files_name}; echo gitdir: {git_name} >.git",
            f"{git} config core.bare false; {git} config --unset core.worktree || :",
            f"{git} update-ref HEAD {commit}",
            f"{git} read-tree --reset -u --no-recurse-submodules HEAD",
        ]

    def _commit_for(self, store: SnapshotStore) -> str:
        review, checkout = self._review, store.checkout
        head, tree = review.snapshots[checkout.number].head, review.results[checkout.number]
        if checkout.number:
            query = ("rev-parse", "-q", "--verify")
            own, merged = (
                self._reviewer.store(*query, f"{top}:{checkout.record.path}", ok=(0, 1))
                for top in (review.top.tree, review.results[0])
            )
            if merged != own and store.commit_of(merged):  # the target has moved the submodule
                return merged
        return head if store.tree_of(head) == tree else store.temporary_commit(tree, head)


def _beyond_snapshots(reviewer: Reviewer, review: Review) -> Iterator[tuple[str, bool]]:
    """What no tree holds, and whether it is ignored. If not, it is a nested repository or oversized."""
    top, submodules = reviewer.workspace.worktree, reviewer.submodule_paths()
    directories = unignored_directories(reviewer, review.snapshots)
    entries = set()
    for directory in directories:
        with suppress(OSError):
            entries |= {os.path.relpath(directory / name, top) for name in os.listdir(directory)}
    entries -= {*reviewer.paths(review.snapshots), *(os.path.relpath(each, top) for each in directories)}
    nested = [each.path for each in review.changed if each.mode == GITLINK and each.path not in submodules]
    yield from ((path, False) for path in nested)
    for number, store in sorted(reviewer.stores.items(), key=lambda item: -len(item[1].checkout.prefix)):
        prefix = store.checkout.prefix
        own = {path for path in entries if path.startswith(prefix)}
        entries -= own
        names = [path.removeprefix(prefix) for path in own if os.path.basename(path) != ".git"]
        ignored = store.ignored(names)
        for name in ignored.union(review.snapshots[number].left_out):
            if not within_any(prefix + name.rstrip("/"), nested):
                yield prefix + name, name in ignored


def _is_large(path: Path) -> bool:
    count = size = 0
    pending = [str(path)]
    while pending and count <= _COPIED_FILES and size <= _COPIED_BYTES:
        with suppress(OSError):
            name = pending.pop()
            count, size = count + 1, size + os.lstat(name).st_size
            if os.path.isdir(name) and not os.path.islink(name):
                pending += (entry.path for entry in os.scandir(name))
    return count > _COPIED_FILES or size > _COPIED_BYTES

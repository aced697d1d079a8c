"""Trees of a worktree as it is, committed or not, in a git directory that the agent never sees.

It borrows the repository's objects and takes its settings from the user, so neither the agent's
config nor its index can hide a change. Git runs confined here, since it reads the agent's files.
"""

import os
import shutil
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from agentdeck.api.errors import UserError
from agentdeck.api.mounts import Bind
from agentdeck.api.review import Snapshot
from agentdeck.api.text import git_quoted
from agentdeck.api.work import GITLINK, FileChange
from agentdeck.config.load import load_config
from agentdeck.config.schema import Limits
from agentdeck.git.command import (
    ENVIRONMENT,
    OPTIONS,
    OWN_IDENTITY,
    Git,
    GitError,
    fields,
    lines,
    repeated,
    revision_range,
    users_environment,
)
from agentdeck.git.hooks.filters import Filter, files_by_filter, filters_in
from agentdeck.git.hooks.git_crypt import link_keys
from agentdeck.git.hooks.sandboxed import Job, scratch_directory
from agentdeck.git.layout import INSIDE, Checkout, WorkspaceRecord
from agentdeck.git.locks import exclusive
from agentdeck.git.objects.lent import copy_objects, lend_refs, lent_tips, object_stores
from agentdeck.git.objects.packs import objects_beyond
from agentdeck.git.repository import main_checkout
from agentdeck.git.settings import Settings, as_options, carried_over, read_settings, render
from agentdeck.git.shared_sandbox import ConfinedGit, Invocation, sharing_sandboxes
from agentdeck.git.snapshots import pruning
from agentdeck.git.sync.mirror import shown_refs
from agentdeck.git.worktree.guard import hide_submodules
from agentdeck.git.worktree.private import excludes_of, lent_inside, users_rule_files
from agentdeck.system.files import write_atomically
from agentdeck.system.programs import SYSTEM_PATH, find_program

_TIMEOUT = 300.0
_DIRECTORIES = (
    "",
    "refs",
    "refs/tags",
    "info",
    "objects",
    "objects/info",
    "data",
    "data/objects",
    "data/objects/pack",
)
_SETTINGS = ("core.", "extensions.objectformat", "diff.algorithm")
_PATHS_ON_STDIN = ("--pathspec-from-file=-", "--pathspec-file-nul")
_FIXED_DATES = {"GIT_AUTHOR_DATE": "@0 +0000", "GIT_COMMITTER_DATE": "@0 +0000"}

SIZE_LIMIT = 100 << 20  # or each look at a growing file would copy it
_ALWAYS_ALLOWED = 1 << 20  # so that source files can be reviewed and landed on a disk that is low
_COPIES = 2  # a checkpoint stores the snapshot's files once more


class SnapshotStore(ConfinedGit):
    """Called directly, it sees no file and no attribute of the agent's."""

    def __init__(self, checkout: Checkout) -> None:
        super().__init__(checkout.state / "snapshots")
        self.checkout, self.guarded = checkout, checkout.guarded
        self.settings = read_settings(checkout.repository_git)
        self.filters = filters_in(self.settings)
        self.data = self.git_dir / "data"  # all that git may write
        self._stores = object_stores(checkout)
        self._lfs = _lfs_program(self.settings) if self.guarded else None
        self._set_up()
        self._lease = pruning.Lease(self.git_dir)

    def confinement(
        self, arguments: Sequence[str], environment: Mapping[str, str], files: Bind | None = None
    ) -> Invocation:
        command, binds, variables = self.invocation(arguments, environment, files)
        if self.guarded:
            borrowed = [*self._stores, *(store.parent / "lfs/objects" for store in self._stores)]
            binds = [*(Bind(path, path) for path in borrowed if path.is_dir()), *binds]
            if self._lfs and not self._lfs.startswith("/usr/"):
                binds.append(Bind(Path(self._lfs), Path("/tmp/bin/git-lfs")))
                variables["PATH"] = f"/tmp/bin:{SYSTEM_PATH}"
        return Invocation(command, binds, variables)

    def invocation(
        self, arguments: Sequence[str], environment: Mapping[str, str], files: Bind | None
    ) -> Invocation:
        """The command, what a sandbox has to show it besides the borrowed objects, and its variables."""
        place = ["-C", str(files.target), "--work-tree=."] if files else []
        command = [find_program("git"), *OPTIONS, f"--git-dir={self.git_dir}", *place, *arguments]
        variables = {
            **ENVIRONMENT,
            **OWN_IDENTITY,
            **_FIXED_DATES,
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_CONFIG_GLOBAL": "/dev/null",
            "GIT_LITERAL_PATHSPECS": "1",
            "GIT_OBJECT_DIRECTORY": str(self.data / "objects"),
            "GIT_ALTERNATE_OBJECT_DIRECTORIES": git_quoted(str(self.git_dir / "objects")),
            **({"GIT_INDEX_FILE": str(self.data / "index")} if files else {}),
            **environment,
        }
        binds = [
            Bind(self.git_dir, self.git_dir),
            Bind(self.data, self.data, writable=True),
            *filter(None, [files]),
        ]
        return Invocation(command, binds, variables)

    @sharing_sandboxes()
    def take(self, head: str, also: Collection[str] = ()) -> Snapshot:
        """It lasts as long as this object, unless it is held or kept. `also` are ignored paths to take."""
        with exclusive(self.git_dir):
            snapshot = self._take(head, also)
            self._lease.add(snapshot.tree)
            with suppress(GitError, OSError):  # the next snapshot tries again
                if pruning.is_worth_pruning(self.git_dir, self.data):
                    pruning.prune(self, self.data, self.checkout.record.start)
        return snapshot

    def put_back(self, now: Snapshot, changes: Iterable[FileChange]) -> None:
        """Makes the changes to the files. Fails, changing nothing, if one differs from `now` meanwhile."""
        foreign = [each for each in self.filters if each.needs_sandbox and self.checkout.guarded]
        changes = list(changes)
        needs = [now.head, now.tree, *(change.blob for change in changes)]
        git = _WithTools(self, foreign, needs, writable=True) if foreign else _WithFiles(self, writable=True)
        entries = lines((f"{change.mode} {change.blob}\t{change.path}" for change in changes), "\0")
        with exclusive(self.git_dir):
            (self.git_dir / "indexed").unlink(missing_ok=True)
            options = ("--no-recurse-submodules", "--no-sparse-checkout")
            planned = {"GIT_INDEX_FILE": str(self.data / "planned")}
            (self.data / "planned.lock").unlink(missing_ok=True)
            git("read-tree", *options, now.tree, environment=planned, timeout=_TIMEOUT)
            git("update-index", "-z", "--index-info", input=entries, environment=planned, timeout=_TIMEOUT)
            tree = git("write-tree", "--missing-ok", environment=planned, timeout=_TIMEOUT)
            git("read-tree", *options, "--reset", "-i", now.tree, timeout=_TIMEOUT)
            git("update-index", "-q", "--refresh", timeout=_TIMEOUT, ok=(0, 1))
            git("read-tree", *options, "-m", "-u", now.tree, tree, timeout=_TIMEOUT)

    def ignored(self, paths: Iterable[str], rules: Path | None = None) -> set[str]:
        """By the worktree's `.gitignore` files, or by those in the directory `rules`."""
        names = lines((f"./{path}" for path in paths), "\0")
        options = ("--no-index", "-z", "--stdin")
        git, variables = _WithFiles(self, instead=rules), {"GIT_LITERAL_PATHSPECS": "0"}
        listing = git("check-ignore", *options, input=names, environment=variables, ok=(0, 1))
        return {path.removeprefix("./") for path in fields(listing)}

    def keep(self, tree: str, kept: Iterable[str]) -> None:
        """Packs what `tree` has beyond the `kept` trees, borrowed or not, so that no gc can take it."""
        revisions = revision_range([tree], [f"{self.checkout.record.start}^{{tree}}", *kept])
        options = ("--quiet", "--revs", "--non-empty", "--missing=allow-any")
        self(
            "pack-objects", *options, str(self.data / "objects/pack/pack"), input=revisions, timeout=_TIMEOUT
        )

    def hold(self, name: str, tree: str) -> None:
        """Saves it from pruning, until another is held under that name."""
        write_atomically(self.git_dir / "refs/tags" / name, f"{tree}\n".encode(), durable=False)

    def temporary_commit(self, tree: str, *parents: str) -> str:
        """A commit for git to compare or merge with."""
        return self("commit-tree", *repeated("-p", parents), "-m", "-", tree)

    def _take(self, head: str, also: Collection[str], *, is_first_try: bool = True) -> Snapshot:
        git, lenient, stamp = _WithFiles(self), _WithFiles(self, lenient=True), self.git_dir / "indexed"
        (self.data / "index.lock").unlink(missing_ok=True)  # we take turns, so it is left from a crash

        def basis() -> bytes:
            """The index is kept for its speed, unless it would now hold other ignored files than `head`."""
            ignored = git("ls-files", "--cached", "--ignored", "--exclude-standard", "-z", timeout=_TIMEOUT)
            return os.fsencode(f"{head}\n{ignored}")

        try:
            stamped = stamp.read_bytes()
            fresh = stamped.startswith(head.encode()) and stamped == basis()
        except (FileNotFoundError, GitError):
            fresh = False
            (self.data / "index").unlink(missing_ok=True)
        if not fresh or self.checkout.record.sparse:
            self._reset_index(lenient, head)
            write_atomically(stamp, basis(), durable=False)
        left_out = too_large = oversized(self.checkout, [*_unindexed(lenient), *also])
        pathspecs = [".", *(f":(exclude,literal){path}" for path in too_large)]
        unfiltered = False
        try:
            _add(git, pathspecs)
        except GitError as error:
            if error.status is None:
                raise
            # 1 says that it passed over some files. Else a filter failed, or a file went while git looked.
            taken, failed = ([], []) if error.status == 1 else self._add_by_filter(head, pathspecs)
            left_out = sorted({*too_large, *_unindexed(lenient)}.difference(taken))
            unfiltered = bool(failed)
        if self._rules_have_changed() and is_first_try:
            return self._take(head, also, is_first_try=False)
        if left_out:  # or the tree would have them as an earlier look found them
            lenient("reset", "--quiet", "--no-refresh", head, *_PATHS_ON_STDIN, input=lines(left_out, "\0"))
        if forced := [f":(literal){path}" for path in also if path not in too_large]:
            _add(git, forced, "--force")
        tree = lenient("write-tree", "--missing-ok")
        if f" {GITLINK} " in self("diff-tree", "-r", "--diff-filter=AT", head, tree, "--"):
            stamp.unlink(missing_ok=True)  # or it would stay a nested repository after its .git has gone
        return Snapshot(head, tree, tuple(left_out), unfiltered)

    def _add_by_filter(self, head: str, pathspecs: Sequence[str]) -> tuple[list[str], list[str]]:
        """Takes each filter's files apart from the rest. Returns those taken, and those that failed."""
        lenient = _WithFiles(self, lenient=True)
        lenient("update-index", "--force-write-index")  # or each write would read the youngest files again
        changed = [path for path in _unindexed(lenient) if f":(exclude,literal){path}" not in pathspecs]
        found = files_by_filter(
            lenient, (path for path in changed if os.path.lexists(self.checkout.files / path))
        )
        groups = {each: found[each.name] for each in self.filters if each.name in found}
        apart = [f":(exclude,literal){path}" for paths in groups.values() for path in paths]
        _add(_WithFiles(self), [*pathspecs, *apart], ok=(0, 1))
        taken: list[str] = []
        failed: list[str] = []
        for each, paths in groups.items():
            git = _WithTools(self, [each], [head]) if self.checkout.guarded else _WithFiles(self)
            try:
                _add(git, [f":(literal){path}" for path in paths])
            except GitError:
                failed += paths
            else:
                taken += paths
        return taken, failed

    def _rules_have_changed(self) -> bool:
        """Git would keep an untouched file as it was stored before a filter came to apply to it."""
        if not self.filters:
            return False
        query = ("ls-files", "--stage", "-z", "--", ":(glob)**/.gitattributes")
        in_tree = _WithFiles(self)(*query, environment={"GIT_LITERAL_PATHSPECS": "0"})
        own = [self.git_dir / name for name in ("config", "info/attributes", "info/user-attributes")]
        rules = b"\0".join([os.fsencode(in_tree), *(path.read_bytes() for path in own if path.exists())])
        stamp = self.git_dir / "rules"
        if stamp.exists() and stamp.read_bytes() == rules:
            return False
        (self.git_dir / "indexed").unlink(missing_ok=True)
        write_atomically(stamp, rules, durable=False)
        return True

    def _reset_index(self, git: Git, head: str) -> None:
        index, hosts = self.data / "index", self.checkout.admin / "index"
        # The host's has the files' times, and knows which of them a sparse checkout leaves out.
        if (self.checkout.record.sparse or not index.exists()) and hosts.exists():
            shutil.copy2(hosts, self.git_dir / "index.new")
            (self.git_dir / "index.new").rename(index)
        reset = ("read-tree", "--no-recurse-submodules", "--no-sparse-checkout", "--reset", "-i", head)
        try:
            git(*reset)
        except GitError:  # a split index is of no use without its other half
            index.unlink(missing_ok=True)
            git(*reset)
        if self.checkout.guarded:  # `add` would die on a submodule whose git directory only the agent sees
            hide_submodules(git)

    def _set_up(self) -> None:
        if not (self.git_dir / "objects/info/alternates").exists():
            # One level at a time: the agent may have gone to the trash meanwhile, and must not reappear.
            for directory in _DIRECTORIES:
                (self.git_dir / directory).mkdir(exist_ok=True)
        settings = [entry for entry in carried_over(self.settings) if entry[0].startswith(_SETTINGS)]
        settings += [
            ("core.repositoryformatversion", "1"),
            ("core.bare", "true"),
            ("core.sparsecheckout", str(self.checkout.record.sparse)),
            ("core.safecrlf", "false"),
            ("core.loosecompression", "1"),
            ("lfs.storage", str(self.data / "lfs")),
        ]
        for each in self.filters:
            settings += each.in_sandboxed_worktree(has_key=True) if self.checkout.guarded else each.required()
        common = self.checkout.common_dir
        link_keys(self.git_dir, common)  # in a sandbox, it leads nowhere
        copies = {name: common / name for name in ("shallow", "info/attributes")}
        for name, key, path in users_rule_files(self.settings):
            copies[f"info/user-{name}"] = path
            settings.append((key, str(self.git_dir / f"info/user-{name}")))
        contents = {
            "HEAD": b"ref: refs/heads/none\n",
            "config": os.fsencode(render(settings)),
            "info/exclude": excludes_of(self.checkout),
            "objects/info/alternates": os.fsencode(lines(map(str, self._stores))),
        }
        for name, source in copies.items():
            if source.is_file():
                contents[name] = source.read_bytes()
            else:
                (self.git_dir / name).unlink(missing_ok=True)
        for name, content in contents.items():
            with suppress(OSError):
                if (self.git_dir / name).read_bytes() == content:
                    continue
            write_atomically(self.git_dir / name, content, durable=False)


class _WithFiles(ConfinedGit):
    def __init__(
        self,
        store: SnapshotStore,
        *,
        writable: bool = False,
        lenient: bool = False,
        instead: Path | None = None,
    ) -> None:
        """With `lenient`, a filter may fail. Git runs filters whenever it writes an index."""
        super().__init__(store.git_dir)
        optional = (each.with_values(required="false") for each in store.filters if lenient)
        self._options = as_options([entry for entries in optional for entry in entries])
        self._store, self.guarded = store, store.guarded
        files = instead or store.checkout.files
        self._files = Bind(files, files, writable)

    def confinement(self, arguments: Sequence[str], environment: Mapping[str, str]) -> Invocation:
        checkout, arguments = self._store.checkout, [*self._options, *arguments]
        if not checkout.number or not checkout.guarded or self._files.source != checkout.files:
            return self._store.confinement(arguments, environment, self._files)
        # The agent may put a link in a submodule's place. Inside, it leads nowhere.
        top = Bind(checkout.top, checkout.top, self._files.writable)
        return self._store.confinement(["-C", checkout.record.path, *arguments], environment, top)


class _WithTools(Git):
    """Git in the store, for filters that its bare sandbox cannot run.

    These filters get the user's tools, or git-crypt gets its key. No other filter runs beside that key.
    A filter may be the agent's code, so it reads only what the agent is lent, and what `needs` reach.
    """

    def __init__(
        self, store: SnapshotStore, filters: Sequence[Filter], needs: Sequence[str], *, writable: bool = False
    ) -> None:
        super().__init__(store.git_dir)
        self._store = store
        self._filters = filters
        self._writable = writable
        start = store.checkout.record.start
        lend_refs(store.checkout, shown_refs(store.checkout))
        self._needed = objects_beyond(store, needs, [f"{start}^{{tree}}", *lent_tips(store.checkout)])

    def __call__(self, *arguments: str, **options: Any) -> str:
        with scratch_directory() as self._scratch:
            return super().__call__(*arguments, **options)

    def prepare(
        self, arguments: Sequence[str], environment: Mapping[str, str]
    ) -> tuple[list[str], dict[str, str]]:
        checkout = self._store.checkout
        others = [each for each in self._store.filters if each not in self._filters and not self._writable]
        off = [entry for each in others for entry in each.with_values(process="", required="false")]
        arguments = ["-C", checkout.record.path, *as_options(off), *arguments]
        top = Bind(checkout.top, checkout.top, self._writable)
        command, binds, variables = self._store.invocation(arguments, environment, top)
        copies, lent = self._scratch / "copies", lent_inside(checkout)
        copy_objects(checkout, self._needed, copies)
        # Git LFS looks beside each of these, too.
        variables["GIT_ALTERNATE_OBJECT_DIRECTORIES"] = f"{lent}/objects:{INSIDE}/copies/objects"
        binds += [Bind(checkout.lent, lent), Bind(copies, INSIDE / "copies")]
        pointers = [
            checkout.top / each.path / ".git"
            for each in WorkspaceRecord.read(checkout.state.parent).checkouts
        ]
        binds += [Bind(path, path) for path in pointers if path.resolve() == path and path.is_file()]
        if all(each.is_git_crypt for each in self._filters) and (self.git_dir / "git-crypt").is_dir():
            binds.append(Bind((self.git_dir / "git-crypt").resolve(), checkout.common_dir / "git-crypt"))
        job = Job(command, variables, checkout.top, checkout.top, binds, checkout.state.parent)
        return job.command_line(self._scratch), users_environment()


def _add(git: Git, pathspecs: Sequence[str], *options: str, ok: Collection[int] = (0,)) -> None:
    git(
        *("add", "--all", "--sparse", "--ignore-errors", *options),
        *_PATHS_ON_STDIN,
        input=lines(pathspecs, "\0"),
        environment={"GIT_LITERAL_PATHSPECS": "0"},
        timeout=_TIMEOUT,
        ok=ok,
    )


def _unindexed(git: Git) -> list[str]:
    options = ("--others", "--modified", "--exclude-standard", "-z")
    return fields(git("ls-files", *options, timeout=_TIMEOUT))


def _lfs_program(settings: Settings) -> str | None:
    found = shutil.which("git-lfs") if "filter.lfs.clean" in dict(settings) else None
    return found and os.path.realpath(find_program("git-lfs"))


def oversized(checkout: Checkout, paths: Iterable[str]) -> list[str]:
    """Those over the size limit, and the largest of the rest if all would not leave `min_free_disk` free."""
    sizes = {}
    for path in paths:
        with suppress(OSError):
            sizes[path] = (checkout.files / path).lstat().st_size
    if sum(sizes.values()) <= _ALWAYS_ALLOWED:
        return []
    disk = shutil.disk_usage(checkout.state)
    spare = disk.free - _limits(checkout).min_free_on(disk.total)
    room, left_out = max(spare // _COPIES, _ALWAYS_ALLOWED), []
    for path in sorted(sizes, key=sizes.__getitem__):
        if sizes[path] > min(room, SIZE_LIMIT):
            left_out.append(path)
        else:
            room -= sizes[path]
    return sorted(left_out)


def _limits(checkout: Checkout) -> Limits:
    try:
        return load_config(main_checkout(checkout.top_common_dir)).sandbox.limits
    except UserError:  # a slip in the configuration is reported elsewhere, and should not stop a review
        return Limits()

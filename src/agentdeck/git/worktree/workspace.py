"""An agent's worktree, branch and private git directory, from creation to the trash and back."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path, PurePath

from agentdeck.api.errors import UserError
from agentdeck.api.mounts import Bind
from agentdeck.api.text import printable
from agentdeck.api.work import name_list
from agentdeck.git.branch import BranchStart, forget_tracking, tracking_settings
from agentdeck.git.command import Git, GitError, explained
from agentdeck.git.hooks.discovery import UsersHooks
from agentdeck.git.hooks.filters import filters_in, in_use, named_in
from agentdeck.git.layout import BRANCH_PREFIX, Checkout, CheckoutRecord, WorkspaceRecord
from agentdeck.git.locks import clear_stale_locks, exclusive, remove_all_locks
from agentdeck.git.repository import Repository, resolve_base
from agentdeck.git.settings import is_true, read_settings
from agentdeck.git.sync.exchange import SyncResult, sync_checkouts
from agentdeck.git.sync.mirror import start_mirror
from agentdeck.git.worktree import guard, linked, trash
from agentdeck.git.worktree.linked import CheckoutSource, advice_on_missing
from agentdeck.git.worktree.private import create_private_dir, git_binds
from agentdeck.git.worktree.upgrade import move_to_lent_objects
from agentdeck.system.causes import cause_of
from agentdeck.system.files import make_private_dir
from agentdeck.system.nofollow import read_regular, replace_file
from agentdeck.system.trees import aside, move_tree, remove_tree

_BUSY_WAIT = 2.0


class Workspace:
    def __init__(self, state: Path, record: WorkspaceRecord) -> None:
        self.state = state
        self._record = record
        self.worktree = Path(record.worktree)
        self.private = record.private
        self.position, self.prefix = record.position, record.prefix
        self.setup_due = state / "setup-due"  # exists until the set-up command has succeeded or been skipped
        self.setup_done = state / "setup-done"  # from then on

    @classmethod
    def create(
        cls,
        repository: Repository,
        name: str,
        *,
        worktree: Path,
        state: Path,
        base: str | None,
        private: bool,
        branch: BranchStart | None = None,
        progress: Callable[[str], None] = lambda sentence: None,
        position: int = 0,
        prefix: str = "",
        stand_in: bool = False,
    ) -> "Workspace":
        """`base` None is the HEAD of the checkout asked about. A failure leaves nothing behind."""
        commit, base_ref = resolve_base(repository, base)
        if branch and base_ref == f"refs/heads/{branch.name}":  # compared with itself, all would look landed
            base_ref = None
        _require_free_path(worktree)
        record = WorkspaceRecord(
            name=name,
            id=os.urandom(4).hex(),
            worktree=str(worktree.resolve()),
            private=private,
            base=base_ref,
            checkouts=[],
            position=position,
            prefix=prefix,
            stand_in=stand_in,
        )
        workspace = cls(state.resolve(), record)
        start = (branch and branch.commit) or commit
        top = CheckoutSource(
            PurePath(), repository.common_dir, repository.git_dir, repository.root, start, branch
        )
        with explained("create the worktree"):
            make_private_dir(state.parent)
            state.mkdir(mode=0o700)
            try:
                with exclusive(state):
                    workspace._add(top, progress)
            except BaseException:
                workspace.discard()
                raise
        return workspace

    @classmethod
    def open(cls, state: Path) -> "Workspace":
        """Raises FileNotFoundError if `create` never got as far as changing anything."""
        return cls(state.resolve(), WorkspaceRecord.read(state))

    @property
    def checkouts(self) -> list[Checkout]:
        return [Checkout(self.state, self._record, number) for number in range(len(self._record.checkouts))]

    @property
    def branch(self) -> str:
        return self.checkouts[0].branch

    @property
    def trashed(self) -> bool:
        return self._record.trashed

    def unlock(self) -> None:
        """Frees what the agent's own git held as its sandbox ended. The agent must be dead."""
        if self.private:
            with suppress(OSError), exclusive(self.state):
                for checkout in self.checkouts:
                    remove_all_locks(checkout.private)

    def upgrade(self) -> None:
        """Brings what an earlier release stored up to date. The agent must be dead."""
        if outdated := [each for each in self.checkouts if each.reads_repository.exists()]:
            with explained("upgrade the agent's git directory"), exclusive(self.state):
                for checkout in filter(Checkout.has_repository, outdated):
                    move_to_lent_objects(checkout)

    def binds(self) -> list[Bind]:
        """What to mount after the worktree itself, in order. Call it while the agent is not running."""
        if not self.private:
            return []
        binds = []
        for checkout in self.checkouts:
            if not (checkout.common_dir / "objects").is_dir() and checkout.number:
                continue
            binds += git_binds(checkout)
            try:
                read_regular(checkout.files / ".git", 0)
            except OSError:
                if checkout.number:
                    continue  # the agent moved the submodule, and may have left a link in its place
                raise UserError(
                    f"The worktree {printable(str(self.worktree))} or its .git file is gone. "
                    + advice_on_missing(checkout)
                ) from None
            binds.append(Bind(checkout.pointer, checkout.files / ".git"))
        return binds

    def sync(self) -> list[str]:
        """Blocks; safe from any thread or process. Returns sentences for the user."""
        deadline = time.monotonic() + _BUSY_WAIT
        notices: list[str] = []
        while (outcome := self.sync_once()).busy and time.monotonic() < deadline:
            notices += outcome.notices
            time.sleep(0.05)
        return list(dict.fromkeys(notices + outcome.notices + outcome.failures + self.stalled(outcome)))

    def sync_once(self) -> SyncResult:
        outcome = SyncResult()
        clear_stale_locks()
        if not self.private:
            return outcome
        try:
            with exclusive(self.state):
                if not WorkspaceRecord.read(self.state).trashed:
                    sync_checkouts(self.checkouts, outcome)
        except (OSError, UserError) as error:
            outcome.failures.append(printable(f"Could not sync {self.branch}: {cause_of(error)}."))
        return outcome

    def stalled(self, outcome: SyncResult) -> list[str]:
        """What to say once `outcome` has stayed busy for a while."""
        if not outcome.busy:
            return []
        waiting = f"New commits on {self.branch} wait for a git command or a conflict in its worktree."
        return [f"{waiting} If there is none, delete the stale .lock file that git names."]

    def discard(self) -> None:
        """Undoes `create`, for a start that failed before the agent ran."""
        with exclusive(self.state):
            clear_stale_locks()
            for checkout in reversed(self.checkouts):
                if not checkout.empty.is_dir() or not checkout.common_dir.is_dir():
                    continue
                git = checkout.repository_git
                refs = git.refs(checkout.namespace, checkout.ref)
                # `synced` is created with the branch, so without it the branch is someone else's.
                if checkout.synced_ref in refs:
                    if not checkout.number:
                        remove_tree(self.worktree)
                    linked.remove_worktree(checkout)
                    if refs.pop(checkout.ref, None) == checkout.record.start and not checkout.record.found_at:
                        forget_tracking(checkout)
                        git.update_refs([f"delete {checkout.ref} {checkout.record.start}"])
                    git.update_refs(f"delete {ref} {tip}" for ref, tip in refs.items())
        remove_tree(self.state)

    def is_empty(self) -> bool:
        """Whether its worktree has no files. It waits for a checkout that a killed `create` left running."""
        with exclusive(self.state):
            return not os.path.lexists(self.worktree) or set(os.listdir(self.worktree)) <= {".git"}

    def forget(self) -> None:
        """Deletes the refs that kept its commits while it was in the trash."""
        clear_stale_locks()
        for checkout in filter(Checkout.has_repository, self.checkouts):
            git = checkout.repository_git
            git.update_refs(f"delete {ref}" for ref in git.refs(checkout.namespace))

    def move_to_trash(self, worktree_destination: Path) -> None:
        """Saves everything, then frees the branch's name and the worktree's path. The agent must be dead."""
        if not os.path.lexists(worktree_destination):
            self.sync()
            with suppress(UserError):  # its pins then stay, and the next start tries again
                self.upgrade()
        with explained("move the worktree to the trash"), exclusive(self.state):
            self._tidy_after_kill(worktree_destination)
            # An interrupted restore leaves it marked as trashed, yet registered.
            if WorkspaceRecord.read(self.state).trashed and not self.checkouts[0].admin.is_dir():
                remove_tree(self.checkouts[0].admin_aside)
                return
            if os.path.lexists(self.worktree) and not os.path.lexists(worktree_destination):
                move_tree(self.worktree, worktree_destination)
            for checkout in reversed(self.checkouts):
                if checkout.has_repository():
                    trash.remove(checkout)
            self._set_trashed(True)

    def require_restorable(self, worktree_source: Path) -> list[Checkout]:
        """Returns the checkouts that would come back."""
        top, *submodules = self.checkouts
        with explained("restore the worktree"):
            checkouts = [top, *filter(Checkout.has_repository, submodules)]
            for checkout in checkouts:
                trash.require_restorable(checkout)
        if os.path.lexists(worktree_source) or not top.admin.is_dir():
            _require_free_path(self.worktree)
        return checkouts

    def restore_from_trash(self, worktree_source: Path) -> None:
        """The reverse. Changes nothing if the branch or the path is taken."""
        with explained("restore the worktree"), exclusive(self.state):
            self._tidy_after_kill(worktree_source)
            checkouts = self.require_restorable(worktree_source)
            for checkout in checkouts:
                trash.bring_back(checkout)
            if os.path.lexists(worktree_source):
                move_tree(worktree_source, self.worktree)
            self._set_trashed(False)
            for checkout in checkouts:
                with suppress(GitError):
                    trash.forget_saved(checkout)
        self.sync()
        if not os.path.lexists(self.worktree):  # it was deleted by hand, but the commits remain
            self._check_out_afresh(checkouts[0])

    def _check_out_afresh(self, top: Checkout) -> None:
        """All at once: with half of its files, the rest would look deleted by the agent."""
        with explained("check out the worktree"), exclusive(self.state):
            partial = aside(self.worktree)
            replace_file(partial / ".git", top.git_file, 0o644)
            if not top.stand_in:
                linked.check_out(top, read_settings(top.repository_git), partial)
            if self.private:
                guard.hide_submodules(top.worktree_git)
            partial.rename(self.worktree)

    def _tidy_after_kill(self, trashed_worktree: Path) -> None:
        clear_stale_locks()
        for place in (self.worktree, trashed_worktree):
            remove_tree(aside(place))

    def _set_trashed(self, trashed: bool) -> None:
        self._record.trashed = trashed
        self._record.write(self.state)

    def _add(self, source: CheckoutSource, progress: Callable[[str], None]) -> None:
        settings = read_settings(Git(source.common_dir, self.state))
        own = settings if source.git_dir == source.common_dir else read_settings(Git(source.git_dir))
        branch = source.branch or BranchStart("")
        self._record.checkouts.append(
            CheckoutRecord(
                path=str(source.path),
                common_dir=str(source.common_dir),
                start=source.commit,
                partial=any(key.endswith((".promisor", ".partialclone")) for key, _ in settings),
                sparse=is_true(dict(own).get("core.sparsecheckout")) and not self._record.stand_in,
                branch=branch.name or None,
                continued=bool(branch.commit),
                found_at=branch.found_at,
                tracking=dict(branch.tracking),
            )
        )
        checkout = self.checkouts[-1]
        settings = [*settings, *tracking_settings(checkout)]
        checkout.empty.mkdir(parents=True)
        self._record.write(self.state)  # first, so that a crash leaves something that can be removed
        linked.add_worktree(checkout, source)
        if checkout.stand_in:
            checkout.repository_git.update_refs([f"update {checkout.start_ref} {source.commit}"])
            self._add_stand_in_submodules(checkout, source, progress)
            return
        linked.check_out(checkout, settings, checkout.files)
        encrypting = [each for each in filters_in(settings) if each.is_git_crypt]
        if self.private and in_use(Git(checkout.admin, checkout.files), encrypting):
            progress(checkout.about("Files under git-crypt stay encrypted for the agent, which gets no key."))
        hooks = UsersHooks(checkout, settings, source.files)
        hooks.complete_worktree()
        if self.private:
            checkout.repository_git.update_refs([f"update {checkout.start_ref} {source.commit}"])
            create_private_dir(checkout, settings, hooks)
            start_mirror(checkout)
            guard.hide_submodules(checkout.worktree_git)
        submodules = dict(linked.submodules(checkout, source))
        for count, (path, submodule) in enumerate(submodules.items(), 1):
            about = f"Submodule {count}/{len(submodules)}, {printable(str(source.path / path))}"
            if submodule:
                progress(f"{about}: checking out.")
                self._add(submodule, progress)
            else:
                progress(
                    f"{about}: left empty, as you lack its commit. `git submodule update --init` gets it."
                )

    def _add_stand_in_submodules(
        self, checkout: Checkout, source: CheckoutSource, progress: Callable[[str], None]
    ) -> None:
        """The other machine names those that it has to leave empty."""
        has_namesake = self.branch.startswith(f"{BRANCH_PREFIX}{checkout.name}@")
        for submodule in filter(None, dict(linked.submodules(checkout, source)).values()):
            if used := named_in(Git(submodule.git_dir, checkout.empty), submodule.commit):
                path = printable(str(submodule.path))
                progress(f"Submodule {path} stays here, since it uses the git filter {name_list(used)}.")
            else:
                self._add(
                    submodule._replace(branch=BranchStart(self.branch) if has_namesake else None), progress
                )


def _require_free_path(worktree: Path) -> None:
    if os.path.lexists(worktree):
        raise UserError(f"{printable(str(worktree))} exists already: move it away first.")

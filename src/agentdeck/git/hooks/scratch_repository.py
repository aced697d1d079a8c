"""The repository as a confined hook or filter sees it.

The user's git directory stays outside: its config may hold tokens, and it may hold keys. The agent's
would not do either, since it has the agent's index and settings. So the command gets a new private
directory, which borrows what the agent does, has the user's refs, and is deleted afterwards. Whatever is
read back from it is as suspect as what an agent wrote.
"""

import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from agentdeck.api.mounts import Bind
from agentdeck.git.command import lines
from agentdeck.git.hooks.discovery import UsersHooks
from agentdeck.git.hooks.sandboxed import Job
from agentdeck.git.layout import Checkout, WorkspaceRecord
from agentdeck.git.objects.lent import copy_objects, lend_refs, lent_tips
from agentdeck.git.objects.packs import objects_beyond
from agentdeck.git.settings import Settings
from agentdeck.git.sync.mirror import SHOWN, shown
from agentdeck.git.worktree.private import create_private_dir, git_binds
from agentdeck.git.worktree.workspace import Workspace


class ScratchRepository:
    def __init__(self, checkout: Checkout, settings: Settings, scratch: Path, hooks: UsersHooks) -> None:
        self._original = checkout
        self._scratch = scratch
        self._record = WorkspaceRecord.read(checkout.state.parent)
        self.checkout = Checkout(scratch, self._record, checkout.number)  # the same, but for its state
        self.checkout.lent, self.checkout.own_excludes = checkout.lent, checkout.own_excludes
        self.directory = self.checkout.private
        self.checkout.empty.mkdir(parents=True)
        create_private_dir(self.checkout, settings, hooks)
        refs = checkout.repository_git.refs(*SHOWN)
        self.refs = shown(checkout, refs)
        lend_refs(checkout, self.refs)
        self.set_head(checkout.ref, refs.get(checkout.ref, checkout.record.start))
        with suppress(FileNotFoundError):
            shutil.copyfile(checkout.common_dir / "shallow", self.directory / "shallow")

    def set_head(self, ref: str | None, commit: str | None) -> None:
        """With no `ref`, HEAD is detached. With no `commit`, the branch is unborn."""
        self.add_history(filter(None, [commit]))
        if ref and commit:
            self.refs[ref] = commit
        self.write("packed-refs", lines(f"{tip} {name}" for name, tip in self.refs.items()))
        self.write("HEAD", f"ref: {ref}\n" if ref else f"{commit}\n")

    def add_history(self, revisions: Iterable[str]) -> None:
        """Lets the command read what these reach."""
        git = self._original.repository_git
        if wanted := set(revisions) - (known := lent_tips(self._original)):
            copy_objects(self._original, objects_beyond(git, wanted, known), self.directory)

    def add_staged(self, head: str | None, tree: str | None, index: Path | None = None) -> None:
        """Lets it read the tree and the index, too."""
        git, known = (
            self._original.worktree_git if index else self._original.repository_git,
            [f"{head}^{{tree}}"] if head else [],
        )
        options = ["--indexed-objects"] if index else []
        staged = objects_beyond(git, filter(None, [tree]), known, *options, index=index)
        copy_objects(self._original, staged, self.directory)

    def write(self, name: str, text: str) -> None:
        """Only before the command runs."""
        (self.directory / name).write_bytes(os.fsencode(text))

    def command_line(
        self, command: Sequence[str], environment: Mapping[str, str], *, keep_changes: bool, files: Path
    ) -> list[str]:
        """Runs `command` at the top of `files`, the checkout's own or those that will become them."""
        original = self._original
        top = original.top if files == original.files else files
        binds = [] if keep_changes else [Bind(top, top, copy_on_write=True)]
        if top == original.top and len(self._record.checkouts) > 1:
            # The other repositories of the worktree. Their `.git` files must not be replaced either.
            others = Workspace(original.state.parent, self._record).binds()
            binds += [replace(bind, writable=False) for bind in others]
        own = [*git_binds(self.checkout), Bind(self.checkout.pointer, files / ".git")]
        binds = list({bind.target: bind for bind in (*binds, *own)}.values())
        return Job(command, environment, top, files, binds, original.state.parent).command_line(self._scratch)

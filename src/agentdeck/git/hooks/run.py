"""Runs one of the user's hooks on an agent's work, confined.

A hook is the user's, but what it runs may be the agent's: a test, a linter's configuration, a program in
`node_modules`. So it runs in a sandbox like the agent's (`sandboxed`), against a scratch copy of the
repository. Two things come back besides its status and output, as git would have them: the commit
message, and what the hook has staged. Those objects are checked as an agent's are.
"""

import fnmatch
import itertools
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from agentdeck.api.errors import HookRefused
from agentdeck.api.text import printable
from agentdeck.git.command import NO_HOOKS, GitError, explained
from agentdeck.git.hooks.discovery import UsersHooks
from agentdeck.git.hooks.filters import filters_in
from agentdeck.git.hooks.sandboxed import run_sandboxed, scratch_directory
from agentdeck.git.hooks.scratch_repository import ScratchRepository
from agentdeck.git.layout import Checkout
from agentdeck.git.repository import main_checkout
from agentdeck.git.settings import Settings, as_options, read_settings
from agentdeck.git.sync.advance import changed_entries, set_entries
from agentdeck.git.sync.importer import BRANCH_LIMIT, import_large_files, transfer
from agentdeck.git.worktree.guard import hide_submodules
from agentdeck.git.worktree.private import OBJECT_ID, PrivateGit
from agentdeck.system.nofollow import read_regular

_NAMED_OBJECT = re.compile(rf"\b(?:{OBJECT_ID.pattern})\b")
_MESSAGE_LIMIT = 16 << 20
_MESSAGE = "COMMIT_EDITMSG"
# What a hook may look at to learn what git is in the middle of.
_OPERATION_FILES = ("*_HEAD", "*_MSG", "MERGE_MODE", "rebase-*", "sharedindex.*")
# How git talks to hooks, and how users steer the common hook managers.
_PASSED = (
    "GIT_AUTHOR_*",
    "GIT_REFLOG_ACTION",
    "SKIP",
    "HUSKY",
    "LEFTHOOK",
    "LEFTHOOK_EXCLUDE",
    "PRE_COMMIT_*",
)


class ProposedCommit(Struct, frozen=True, kw_only=True):
    """A commit that agentdeck is about to make or push. All of it has to be in the user's repository.

    The hook finds `tree` staged and checked out at the worktree's path, beside the worktree's ignored
    files, such as `node_modules`. What it writes there is thrown away, and the agent sees none of it.
    """

    head: str  # the first parent; for pre-push, the commit itself
    tree: str
    ref: str | None = None  # the full name of the branch that HEAD is on; None for the agent's
    merging: str | None = None  # the second parent


class RunningCommand(Struct, frozen=True):
    """A command of the user's own git in the worktree. The hook works on the files themselves."""

    index: Path


class HookResult(Struct, frozen=True):
    status: int = 0
    output: str = ""  # the end of all that it printed, as lines of plain text; empty for `RunningCommand`
    message: str | None = None  # as the hook left it, if it was given one
    staged: str | None = None  # if it changed what is staged, that tree, now in the user's repository


def run_hook(
    checkout: Checkout,
    event: str,
    state: ProposedCommit | RunningCommand,
    arguments: Sequence[str] = (),
    *,
    stdin: str = "",
    message: str | None = None,
) -> HookResult:
    """Runs all that git would for `event`: the hooks in git's configuration, then the hook's file.

    With no such hook it succeeds at once. A `message` is put in a file, whose path comes before the other
    `arguments`, as prepare-commit-msg and commit-msg expect. A sandbox that cannot be built counts as a
    refusal, with the cause in the output. It blocks for as long as the hook takes, on any thread, whether
    or not the agent runs. Git LFS uploads nothing from a confined pre-push: that is the caller's job.
    """
    with explained(f"run your {event} hook"):
        settings = read_settings(checkout.repository_git)
        hooks = UsersHooks(checkout, settings, main_checkout(checkout.common_dir))
        if not hooks.exist_for(event):
            return HookResult(message=message)
        if sys.platform != "linux":
            raise HookRefused(
                f"Nothing was changed: your {event} hook could run the agent's code, and this system has no"
                " sandbox for that. Land from a Linux machine, or skip your hooks with --no-verify."
            )
        with scratch_directory() as scratch:
            files = checkout.files
            if files.is_dir():
                hooks.complete_worktree()
            else:  # deleted by hand, but its commits can still land
                files = scratch / "files"
                files.mkdir()
            repository = ScratchRepository(checkout, settings, scratch, hooks)
            if message is not None:
                repository.write(_MESSAGE, message)
                arguments = [str(checkout.inside / _MESSAGE), *arguments]
            repository.write("HOOK_INPUT", stdin)
            repository.add_history(_NAMED_OBJECT.findall(" ".join([stdin, *arguments])))
            before, preparation = _enter(repository, checkout, settings, state)
            script = preparation + _script(hooks, event, checkout.inside / "HOOK_INPUT", bool(arguments))
            command = repository.command_line(
                ["/bin/sh", "-c", script, event, *arguments],
                _variables(checkout),
                keep_changes=isinstance(state, RunningCommand),
                files=files,
            )
            errors = subprocess.PIPE if isinstance(state, ProposedCommit) else None
            try:
                status, output = run_sandboxed(
                    command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=errors
                )
            finally:
                if isinstance(state, RunningCommand):
                    _keep_commits(repository, checkout)
            if status:
                return HookResult(status, output, message)
            if message is not None:
                message = os.fsdecode(read_regular(repository.directory / _MESSAGE, _MESSAGE_LIMIT))
            staged = _take_staged(repository, before) if before else None
            if before and staged and isinstance(state, RunningCommand):
                git, index = checkout.worktree_git, {"GIT_INDEX_FILE": str(state.index)}
                set_entries(git, index, changed_entries(git, before, staged))
                hide_submodules(git, index)
            return HookResult(0, output, message, staged)


def _enter(
    repository: ScratchRepository,
    checkout: Checkout,
    settings: Settings,
    state: ProposedCommit | RunningCommand,
) -> tuple[str | None, str]:
    """Returns the tree that is staged, unless there are conflicts, and what is left to do inside."""
    if isinstance(state, ProposedCommit):
        repository.set_head(state.ref or checkout.ref, state.head)
        repository.add_staged(state.head, state.tree)
        if state.merging:
            repository.add_history([state.merging])
            repository.write("MERGE_HEAD", f"{state.merging}\n")
        # It only looks at the files that it replaces, and has no key for those.
        keyless = (each.with_values(required="false") for each in filters_in(settings) if each.is_git_crypt)
        quiet = shlex.join(["git", *NO_HOOKS, *as_options(itertools.chain(*keyless))])
        check_out = f"{quiet} read-tree --reset -u --no-recurse-submodules {shlex.quote(state.tree)}"
        return state.tree, f"{check_out} && {quiet} clean -fdq || exit\n"
    git = checkout.worktree_git
    head = git.commit_of("HEAD")
    repository.set_head(git("symbolic-ref", "-q", "HEAD", ok=(0, 1)) or None, head)
    for path in checkout.admin.glob("*_HEAD"):
        repository.add_history(_NAMED_OBJECT.findall(os.fsdecode(path.read_bytes())))
    for pattern in _OPERATION_FILES:
        for path in checkout.admin.glob(pattern):
            copy = shutil.copytree if path.is_dir() else shutil.copy2
            copy(path, repository.directory / path.name)
    # Git rewrites the second copy, and would lose track of which files changed as the index was written.
    copies = [repository.directory / "index", repository.checkout.state / "index"]
    for index in copies:
        with suppress(FileNotFoundError):
            shutil.copy2(state.index, index)
    tree = None
    with suppress(GitError):
        tree = git("write-tree", "--missing-ok", environment={"GIT_INDEX_FILE": str(copies[1])})
    repository.add_staged(head, tree, copies[1])
    return tree, ""


def _script(hooks: UsersHooks, event: str, stdin: Path, has_arguments: bool) -> str:
    """As in git, each runs even if an earlier one has failed. `git hook run` passes no input before 2.40."""
    steps = ["exec >&2", 'PATH="$(git --exec-path):$PATH"', "status=0"]
    for command in hooks.commands(event):
        line = shlex.quote(f'{command} "$@"' if has_arguments else command)
        steps.append(f'sh -c {line} "$0" "$@" <{stdin} || status=$?')
    # The tree's own comes first, since it finds its helpers by its path. Deleting it switches nothing off.
    places = [f"./{hooks.in_tree}"] if hooks.in_tree else []
    files = shlex.join(f"{place}/{event}" for place in (*places, hooks.copy_inside))
    steps.append(f'for hook in {files}; do [ -x "$hook" ] || continue')
    steps.append(f'"$hook" "$@" <{stdin} || status=$?; break; done')
    return "\n".join([*steps, "exit $status"])


def _variables(checkout: Checkout) -> Mapping[str, str]:
    passed = {name: os.environ[name] for each in _PASSED for name in fnmatch.filter(os.environ, each)}
    return {
        **passed,
        "GIT_INDEX_FILE": str(checkout.inside / "index"),
        "GIT_EDITOR": ":",
        "GIT_LFS_SKIP_PUSH": "1",  # it has none of the user's logins here
    }


def _keep_commits(repository: ScratchRepository, checkout: Checkout) -> None:
    """A stash that a failed hook leaves may be the only copy of the user's unstaged changes."""
    git, inside = checkout.repository_git, PrivateGit(repository.checkout)
    for ref, tip in list(inside.refs().items() - repository.refs.items())[:BRANCH_LIMIT]:
        kept = f"{checkout.namespace}hook/{tip[:12]}"
        transfer(repository.checkout, inside, tip, [checkout.record.start, *repository.refs.values()])
        git.update_refs([f"update {kept} {tip}"])
        said = f"A confined hook moves none of your refs. What it made of {printable(ref)} is at {kept}."
        print(f"agentdeck: {said}", file=sys.stderr)


def _take_staged(repository: ScratchRepository, before: str) -> str | None:
    inside = PrivateGit(repository.checkout)
    tree = inside("write-tree", "--missing-ok")
    if tree == repository.checkout.repository_git.tree_of(before):
        return None
    if not OBJECT_ID.fullmatch(tree):
        raise GitError("it left an unusable index")
    transfer(repository.checkout, inside, tree, [before])
    import_large_files(repository.checkout, repository.directory)
    return tree

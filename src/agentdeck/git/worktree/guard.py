"""Keeps the user's own git, run in an agent's worktree, from running what the agent wrote there.

Hooks and filters still run: git is pointed at `users_git`, which starts each in a sandbox. What else git
might run is replaced by something plain, or switched off.

One conditional include in the repository's config applies the overrides to agents' worktrees alone.
`git config --worktree` would need an extension that changes how bare repositories and submodules
read their config.
"""

import os
import re
import shlex
import shutil
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from agentdeck.api.errors import UserError
from agentdeck.api.text import printable
from agentdeck.api.work import GITLINK
from agentdeck.git.command import Git, GitError, fields, lines
from agentdeck.git.hooks.discovery import EVENTS
from agentdeck.git.hooks.filters import filters_in, is_harmless
from agentdeck.git.layout import Checkout
from agentdeck.git.repository import GUARDED_PREFIX, main_checkout_by
from agentdeck.git.settings import Settings, read_settings, render
from agentdeck.git.worktree.lfs_server import pinned_servers
from agentdeck.store.agent_dir import agents_dir
from agentdeck.system.files import write_atomically

_FILE = "agentdeck.config"
_HOOKS = "agentdeck.hooks"
_WORKSPACE = "agentdeck-workspace"  # in a worktree's own git directory
_SECTION = f"includeif.gitdir:**/worktrees/{GUARDED_PREFIX}*"
_INCLUDE = f"{_SECTION}.path"
_HEADER = "# Written by agentdeck for its agents' worktrees, and removed with the last of them.\n"
_SHIM = Path(__file__).with_name("hook_shim.sh").read_text()
_ALWAYS = {
    "core.fsmonitor": "false",
    "diff.ignoresubmodules": "dirty",
    "diff.submodule": "short",
    "status.submodulesummary": "false",
    "submodule.recurse": "false",
    "fetch.recursesubmodules": "false",
}
_REPLACEMENTS = {
    r"filter\..+\.(clean|smudge|process)": "false",
    r"diff\..+\.textconv": "cat",
    r"diff\..+\.command": 'diff -u "$2" "$5"; :',
    r"merge\..+\.driver": "git merge-file %A %O %B",
    r"hook\..+\.command": "true",  # the shim runs it
}


def replaced_commands(settings: Settings) -> dict[str, str]:
    """The user's commands that an agent's files could select or subvert, each with its replacement."""
    return {
        key: replacement
        for key, command in dict(settings).items()
        for pattern, replacement in _REPLACEMENTS.items()
        if re.fullmatch(pattern, key) and (key.startswith("hook.") or not is_harmless(command))
    }


def is_installed(checkout: Checkout, settings: Settings) -> bool:
    """Whether the overrides are in force and cover the user's settings as they are now."""
    overrides = _overrides(checkout.common_dir, settings)
    files = _files(checkout, settings, overrides)
    return all(_holds(path, text) for path, text in files.items()) and _is_last(settings, overrides)


def install(checkout: Checkout) -> None:
    """To install or uninstall, hold `exclusive(common_dir)`."""
    common_dir = checkout.common_dir
    settings = read_settings(Git(common_dir))
    overrides = _overrides(common_dir, settings)
    (common_dir / _HOOKS).mkdir(exist_ok=True)
    for path, text in _files(checkout, settings, overrides).items():
        if not _holds(path, text):
            is_hook = path.parent.name == _HOOKS
            write_atomically(path, os.fsencode(text), mode=0o755 if is_hook else 0o644, durable=not is_hook)
    local = read_settings(Git(common_dir), "--local", "--includes")
    if not _is_last(local, overrides):
        if _INCLUDE in dict(local):
            _configure(common_dir, "--remove-section", _SECTION)
        _configure(common_dir, _INCLUDE, _FILE)


def workspace_of(admin: Path) -> Path:
    """The state directory of the workspace that a worktree belongs to."""
    with suppress(FileNotFoundError):
        return Path(os.fsdecode((admin / _WORKSPACE).read_bytes()))
    # An agent from an earlier release has no such file until its first sync.
    name, _, identity = admin.name.removeprefix(GUARDED_PREFIX).rpartition("-")
    for record in agents_dir().glob(f"*.{name}/git/workspace.json"):
        if identity.encode() in record.read_bytes():
            return record.parent
    raise UserError(
        f"This worktree's agent is unknown. Run `agentdeck diff {printable(name)}`, and try again."
    )


def trim_worktree_config(admin: Path) -> None:
    """Git copies the user's per-worktree config to a new worktree, where it would beat the overrides."""
    if (path := admin / "config.worktree").exists():
        copied = read_settings(Git(admin), "--file", str(path))
        path.write_text(render(entry for entry in copied if entry[0].startswith("core.sparse")))


def uninstall_if_unused(common_dir: Path) -> None:
    if any(common_dir.glob(f"worktrees/{GUARDED_PREFIX}*")):
        return
    shutil.rmtree(common_dir / _HOOKS, ignore_errors=True)
    if (common_dir / _FILE).exists():
        if Git(common_dir)("config", "--local", _INCLUDE, ok=(0, 1)):
            _configure(common_dir, "--remove-section", _SECTION)
        (common_dir / _FILE).unlink()


def hide_submodules(git: Git, environment: Mapping[str, str] | None = None) -> None:
    """Stops `git status` from entering nested repositories, whose config is the agent's.

    It takes both marks, since a sparse checkout clears skip-worktree from whatever is on disk.
    `hook_shim.sh` does the same whenever the user's git writes the index.
    """
    entries = fields(git("ls-files", "--stage", "-v", "-z", environment=environment))
    unmarked = (entry for entry in entries if entry[0] in "HhS" and entry.startswith(GITLINK, 2))
    if paths := [entry.partition("\t")[2] for entry in unmarked]:
        for mark in ("--skip-worktree", "--assume-unchanged"):
            with git.claiming("index.lock"):
                git("update-index", mark, "-z", "--stdin", input=lines(paths, "\0"), environment=environment)


def _overrides(common_dir: Path, settings: Settings) -> dict[str, str]:
    overrides = {"core.hookspath": str(common_dir / _HOOKS), **_ALWAYS, **replaced_commands(settings)}
    overrides.update(pinned_servers(common_dir, settings))
    for each in filters_in(settings):
        if each.needs_sandbox:
            process = [sys.executable, "-I", "-m", "agentdeck.git.users_git", "filter", each.name]
            overrides.update(each.replaced_by(shlex.join(process)))
        else:
            overrides.update(each.in_sandboxed_worktree(has_key=True))
    return overrides


def _files(checkout: Checkout, settings: Settings, overrides: Mapping[str, str]) -> dict[Path, str]:
    """The config comes last, as it puts the others to use."""
    common_dir = checkout.common_dir
    python = shlex.quote(sys.executable)
    users_files = shlex.quote(str(main_checkout_by(common_dir, dict(settings))))
    shim = f"#!/bin/sh\n{_HEADER}python={python}\ncheckout={users_files}\n\n{_SHIM}"
    return {
        checkout.admin / _WORKSPACE: str(checkout.state.parent),
        **{common_dir / _HOOKS / event: shim for event in EVENTS},
        common_dir / _FILE: _HEADER + render(overrides.items()),
    }


def _holds(path: Path, text: str) -> bool:
    return path.is_file() and path.read_bytes() == os.fsencode(text)


def _is_last(settings: Settings, overrides: Mapping[str, str]) -> bool:
    """The last value wins, so the include has to follow whatever it overrides."""
    relevant = [key for key, _ in settings if key == _INCLUDE or key in overrides]
    return relevant[-1:] == [_INCLUDE]


def _configure(common_dir: Path, *arguments: str) -> None:
    git, deadline = Git(common_dir), time.monotonic() + 2
    while True:
        try:
            with git.claiming("config.lock"):
                git("config", "--local", *arguments)
        except GitError as error:
            if "could not lock" not in str(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.05)  # git does not wait for this lock by itself
        else:
            return

"""Keeps the user's own git, run in an agent's worktree, from running what the agent wrote there.

One conditional include in the repository's config applies the overrides to agents' worktrees alone.
`git config --worktree` would need an extension that changes how bare repositories and submodules
read their config. To install or uninstall, hold `exclusive(common_dir)`.
"""

import os
import re
import time
from collections.abc import Mapping
from pathlib import Path

from agentdeck.git.command import Git, GitError, fields, lines
from agentdeck.git.repository import GUARDED_PREFIX
from agentdeck.git.settings import Settings, read_settings, render
from agentdeck.model.work import GITLINK
from agentdeck.system.files import write_atomically

_FILE = "agentdeck.config"
_SECTION = f"includeif.gitdir:**/worktrees/{GUARDED_PREFIX}*"
_INCLUDE = f"{_SECTION}.path"
_HEADER = "# Written by agentdeck for its agents' worktrees, and removed with the last of them.\n"
_ALWAYS = {
    "core.hookspath": "/dev/null",
    "core.fsmonitor": "false",
    "diff.ignoresubmodules": "dirty",
    "diff.submodule": "short",
    "status.submodulesummary": "false",
    "submodule.recurse": "false",
    "fetch.recursesubmodules": "false",
}
# Any command may load code from the directory that it runs in, as `python -m` and `npx` do.
_REPLACEMENTS = {
    r"filter\..+\.(clean|smudge|process)": "",
    r"diff\..+\.textconv": "cat",
    r"diff\..+\.command": 'diff -u "$2" "$5"; :',
    r"merge\..+\.driver": "git merge-file %A %O %B",
    r"hook\..+\.command": ":",
}
_HARMLESS = re.compile(r"""(["']?)(/[\w./-]+/)?git-(lfs|crypt)\1( [\w%-]+)*|true""")


def replaced_commands(settings: Settings) -> dict[str, str]:
    """The user's commands that an agent's files could select or subvert, each with its stand-in."""
    replaced = {}
    for key, command in dict(settings).items():
        for pattern, replacement in _REPLACEMENTS.items():
            if re.fullmatch(pattern, key) and command and not _HARMLESS.fullmatch(command):
                replaced[key] = replacement
                if key.startswith("filter."):
                    replaced[key.rpartition(".")[0] + ".required"] = "false"
    return replaced


def is_installed(common_dir: Path) -> bool:
    """Whether the overrides are in force and cover the user's settings as they are now."""
    settings = read_settings(Git(common_dir))
    overrides, path = _ALWAYS | replaced_commands(settings), common_dir / _FILE
    return path.exists() and path.read_bytes() == _content(overrides) and _is_last(settings, overrides)


def install(common_dir: Path) -> None:
    overrides = _ALWAYS | replaced_commands(read_settings(Git(common_dir)))
    write_atomically(common_dir / _FILE, _content(overrides), mode=0o644)
    local = read_settings(Git(common_dir), "--local", "--includes")
    if not _is_last(local, overrides):
        if _INCLUDE in dict(local):
            _configure(common_dir, "--remove-section", _SECTION)
        _configure(common_dir, _INCLUDE, _FILE)


def trim_worktree_config(admin: Path) -> None:
    """Git copies the user's per-worktree config to a new worktree, where it would beat the overrides."""
    if (path := admin / "config.worktree").exists():
        copied = read_settings(Git(admin), "--file", str(path))
        path.write_text(render(entry for entry in copied if entry[0].startswith("core.sparse")))


def uninstall_if_unused(common_dir: Path) -> None:
    if (common_dir / _FILE).exists() and not any(common_dir.glob(f"worktrees/{GUARDED_PREFIX}*")):
        if Git(common_dir)("config", "--local", _INCLUDE, ok=(0, 1)):
            _configure(common_dir, "--remove-section", _SECTION)
        (common_dir / _FILE).unlink()


def hide_submodules(git: Git, environment: Mapping[str, str] | None = None) -> None:
    """Stops `git status` from entering nested repositories, whose config is the agent's.

    It takes both marks, since a sparse checkout clears skip-worktree from whatever is on disk.
    """
    entries = fields(git("ls-files", "--stage", "-v", "-z", environment=environment))
    unmarked = (entry for entry in entries if entry[0] in "HhS" and entry.startswith(GITLINK, 2))
    if paths := [entry.partition("\t")[2] for entry in unmarked]:
        for mark in ("--skip-worktree", "--assume-unchanged"):
            with git.claiming("index.lock"):
                git("update-index", mark, "-z", "--stdin", input=lines(paths, "\0"), environment=environment)


def _content(overrides: Mapping[str, str]) -> bytes:
    return os.fsencode(_HEADER + render(overrides.items()))


def _is_last(settings: Settings, overrides: Mapping[str, str]) -> bool:
    """The last value wins, so the include has to follow whatever it overrides."""
    return (
        next((key for key, _ in reversed(settings) if key == _INCLUDE or key in overrides), None) == _INCLUDE
    )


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

"""Finds the user's hooks, and gives a sandbox its copy of them."""

import os
from contextlib import suppress
from pathlib import Path, PurePath

from agentdeck.git.command import FIRST_WITH_CONFIGURED_HOOKS, Git, fields, git_version
from agentdeck.git.layout import Checkout
from agentdeck.git.settings import Settings, is_true
from agentdeck.system.nofollow import read_regular, replace_file

# The hooks that git runs for commands in a checkout.
EVENTS = (
    "applypatch-msg",
    "pre-applypatch",
    "post-applypatch",
    "pre-commit",
    "pre-merge-commit",
    "prepare-commit-msg",
    "commit-msg",
    "post-commit",
    "pre-rebase",
    "post-checkout",
    "post-merge",
    "pre-push",
    "pre-auto-gc",
    "post-rewrite",
    "sendemail-validate",
    "reference-transaction",
    "post-index-change",
)
_SIZE_LIMIT = 16 << 20


class UsersHooks:
    """The hooks of one of the user's repositories, as they are now."""

    def __init__(self, checkout: Checkout, settings: Settings, users_files: Path) -> None:
        self._checkout = checkout
        self._settings = settings
        self._users_files = users_files
        configured = dict(settings).get("core.hookspath", checkout.common_dir / "hooks")
        path = PurePath(os.path.expanduser(configured))
        self._directory = users_files / path
        is_elsewhere = path.is_absolute() or {"..", ".git"} & set(path.parts)
        self.in_tree = None if is_elsewhere else path  # each worktree then has its own
        self.copy_inside = checkout.inside / "hooks"

    def exist_for(self, event: str) -> bool:
        directory = self._directory
        if self.in_tree and not directory.is_dir():  # as in a bare repository
            directory = self._checkout.files / self.in_tree
        return os.access(directory / event, os.X_OK) or bool(self.commands(event))

    def commands(self, event: str) -> list[str]:
        """Those that git's configuration defines, in the order that git would run them."""
        known = dict(self._settings)
        names = [name for name, events in configured_hooks(self._settings).items() if event in events]
        return [
            known[f"hook.{name}.command"]
            for name in names
            if f"hook.{name}.command" in known
            and all(is_true(known.get(f"hook.{switch}.enabled", "true")) for switch in (name, event))
        ]

    def path_inside(self) -> str:
        """The value for `core.hooksPath` in a sandbox."""
        if not self.in_tree:
            return str(self.copy_inside)
        is_missing = self._directory.is_dir() and not os.path.lexists(self._checkout.files / self.in_tree)
        return str(self.copy_inside if is_missing else self.in_tree)

    def copy_to(self, private: Path) -> None:
        """Puts the hook directory in a git directory that a sandbox gets."""
        if self.in_tree:  # that directory may hold anything else too
            names = [*EVENTS]
        else:
            names = [
                os.path.relpath(os.path.join(folder, name), self._directory)
                for folder, _, files in os.walk(self._directory)
                for name in files
            ]
        for name in names:
            if not name.endswith(".sample"):
                _copy(self._directory / name, private / "hooks" / name)

    def complete_worktree(self) -> None:
        """Adds the hook files that git ignores, such as husky's `.husky/_`. No checkout brings those."""
        if not self.in_tree or not self._directory.is_dir():
            return
        git = Git(self._checkout.common_dir, self._users_files)

        def listed(*options: str) -> list[str]:
            query = ("--literal-pathspecs", "ls-files", "-z", *options, "--", str(self.in_tree))
            return fields(git(*query, ok=(0, 128)))

        is_shared = bool(listed("--cached"))  # with tracked files, and perhaps with an ignored secret
        for path in listed("--others", "--ignored", "--exclude-standard"):
            if not is_shared or PurePath(path).relative_to(self.in_tree).parts[0] in (*EVENTS, "_"):
                _copy(self._users_files / path, self._checkout.files / path)


def configured_hooks(settings: Settings) -> dict[str, list[str]]:
    """The name of each hook in git's configuration, with its events. An older git runs none of them."""
    hooks: dict[str, list[str]] = {}
    for key, event in settings:
        if key.startswith("hook.") and key.endswith(".event"):
            name = key.removeprefix("hook.").removesuffix(".event")
            hooks[name] = [*hooks.get(name, []), event] if event else []
    return hooks if hooks and git_version() >= FIRST_WITH_CONFIGURED_HOOKS else {}


def _copy(source: Path, destination: Path) -> None:
    # Unreadable hooks do not run for the user either, and the worktree may have a link in the way.
    with suppress(OSError):
        if not source.is_file() or (status := source.stat()).st_size > _SIZE_LIMIT:
            return
        content = source.read_bytes()
        with suppress(OSError):
            is_same = read_regular(destination, _SIZE_LIMIT) == content
            if is_same and os.access(destination, os.X_OK) == os.access(source, os.X_OK):
                return
        replace_file(destination, content, status.st_mode & 0o777)

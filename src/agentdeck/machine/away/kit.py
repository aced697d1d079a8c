"""Chooses the settings that go along to another machine, and names what stays here."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomlkit
from msgspec.structs import replace

from agentdeck.api.carrying import Kit
from agentdeck.api.errors import UserError
from agentdeck.api.work import name_list
from agentdeck.config.load import merged_settings
from agentdeck.config.toml_files import Table
from agentdeck.config.trust import digest, trusted_content
from agentdeck.git.checkout_state import left_behind
from agentdeck.git.command import Git
from agentdeck.git.hooks.discovery import EVENTS, configured_hooks
from agentdeck.git.repository import Repository
from agentdeck.git.settings import Settings, carried_over, guessed_identity, read_settings
from agentdeck.git.worktree.ignored_files import users_checkout
from agentdeck.git.worktree.private import users_rule_files
from agentdeck.security.credentials.recognition import find_secrets, is_secret
from agentdeck.security.policy.boundaries import within
from agentdeck.system.paths import home_relative

# What means the same there. A key that is in neither list stays, and is named.
_GOES = re.compile(
    r"""default_agent | worktree\.(setup|check|trash_days) | agents\..*
    | sandbox\.(backend|home|nested|ask_timeout|(network|limits|podman)\..*|logins\.(deny|find))
    | sandbox\.files\.(hide|deny|read_only)""",
    re.VERBOSE,
)
_USED_HERE = re.compile(r"theme|keys\..*|notify\..*|worktree\.branch")
_GIT_SETTINGS = re.compile(
    r"""core\.(autocrlf|eol|safecrlf|whitespace|commentchar) | (user|author|committer|i18n|pull|rebase)\.\w+
    | commit\.cleanup | merge\.(ff|conflictstyle)""",
    re.VERBOSE,
)
_ON_A_NETWORK = re.compile(r"(https?|ssh|git)://|[\w.@-]+:(?!/)")


def kit_for(repository: Repository) -> tuple[Kit, list[str]]:
    """Also returns the names of the settings that stay."""
    stays, trusted = list[str](), trusted_content(repository.root)
    kit = replace(
        git_kit(Git(repository.git_dir), repository.common_dir),
        settings=tomlkit.dumps(_going(merged_settings(repository.root), "", stays)),
        trusted=digest(trusted) if trusted else None,
    )
    return kit, stays


def git_kit(git: Git, common_dir: Path) -> Kit:
    """The part that a submodule has of its own."""
    settings = read_settings(git)
    rules = {name: path for name, _, path in users_rule_files(settings)}

    def joined(name: str) -> bytes:
        files = filter(None, (rules.get(name), common_dir / "info" / name))
        return b"\n".join(path.read_bytes() for path in files if path.is_file())

    return Kit(
        object_format=git("rev-parse", "--show-object-format"),
        git_settings=tuple(_git_settings(git, settings)),
        excludes=joined("exclude"),
        attributes=joined("attributes"),
    )


def _git_settings(git: Git, settings: Settings) -> Iterator[tuple[str, str]]:
    yield from guessed_identity(git)
    for key, value in carried_over(settings):
        if _GIT_SETTINGS.fullmatch(key):
            yield key, value
        elif re.fullmatch(r"remote\..+\.url", key) and _ON_A_NETWORK.match(value):
            remote = key.removeprefix("remote.").removesuffix(".url")
            yield from ((key, value), (f"remote.{remote}.fetch", f"+refs/heads/*:refs/remotes/{remote}/*"))


def _going(table: Table, above: str, stays: list[str]) -> Table:
    going: Table = {}
    for name, value in table.items():
        key = above + name
        if isinstance(value, dict):
            if inner := _going(value, f"{key}.", stays):
                going[name] = inner
        elif _GOES.fullmatch(key) and not _has_secret(name, value):
            going[name] = list(map(home_relative, value)) if key.startswith("sandbox.files.") else value
        elif value and not _USED_HERE.fullmatch(key):
            stays.append(key if _GOES.fullmatch(key) else ".".join(key.split(".")[:3]))
    return going


def _has_secret(name: str, value: Any) -> bool:
    if isinstance(value, dict):
        return any(_has_secret(*each) for each in value.items())
    if isinstance(value, list | tuple):
        words = " ".join(each for each in value if isinstance(each, str))
        return bool(find_secrets(words, "command.sh")) or any(_has_secret("", each) for each in value)
    return isinstance(value, str) and (is_secret(name, value) or bool(find_secrets(value, "command.sh")))


def what_stays(repository: Repository, settings: list[str], sent: list[str], *, from_head: bool) -> list[str]:
    """A phrase for each thing that an agent here would get or could ask for."""
    git, stays = Git(repository.git_dir), []
    if checkout := users_checkout(repository):
        with suppress(UserError):
            uncommitted, ignored = (
                [name for name in names if not any(within(each, name.rstrip("/")) for each in sent)]
                for names in left_behind(checkout.git)
            )
            if uncommitted and from_head:
                stays.append(f"uncommitted changes ({name_list(uncommitted, 5)})")
            if ignored:
                stays.append(f"ignored files ({name_list(ignored, 5)})")
    if _has_hooks(repository, read_settings(git)):
        stays.append("your git hooks, which run on the commits that a landing makes")
    if settings:
        stays.append(f"the settings {name_list(list(dict.fromkeys(settings)), 8)}")
    return stays


def _has_hooks(repository: Repository, settings: Settings) -> bool:
    place = os.path.expanduser(dict(settings).get("core.hookspath", repository.common_dir / "hooks"))
    files = (Path(repository.root, place, event) for event in EVENTS)
    return any(os.access(path, os.X_OK) for path in files) or bool(configured_hooks(settings))

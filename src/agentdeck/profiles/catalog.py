"""The profiles, built in or the user's, and which version of each agent is installed."""

import json
import os
import re
import subprocess
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec
from msgspec.structs import replace

from agentdeck.api.errors import UserError
from agentdeck.api.text import printable
from agentdeck.config.load import agent_overrides, merge_tables
from agentdeck.config.profile import Profile
from agentdeck.config.toml_files import Table, nearest
from agentdeck.profiles.carried import with_carried
from agentdeck.system.programs import find_program

_TIMEOUT_SECONDS = 20
_VERSION = re.compile(r"\d{1,9}(?:\.\d{1,9}){1,3}")


def load_profiles(repo: Path | None) -> dict[str, Profile]:
    overrides = agent_overrides(repo)
    return {name: with_carried(_load(name, overrides), name, repo) for name in _names(overrides)}


def _names(overrides: Mapping[str, Table]) -> list[str]:
    return list(dict.fromkeys((*_builtin_files(), *overrides)))


def _load(name: str, overrides: Mapping[str, Table]) -> Profile:
    profile = msgspec.convert(merge_tables(_builtin(name), overrides.get(name, {})), Profile)
    return replace(profile, title=profile.title or name, command=tuple(map(_expand, profile.command)))


@cache
def _builtin_files() -> dict[str, bytes]:
    return {
        file.stem: file.read_bytes() for file in sorted(Path(__file__).with_name("builtin").glob("*.toml"))
    }


@cache
def _builtin(name: str) -> Table:
    """Parsing takes milliseconds for each, and most commands need only one."""
    return tomllib.loads(_builtin_files().get(name, b"").decode())


def user_shell() -> str:
    return os.environ.get("SHELL") or "/bin/sh"


def _expand(word: str) -> str:
    return user_shell() if word == "$SHELL" else os.path.expanduser(word)


def find_profile(name: str | None, repo: Path | None) -> Profile:
    """With no name, the empty profile of a plain command."""
    if name is None:
        return Profile()
    overrides = agent_overrides(repo)
    if name not in (profiles := _names(overrides)):
        guess = nearest(name, profiles)
        advice = f"Choose from {', '.join(profiles)}, or give a command after --."
        if guess:
            advice = f"Did you mean {guess}?"
        raise UserError(f'There is no agent profile "{printable(name)}". {advice}')
    return with_carried(_load(name, overrides), name, repo)


def plugin_file(profile: Profile) -> Path | None:
    """One of ours by its name, or the user's by its path."""
    name = profile.overlay.plugin
    file = Path(__file__).with_name("plugins") / os.path.expanduser(name)
    if name and not file.is_file():
        raise UserError(f"The plugin {printable(name)}, named in the profile {profile.title}, is missing.")
    return file if name else None


def installed_version(profile: Profile) -> str | None:
    """Blocks. None if it cannot be told."""
    program = profile.command[0] if profile.command and profile.version_args else "./"
    if "/" in program and not program.startswith("/"):  # in a worktree, so never run out here
        return None
    with suppress(UserError, OSError, subprocess.SubprocessError):
        path = find_program(program)
        found = _VERSION.search(_from_package(profile, Path(path).resolve()) or _ask(profile, path))
        return found[0] if found else None
    return None


def version_warning(profile: Profile, version: str | None) -> str | None:
    for unsafe in profile.unsafe:
        if version and _numbers(version) < _numbers(unsafe.before):
            return f"{profile.title} {version} {unsafe.reason}. Update it to {unsafe.before} or later."
    return None


def _from_package(profile: Profile, program: Path) -> str | None:
    """Some agents take seconds to say it themselves."""
    for directory in program.parents if "node_modules" in program.parts else ():
        with suppress(OSError, ValueError, LookupError, TypeError):
            package = json.loads((directory / "package.json").read_bytes())
            if package["name"] in profile.install.split():
                return str(package["version"])
    return None


def _ask(profile: Profile, path: str) -> str:
    return subprocess.run(
        [path, *profile.command[1:], *profile.version_args],
        cwd="/",
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=_TIMEOUT_SECONDS,
        start_new_session=True,
        check=True,
    ).stdout


def _numbers(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", version)]

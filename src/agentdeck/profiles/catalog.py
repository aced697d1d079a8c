"""The profiles: the built-in ones, with the user's laid over them."""

import os
import tomllib
from pathlib import Path

import msgspec
from msgspec.structs import replace

from agentdeck.api.errors import UserError
from agentdeck.api.text import printable
from agentdeck.config.load import agent_overrides, merge_tables
from agentdeck.config.profile import Profile
from agentdeck.config.toml_files import nearest


def load_profiles(repo: Path | None) -> dict[str, Profile]:
    files = sorted(Path(__file__).with_name("builtin").glob("*.toml"))
    tables = merge_tables(
        {file.stem: tomllib.loads(file.read_text()) for file in files}, agent_overrides(repo)
    )
    profiles = msgspec.convert(tables, dict[str, Profile])
    return {
        name: replace(profile, title=profile.title or name, command=tuple(map(_expand, profile.command)))
        for name, profile in profiles.items()
    }


def user_shell() -> str:
    return os.environ.get("SHELL") or "/bin/sh"


def _expand(word: str) -> str:
    return user_shell() if word == "$SHELL" else os.path.expanduser(word)


def find_profile(name: str | None, repo: Path | None) -> Profile:
    """With no name, the empty profile of a plain command."""
    if name is None:
        return Profile()
    profiles = load_profiles(repo)
    if name not in profiles:
        guess = nearest(name, profiles)
        advice = (
            f"Did you mean {guess}?"
            if guess
            else f"Choose from {', '.join(profiles)}, or give a command after --."
        )
        raise UserError(f'There is no agent profile "{printable(name)}". {advice}')
    return profiles[name]


def plugin_file(profile: Profile) -> Path | None:
    """One of ours by its name, or the user's by its path."""
    name = profile.overlay.plugin
    file = Path(__file__).with_name("plugins") / os.path.expanduser(name)
    if name and not file.is_file():
        raise UserError(f"The plugin {printable(name)}, named in the profile {profile.title}, is missing.")
    return file if name else None

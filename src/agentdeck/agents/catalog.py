"""The profiles: the built-in ones, with the user's laid over them."""

import os
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from agentdeck.config.load import agent_overrides, merge_tables
from agentdeck.config.profile import Profile
from agentdeck.config.toml_files import nearest
from agentdeck.model.errors import UserError
from agentdeck.model.text import printable


class Opening(NamedTuple):
    """What a run begins with: a first prompt, the id of a conversation to continue, or neither."""

    prompt: str | None = None
    conversation: str | None = None


def load_profiles(repo: Path | None) -> dict[str, Profile]:
    files = sorted(Path(__file__).with_name("profiles").glob("*.toml"))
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


def full_command(profile: Profile, command: Sequence[str], opening: Opening, *, confined: bool) -> list[str]:
    """Flags go right after the agent's own program, so that a wrapper or a subcommand does not get them."""
    words = list(command)
    names = [os.path.basename(word) for word in words]
    if confined and profile.command and (program := os.path.basename(profile.command[0])) in names:
        given = {word.partition("=")[0] for word in words} | set(words)
        missing = [flag for flag in profile.sandbox_flags if given.isdisjoint((*flag.add[:1], *flag.unless))]
        after = names.index(program) + 1
        words[after:after] = [word for flag in missing for word in flag.add]
    if opening.conversation:
        words += [word.replace("{id}", opening.conversation) for word in profile.conversation.resume_args]
    if opening.prompt:
        words += [word.replace("{prompt}", opening.prompt) for word in profile.prompt_args]
    return words

"""The exact command that starts an agent, from its profile and the user's choices."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

from agentdeck.api.agent import AgentRecord, Backend
from agentdeck.api.command_lines import STATUS_LINE, USERS_STATUS_LINE
from agentdeck.api.errors import UserError
from agentdeck.api.tasks import OWN_SETTING, SANDBOX_ONLY
from agentdeck.api.text import printable, shorten
from agentdeck.config.load import merge_tables
from agentdeck.config.profile import Mode, Profile
from agentdeck.profiles.state import proxies_in_project, trust_args, users_status_line

FEED_INSIDE = Path("/run/agentdeck/feed")
FEED_PIPE = "pipe"


class InitialInput(NamedTuple):
    """What a run begins with: a first prompt, the id of a conversation to continue, or neither."""

    prompt: str | None = None
    conversation: str | None = None


class Launch(NamedTuple):
    argv: list[str]
    environment: dict[str, str]  # in addition to the sandbox's


def check_choices(profile: Profile, record: AgentRecord) -> None:
    name, mode = profile.title or "A plain command", record.permission_mode
    if mode == SANDBOX_ONLY and record.sandbox is Backend.NONE:
        raise UserError(
            f"{SANDBOX_ONLY} needs a sandbox: with none, nothing at all would ask. Drop one of the two."
        )
    if mode and mode not in profile.permission_modes:
        offered = ", ".join((OWN_SETTING, *profile.permission_modes))
        raise UserError(f'{name} has no permission mode "{printable(shorten(mode, 40))}". It has: {offered}.')
    if record.model and not profile.model_args:
        raise UserError(f"{name} takes no model. Leave it out, or set model_args in a profile.")
    if record.model and (record.model.startswith("-") or not record.model.isprintable()):
        raise UserError(f'"{printable(shorten(record.model, 40))}" is not the name of a model.')
    if record.effort and record.effort not in profile.efforts:
        offered = f"It has: {', '.join(profile.efforts)}." if profile.efforts else "Leave it out."
        raise UserError(f'{name} has no effort "{printable(shorten(record.effort, 40))}". {offered}')


def launch_for(
    profile: Profile,
    record: AgentRecord,
    initial: InitialInput,
    feed: Path,
    inherited: Mapping[str, str],
    copies: Mapping[Path, bytes] | None = None,
) -> Launch:
    """`feed` is its path on the host. The agent gets the variables `inherited` and the settings `copies`."""
    confined = record.sandbox is not Backend.NONE
    feed = FEED_INSIDE if confined else feed
    mode = profile.permission_modes.get(record.permission_mode or "", Mode())
    words, environment = list(record.command), {"AGENTDECK_FEED": str(feed / FEED_PIPE)}
    chosen = [
        *mode.args,
        *(
            word
            for each in record.others
            for word in _filled(profile.directory_args, "{path}", each.checkout)
        ),
        *_filled(profile.model_args, "{model}", record.model),
        *_filled(profile.effort_args, "{effort}", record.effort),
        *(() if confined else trust_args(profile, Path(record.repo))),
    ]
    overlay = profile.overlay
    layers = [overlay.always, overlay.sandboxed if confined else {}, mode.settings]
    if confined and overlay.env and (proxies := proxies_in_project(profile, Path(record.worktree))):
        layers.append({overlay.env: {name: inherited.get(name, "") for name in proxies}})
    if status_line := overlay.status_line:
        own = users_status_line(profile, Path(record.worktree), copies if confined else None)
        wrapper = STATUS_LINE
        if own:
            environment["AGENTDECK_STATUS_LINE"] = own["command"]
            wrapper += USERS_STATUS_LINE
        layers.append({status_line.key: {**own, "type": "command", "command": wrapper}})
    settings: dict[str, Any] = _with_feed(reduce(merge_tables, layers), feed)
    if overlay.variable and (merged := _laid_over(inherited.get(overlay.variable, "{}"), settings)):
        environment[overlay.variable] = merged

    # Flags go right after the agent's own program, so that a wrapper or a subcommand does not get them.
    names = [os.path.basename(word) for word in words]
    if profile.command and (program := os.path.basename(profile.command[0])) in names:
        given = {word.partition("=")[0] for word in (*words, *chosen)} | set(words)
        needed = profile.sandbox_flags if confined else ()
        flags = [
            word for flag in needed if given.isdisjoint((*flag.add[:1], *flag.unless)) for word in flag.add
        ]
        if overlay.flag in words[:-1]:
            place = words.index(overlay.flag) + 1
            words[place] = _laid_over(words[place], settings) or words[place]
        elif overlay.flag and overlay.flag not in given and settings:
            flags += [overlay.flag, json.dumps(settings, separators=(",", ":"))]
        after = names.index(program) + 1
        words[after:after] = flags
    # The user's choices come after the profile's own words, since the last of a repeated flag wins.
    words += chosen
    words += _filled(profile.conversation.resume_args, "{id}", initial.conversation)
    words += _filled(profile.prompt_args, "{prompt}", initial.prompt)
    return Launch(words, environment)


def _filled(words: Sequence[str], placeholder: str, value: str | None) -> list[str]:
    return [word.replace(placeholder, value) for word in words] if value else []


def _with_feed(value: Any, feed: Path) -> Any:
    if isinstance(value, dict):
        return {key: _with_feed(inner, feed) for key, inner in value.items()}
    if isinstance(value, list):
        return [_with_feed(inner, feed) for inner in value]
    return value.replace("{feed}", feed.as_uri()) if isinstance(value, str) else value


def _laid_over(users: str, settings: dict[str, Any]) -> str | None:
    """None where the user's text is no JSON object, such as the name of a file. That is left alone."""
    with suppress(ValueError):
        if isinstance(below := json.loads(users), dict):
            return json.dumps(merge_tables(below, settings), separators=(",", ":"))
    return None

"""Gathers the tokens that stay outside a sandbox, and gives the sandbox what it needs in their place."""

import os
import subprocess
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from agentdeck.api.card import EntryKind
from agentdeck.api.errors import UserError
from agentdeck.api.mounts import Bind
from agentdeck.config.card_answers import read_answers
from agentdeck.config.profile import Profile
from agentdeck.config.schema import CredentialConfig
from agentdeck.profiles.placeholders import Placeholders
from agentdeck.profiles.state import AgentState
from agentdeck.security.credentials.tokens import Credential, Tokens, placeholder_for, site_of
from agentdeck.security.credentials.trust import tokens_for, trust_additions
from agentdeck.security.sandbox.environment import matching
from agentdeck.security.spec import SandboxSpec
from agentdeck.system import paths
from agentdeck.system.files import make_private_dir, write_atomically
from agentdeck.system.programs import find_program

_COMMAND_SECONDS = 30


def keep_tokens_outside(
    spec: SandboxSpec,
    profile: Profile,
    state: AgentState,
    configured: Mapping[str, CredentialConfig],
    variables: dict[str, str],
    on_purpose: Collection[str],
) -> tuple[Tokens | None, list[Bind]]:
    """Changes `variables` and `state`. What the user passes `on_purpose` stays as it is."""
    credentials = list(_configured(configured, variables, state.notices))
    own = {*on_purpose, *(each.variable for each in configured.values())}
    passed = matching(variables, (*profile.pass_, *state.passed))
    passed = {name: value for name, value in passed.items() if name not in own}
    for name in passed:
        del variables[name]
    answers = {
        each.target: each.answer for each in read_answers(spec.repo).values() if each.kind is EntryKind.TOKEN
    }
    placeholders = Placeholders(profile, state, passed, [label for label, yes in answers.items() if yes])
    variables.update(passed)
    placeholders.refit(spec.private_home)
    credentials += placeholders.credentials
    binds = list(_covers(placeholders.covers, state, spec.directory / "without-tokens"))
    state.notices += _notices(profile, placeholders, answers)
    state.secrets += [(each.token.name, each.token.secret) for each in placeholders.taken]
    state.secrets += [(each.name, each.secret) for each in credentials]
    tokens = tokens_for(credentials, placeholders.login_sites, {**os.environ, **variables})
    if tokens:
        additions, bind = trust_additions(tokens, spec.directory / "tls", variables)
        variables.update(additions)
        binds.append(bind)
    return tokens, binds


def _configured(
    configured: Mapping[str, CredentialConfig], variables: dict[str, str], notices: list[str]
) -> Iterator[Credential]:
    """One that cannot be had is said, and stops no agent: most tasks need none."""
    users = {**os.environ, **variables}
    for name, setting in configured.items():
        variables.pop(setting.variable, None)
        try:
            secret = (
                _output_of(setting.command) if setting.command else users.get(setting.variable, "").strip()
            )
            if not secret:
                raise UserError("its command printed nothing." if setting.command else "it is not set.")
        except UserError as error:
            notices.append(f"The sandbox has no {setting.variable}, of [sandbox.credentials.{name}]: {error}")
            continue
        variables[setting.variable] = placeholder = placeholder_for(f"credentials.{name}", secret)
        sites = tuple(map(site_of, setting.hosts))
        yield Credential(name=name, placeholder=placeholder, secret=secret, sites=sites, held=True)


def _output_of(command: tuple[str, ...]) -> str:
    """It runs in the home, where no agent can have left anything. No error quotes what it printed."""
    try:
        done = subprocess.run(
            [find_program(os.path.expanduser(command[0])), *command[1:]],
            cwd=paths.home(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_COMMAND_SECONDS,
            start_new_session=True,
        )
    except subprocess.TimeoutExpired:
        raise UserError(f"{command[0]} did not end within {_COMMAND_SECONDS} seconds.") from None
    except (OSError, ValueError) as error:
        raise UserError(f"{command[0]} cannot be run: {error}.") from None
    if done.returncode:
        raise UserError(f"{command[0]} failed with status {done.returncode}. Run it yourself to see why.")
    return done.stdout.decode("utf-8-sig", errors="replace").strip().partition("\n")[0].strip()


def _covers(contents: Mapping[Path, bytes], state: AgentState, directory: Path) -> Iterator[Bind]:
    for number, (place, content) in enumerate(sorted(contents.items())):
        make_private_dir(directory)
        write_atomically(copy := directory / str(number), content, durable=False)
        top, source = next(each for each in state.directories.items() if place.is_relative_to(each[0]))
        real = (source / place.relative_to(top)).resolve()  # a link leads to the user's file inside, too
        yield Bind(copy, top / real.relative_to(source) if real.is_relative_to(source) else real)


def _notices(profile: Profile, placeholders: Placeholders, answered: Collection[str]) -> Iterator[str]:
    if labels := [each.label for each in placeholders.withheld if each.label not in answered]:
        yield (
            f"{profile.title} does not get {', '.join(dict.fromkeys(labels))}, since no host is known for"
            " that. `agentdeck set-up` can allow it."
        )
    if real := [each.label for each in placeholders.taken if each.is_given and each.label not in answered]:
        yield f"The sandbox holds the real {', '.join(real)}: the profile names no host for it."

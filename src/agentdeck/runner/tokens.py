"""Gathers the tokens that stay outside a sandbox, and gives the sandbox what it needs in their place."""

import os
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from agentdeck.api.mounts import Bind
from agentdeck.config.profile import Profile
from agentdeck.config.schema import CredentialConfig, SandboxConfig
from agentdeck.profiles.state import AgentState
from agentdeck.security.credentials.java_trust import find_stores
from agentdeck.security.credentials.tokens import Credential, Issuer, Site, Tokens, placeholder_for, site_of
from agentdeck.security.credentials.trust import tokens_for, trust_additions
from agentdeck.security.forges.fetching import from_command
from agentdeck.security.forges.stored import StoredLogins
from agentdeck.security.sandbox.environment import matching
from agentdeck.security.sandbox.git_settings import GitSettings
from agentdeck.security.sandbox.restrictions import Restrictions
from agentdeck.security.spec import SandboxSpec
from agentdeck.system import paths
from agentdeck.system.files import make_private_dir, write_atomically

if TYPE_CHECKING:
    from agentdeck.profiles.placeholders import Placeholders

# A tool opens more in these than the file that it is given.
_PRIVATE = (".config/gh", ".config/glab-cli", ".local/share/uv/credentials")


def keep_tokens_outside(
    spec: SandboxSpec,
    profile: Profile,
    state: AgentState,
    settings: SandboxConfig,
    git: GitSettings,
    variables: dict[str, str],
    on_purpose: Collection[str],
) -> tuple[Tokens | None, list[Bind]]:
    """Changes `variables` and `state`. What the user passes `on_purpose` stays as it is."""
    credentials = list(_configured(settings.credentials, variables, state.notices))
    if settings.logins.find and settings.home != "bare":
        credentials += _stored(spec, state, git)
    binds: list[Bind] = []
    login_sites: Collection[Site] = ()
    if profile != Profile():
        own = {*on_purpose, *(each.variable for each in settings.credentials.values())}
        placeholders = _agents_own(spec, profile, state, variables, own)
        credentials += placeholders.credentials
        login_sites = placeholders.login_sites
        binds += _covers(placeholders.covers, state, spec.directory / "without-tokens")
    state.secrets += [(each.name, each.secret) for each in credentials]
    directory, java_stores = spec.directory / "tls", _java_stores(spec, variables)
    issuers = [
        *(Issuer(site_of(each.url), tuple(map(site_of, each.sent_to))) for each in profile.pane_logins),
        *map(Issuer, state.mcp_hosts),
    ]
    tokens = tokens_for(
        credentials, login_sites, issuers, {**os.environ, **variables}, directory, java_stores
    )
    if tokens:
        additions, trust_binds = trust_additions(directory, variables, java_stores)
        variables.update(additions)
        binds += trust_binds
    return tokens, binds


def _java_stores(spec: SandboxSpec, variables: Mapping[str, str]) -> list[Path]:
    """Empty unless the sandbox sees each of them as the host does."""
    stores = [] if spec.container else find_stores(variables)
    closes = Restrictions.at_start(spec).closes
    return [] if any(closes(str(each)) or each.is_relative_to(spec.repo) for each in stores) else stores


def _agents_own(
    spec: SandboxSpec, profile: Profile, state: AgentState, variables: dict[str, str], own: Collection[str]
) -> "Placeholders":
    # A plain command starts sooner without these.
    from agentdeck.api.card import EntryKind
    from agentdeck.config.card_answers import read_answers
    from agentdeck.profiles.placeholders import Placeholders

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
    state.notices += _notices(profile, placeholders, answers)
    state.secrets += [(each.token.name, each.token.secret) for each in placeholders.taken]
    return placeholders


def _stored(spec: SandboxSpec, state: AgentState, git: GitSettings) -> list[Credential]:
    """A file that the user has granted is shown as it is."""
    home, granted = paths.home(), {*spec.rules.read, *spec.rules.write}
    logins = StoredLogins(os.environ, git.own, Restrictions.at_start(spec).closes)
    for name, text in logins.files.items():
        place = home / next((each for each in _PRIVATE if name.startswith(each)), name)
        if granted.isdisjoint([str(place), str(home / name)]):
            state.files[home / name] = text.encode(errors="replace")
            state.private = tuple(dict.fromkeys((*state.private, place)))
    if logins.git_config:
        state.files[home / ".gitconfig"] = git.content + logins.git_config.encode()
    return logins.credentials


def _configured(
    configured: Mapping[str, CredentialConfig], variables: dict[str, str], notices: list[str]
) -> Iterator[Credential]:
    """One that is not set is said, and stops no agent: most tasks need none."""
    users = {**os.environ, **variables}
    for name, setting in configured.items():
        variables.pop(setting.variable, None)
        secret = "" if setting.command else users.get(setting.variable, "").strip()
        if not secret and not setting.command:
            notices.append(
                f"The sandbox has no {setting.variable}, of [sandbox.credentials.{name}]: it is not set."
            )
            continue
        variables[setting.variable] = placeholder = placeholder_for(f"credentials.{name}", secret)
        yield Credential(
            name=name,
            placeholder=placeholder,
            secret=secret,
            fetch=partial(from_command, setting.command) if setting.command else None,
            sites=tuple(map(site_of, setting.hosts)),
            held=True,
        )


def _covers(contents: Mapping[Path, bytes], state: AgentState, directory: Path) -> Iterator[Bind]:
    for number, (place, content) in enumerate(sorted(contents.items())):
        make_private_dir(directory)
        write_atomically(copy := directory / str(number), content, durable=False)
        top, source = next(each for each in state.directories.items() if place.is_relative_to(each[0]))
        real = (source / place.relative_to(top)).resolve()  # a link leads to the user's file inside, too
        yield Bind(copy, top / real.relative_to(source) if real.is_relative_to(source) else real)


def _notices(profile: Profile, placeholders: "Placeholders", answered: Collection[str]) -> Iterator[str]:
    if labels := [each.label for each in placeholders.withheld if each.label not in answered]:
        yield (
            f"{profile.title} does not get {', '.join(dict.fromkeys(labels))}, since no host is known for"
            " that. `agentdeck set-up` can allow it."
        )
    if real := [each.label for each in placeholders.taken if each.is_given and each.label not in answered]:
        yield f"The sandbox holds the real {', '.join(real)}: the profile names no host for it."

"""What an agent is given of the user's own settings and login for it."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from msgspec import Struct

from agentdeck.api.errors import UserError
from agentdeck.config.profile import Profile, Projects, Setting
from agentdeck.profiles.settings_files import dump, host_path, parse, select
from agentdeck.security.credentials.scrubbing import is_secret_key
from agentdeck.security.policy.hosts import join_target, normalise_host, normalise_target
from agentdeck.system import paths
from agentdeck.system.linux.nofollow import read_regular
from agentdeck.system.programs import programs_named

_MAX_SETTINGS_BYTES = 1 << 20


class AgentState(Struct):
    private: tuple[Path, ...]
    files: dict[Path, bytes] = {}
    directories: dict[Path, Path] = {}  # place -> the user's own
    secrets: list[tuple[str, str]] = []
    needs: list[Path] = []  # the user's, to be readable where they are
    passed: list[str] = []  # names of variables


def state_for(profile: Profile, repo: Path, worktree: Path) -> AgentState:
    home = paths.home()
    state = AgentState(tuple(home / name for name in profile.state))
    state.passed += _texts_of(profile, profile.pass_settings)
    for script in _scripts(profile):
        if any(script.is_relative_to(place) for place in state.private):
            state.directories[script] = script.resolve()  # unlike `files`, this keeps its mode
        else:
            state.needs.append(script)
    for name in _expanded(profile):
        source = host_path(profile, name)
        if source.is_dir():
            state.directories[home / name] = source.resolve()
            with suppress(OSError):  # skills are often links into the user's dotfiles
                state.needs += [entry.resolve() for entry in source.iterdir() if entry.is_symlink()]
        elif source.is_file():
            try:
                content = source.read_bytes()
            except OSError as error:
                raise UserError(f"Cannot read {source}: {error.strerror}.") from None
            for setting in profile.projects:
                if setting.file == name:
                    content = _for_one_project(setting, content, repo, worktree)
            for preset in profile.presets:
                if preset.file == name and isinstance(document := parse(name, content), dict):
                    content = dump(name, {preset.key: preset.value} | document)
            state.files[home / name] = content
            state.secrets += _secrets_in(parse(name, content))
    return state


def model_hosts(profile: Profile) -> list[str]:
    """The profile's hosts, and those that the user has pointed the agent at."""
    urls = [os.environ.get(variable) for variable in profile.host_variables]
    urls += [url for setting in profile.host_settings for url in _values_of(profile, setting)]
    hosts = list(map(normalise_target, profile.hosts))
    for name, provider in profile.providers.items():
        if os.environ.get(provider.variable) or _values_of(profile, Setting(profile.providers_file, name)):
            hosts += map(normalise_target, provider.hosts)
    for url in urls:
        with suppress(ValueError, UserError):
            if isinstance(url, str) and (parts := urlsplit(url)).hostname:
                port = parts.port or (80 if parts.scheme == "http" else 443)
                hosts.append(join_target(normalise_host(parts.hostname), port))
    return list(dict.fromkeys(hosts))


def trust_args(profile: Profile, repo: Path) -> list[str]:
    """What makes the agent trust a worktree, if the user trusts its repository."""
    words: list[str] = []
    for projects in profile.projects:
        tables = _values_of(profile, projects) if projects.trust_args else []
        if any(_entry_for(projects, table, repo) in projects.trusting for table in tables):
            words += projects.trust_args
    return words


def users_status_line(profile: Profile, worktree: Path) -> dict[str, Any]:
    """The setting that ours displaces; empty if there is none."""
    rule = profile.overlay.status_line
    if not rule:
        return {}
    found = _values_of(profile, Setting(rule.file, rule.key))
    for name in rule.project_files:
        with suppress(OSError):
            content = read_regular(worktree.parent.resolve() / worktree.name / name, _MAX_SETTINGS_BYTES)
            found += _at(parse(name, content), rule.key)
    usable = [each for each in found if isinstance(each, dict) and isinstance(each.get("command"), str)]
    return usable[-1] if usable and "\0" not in usable[-1]["command"] else {}


def _expanded(profile: Profile) -> Iterator[str]:
    """The last part of a name to copy may have wildcards."""
    for name in profile.copy:
        folder, pattern = os.path.split(name)
        if "*" in pattern:
            yield from (
                os.path.join(folder, match.name) for match in host_path(profile, folder).glob(pattern)
            )
        else:
            yield name


def _scripts(profile: Profile) -> Iterator[Path]:
    for command in _texts_of(profile, profile.scripts):
        yield from (path for path in programs_named(command) if path.is_relative_to(paths.home()))


def _values_of(profile: Profile, setting: Setting) -> list[Any]:
    with suppress(OSError):
        document = parse(setting.file, host_path(profile, setting.file).read_bytes())
        return list(_at(document, setting.key))
    return []


def _texts_of(profile: Profile, settings: Sequence[Setting]) -> list[str]:
    return [value for setting in settings for value in _values_of(profile, setting) if isinstance(value, str)]


def _at(document: Any, key: str) -> Iterator[Any]:
    return select(document, key.split(".") if key else ())


def _entry_for(projects: Projects, table: Any, repo: Path) -> Any:
    if not isinstance(table, dict):
        return None
    entries = {
        os.path.dirname(place): entry for place, entry in table.items() if entry == projects.means_parent
    }
    entries.update(table)
    for place in (repo, *repo.parents) if projects.inherited else (repo,):
        if entries.get(str(place)) is not None:
            return entries[str(place)]
    return None


def _for_one_project(projects: Projects, content: bytes, repo: Path, worktree: Path) -> bytes:
    """Drops other projects, and gives the worktree the repository's entry, which holds the user's trust."""
    document = parse(projects.file, content)
    for table in _at(document, projects.key):
        if isinstance(table, dict):
            entry = _entry_for(projects, table, repo)
            table.clear()
            table.update({} if entry is None else {str(repo): entry, str(worktree): entry})
            return dump(projects.file, document)
    return content


def _secrets_in(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _secrets_in(inner, name)
    elif isinstance(value, str) and is_secret_key(key) and key != "env_key":  # that one names a variable
        yield key, value

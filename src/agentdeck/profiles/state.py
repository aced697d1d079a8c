"""What an agent is given of the user's own settings and login for it."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Struct

from agentdeck.api.agent import OtherRepo
from agentdeck.api.errors import UserError
from agentdeck.config.profile import Profile, Setting
from agentdeck.profiles.settings_files import CarriedProfile, dump, host_matches, host_path, parse, select
from agentdeck.profiles.sources import DOTENV_LINE, Sources, entry_for, is_proxy_variable, keep_projects
from agentdeck.security.credentials.scrubbing import is_secret_key
from agentdeck.security.credentials.tokens import Site, service_site
from agentdeck.system import paths
from agentdeck.system.nofollow import read_regular

_MAX_SETTINGS_BYTES = 1 << 20


class AgentState(Struct):
    private: tuple[Path, ...] = ()
    files: dict[Path, bytes] = {}
    directories: dict[Path, Path] = {}  # place -> the user's own
    gated: dict[Path, Path] = {}  # the same, for what is asked about
    untrusted: list[str] = []  # of those, by name in the home: what a sandbox may have written
    project_files: list[tuple[str, str, bytes]] = []  # as `users_originals` gives them
    secrets: list[tuple[str, str]] = []
    needs: list[Path] = []  # the user's, to be readable where they are
    listable: list[str] = []
    passed: list[str] = []  # names of variables
    key_hosts: dict[str, tuple[str, ...]] = {}  # of those, each secret one with the hosts that it is for
    hosts: list[str] = []
    mcp_hosts: list[Site] = []  # which may hand out tokens
    accepted_hosts: list[str] = []  # those with a yes on the card
    upstream: dict[str, str] = {}  # proxy variables
    notices: list[str] = []


def copy_of_settings(sources: Sources, worktree: Path, others: Sequence[OtherRepo] = ()) -> AgentState:
    """`worktree` is its path inside the sandbox."""
    places = {sources.repo: worktree} | {Path(each.repo): Path(each.checkout) for each in others}
    profile, home = sources.profile, paths.home()
    state = AgentState(tuple(home / name for name in profile.state))
    for name in _expanded(profile):
        source = host_path(profile, name)
        if not sources.is_trusted(source):
            state.untrusted.append(name)
        if sources.is_redirected(source):
            state.gated[home / name] = source
        elif source.is_dir():
            state.directories[home / name] = source.resolve()
            with suppress(OSError):  # skills are often links into the user's dotfiles
                links = (entry for entry in source.iterdir() if entry.is_symlink())
                state.needs += [link.resolve() for link in links if not sources.is_redirected(link)]
        elif isinstance(profile, CarriedProfile) and name in profile.entries and os.access(source, os.X_OK):
            state.directories[home / name] = source  # which keeps its mode
        elif source.is_file():
            try:
                content = source.read_bytes()
            except OSError as error:
                raise UserError(f"Cannot read {source}: {error.strerror}.") from None
            state.secrets += _secrets_in(parse(name, content))
            state.files[home / name] = _adapted(sources, name, content, places)
    return state


def mcp_hosts(sources: Sources) -> list[Site]:
    """None for an agent with a client certificate, which works only where TLS passes untouched."""
    if any(name.endswith("_CLIENT_CERT") for name in sources.environment(trusted_only=False)):
        return []
    sites = (
        service_site(found.value)
        for group in sources.profile.settings
        if any("mcp" in key for key in group.urls)
        for found in sources.find_all(group.files, group.urls)
    )
    return sorted({Site(site.host, site.port) for site in sites if site and not site.plain})


def trust_args(profile: Profile, repo: Path) -> list[str]:
    """What makes the agent trust a worktree, if the user trusts its repository."""
    words: list[str] = []
    for projects in profile.projects:
        tables = _values_of(profile, projects) if projects.trust_args else []
        if any(entry_for(projects, table, repo) in projects.trusting for table in tables):
            words += projects.trust_args
    return words


def users_status_line(
    profile: Profile, worktree: Path, copies: Mapping[Path, bytes] | None
) -> dict[str, Any]:
    """The setting that ours displaces, if any. A sandbox's `copies` are without the user's tokens."""
    rule = profile.overlay.status_line
    if not rule:
        return {}
    if copies is None:
        found = _values_of(profile, Setting(rule.file, rule.key))
    else:
        found = list(select(parse(rule.file, copies.get(paths.home() / rule.file, b"")), rule.key))
    for name in rule.project_files:
        found += select(worktree_document(worktree, name), rule.key)
    usable = [each for each in found if isinstance(each, dict) and isinstance(each.get("command"), str)]
    return usable[-1] if usable and "\0" not in usable[-1]["command"] else {}


def proxies_in_project(profile: Profile, worktree: Path) -> list[str]:
    """The proxy variables that the worktree's settings set. Inside, such a proxy cannot be reached."""
    tables = (
        table
        for group in profile.settings
        for name in group.files
        if group.env and name.startswith("./")
        for table in select(worktree_document(worktree, name), group.env)
    )
    return [name for table in tables if isinstance(table, dict) for name in table if is_proxy_variable(name)]


def worktree_document(worktree: Path, name: str) -> Any:
    with suppress(OSError):
        return parse(
            name, read_regular(worktree.parent.resolve() / worktree.name / name, _MAX_SETTINGS_BYTES)
        )
    return None


def _adapted(sources: Sources, name: str, content: bytes, places: Mapping[Path, Path]) -> bytes:
    """With this task's projects only, with the presets, and without a proxy, which the runner uses."""
    profile = sources.profile
    if name.endswith(".env"):
        lines = os.fsdecode(content).removeprefix("\ufeff").splitlines(keepends=True)
        names = (match[1] if (match := DOTENV_LINE.match(line)) else "" for line in lines)
        return os.fsencode(
            "".join(line for line, each in zip(lines, names, strict=True) if not is_proxy_variable(each))
        )
    document, changed = parse(name, content), False
    for projects in profile.projects:
        if projects.file == name:
            changed |= keep_projects(projects, document, places)
    for preset in profile.presets:
        if preset.file == name and isinstance(document, dict):
            document, changed = {preset.key: preset.value} | document, True
    for group in profile.settings:
        for table in select(document, group.env) if group.env and name in group.files else ():
            for variable in list(filter(is_proxy_variable, table)) if isinstance(table, dict) else ():
                del table[variable]
                changed = True
    return dump(name, document) if changed else content


def _expanded(profile: Profile) -> Iterator[str]:
    """The last part of a name to copy may have wildcards."""
    for name in profile.copy:
        folder, pattern = os.path.split(name)
        if "*" in pattern:
            yield from host_matches(profile, folder, pattern)
        else:
            yield name


def _values_of(profile: Profile, setting: Setting) -> list[Any]:
    with suppress(OSError):
        document = parse(setting.file, host_path(profile, setting.file).read_bytes())
        return list(select(document, setting.key))
    return []


def _secrets_in(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _secrets_in(inner, name)
    elif isinstance(value, str) and is_secret_key(key) and key != "env_key":  # that one names a variable
        yield key, value

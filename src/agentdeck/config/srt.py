"""Reads the policy file of srt, Anthropic's sandbox runtime, for `agentdeck srt` and `run --srt-settings`."""

import glob
import json
import os.path
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from agentdeck.api.errors import UserError
from agentdeck.config.schema import Config, NetworkRules
from agentdeck.config.syntax_hints import hint_for_json
from agentdeck.config.text_files import file_error, read_required
from agentdeck.config.toml_files import nearest
from agentdeck.config.values import absolute_path, variable_name
from agentdeck.security.policy.hosts import normalise_target

_LISTS = {
    "network": ("allowedDomains", "deniedDomains"),
    "filesystem": ("denyRead", "allowRead", "allowWrite", "denyWrite"),
}
_CREDENTIALS = ("files", "envVars")
# Keys of srt that look like misspellings of the above.
_LOOKALIKES = ("deniedDomainReasons", "deniedResolvedAddresses", "allowGitConfig")
# Keys that make srt stricter. Standing in for it, we must not pass over them.
_RESTRICTIONS = (
    *("denyRead", "denyWrite", "askRead", "askWrite", "deniedResolvedAddresses"),
    *("refuseOpaqueTunnels", "requireHostMatch", "stripResponseHeaders", "mitmProxy", "parentProxy"),
    *("httpProxyPort", "socksProxyPort"),
)
_DEFAULT_FILE = "~/.srt-settings.json"
_ALWAYS_WRITABLE = "/tmp/claude"
_PATTERN = r"[*?\[]"

Convert = Callable[[str], list[str]]


class SrtPolicy(Struct, frozen=True):
    config: Config
    notices: tuple[str, ...] = ()  # where agentdeck does not do what the file says
    withheld: tuple[str, ...] = ()  # variables
    file: Path | None = None


def apply_srt_settings(config: Config, path: Path, cwd: Path) -> SrtPolicy:
    """Adds the file's rules to `config`, but only what the file allows is writable."""
    return _apply(config, _SettingsFile(cwd / os.path.expanduser(path)), cwd, like_srt=False)


def stand_in_for_srt(config: Config, path: Path | None, cwd: Path) -> SrtPolicy:
    """Allows what srt would. Of `config`, only what forbids is kept."""
    files, network = config.sandbox.files, config.sandbox.network
    sandbox = replace(
        config.sandbox,
        nested=False,
        files=replace(files, read=(), write=(), secrets={}),
        network=NetworkRules(deny=network.deny),
        logins=replace(config.sandbox.logins, find=False, allow=()),
    )
    config, place = replace(config, sandbox=sandbox), cwd / os.path.expanduser(path or _DEFAULT_FILE)
    if not path and not os.path.lexists(place):
        return SrtPolicy(config, file=place)
    file = _SettingsFile(place)
    if unmet := [key for key in file.ignored if key.rpartition(".")[2] in _RESTRICTIONS]:
        cause = f"agentdeck cannot enforce {', '.join(unmet)}. Take that out, or use srt itself."
        raise file_error(place, None, cause)
    return _apply(config, file, cwd, like_srt=True)


def _apply(config: Config, file: "_SettingsFile", cwd: Path, *, like_srt: bool) -> SrtPolicy:
    """As in srt, relative paths start at `cwd`."""

    def hosts(key: str) -> tuple[str, ...]:
        return file.entries("network", key, lambda entry: [normalise_target(entry)])

    def paths(key: str) -> tuple[str, ...]:
        return file.entries("filesystem", key, lambda entry: _expand(entry, cwd))

    def existing(entry: str) -> list[str]:
        """srt expands no pattern here."""
        path = absolute_path(entry.removesuffix("/**") or entry[:1], cwd)
        return [path] if os.path.exists(path) else []

    read, write = paths("allowRead"), paths("allowWrite")
    if like_srt:
        write = (*file.entries("filesystem", "allowWrite", existing), *existing(_ALWAYS_WRITABLE))
    shown = {*map(Path, read + write), *([] if like_srt else [cwd])}
    hide = list(file.credentials("files", "path", lambda entry: _expand(entry, cwd)))
    for denied in paths("denyRead"):
        if denied not in read:
            hide += _all_but(Path(denied), shown - {Path(denied)})
    files, network = config.sandbox.files, config.sandbox.network
    sandbox = replace(
        config.sandbox,
        files=replace(
            files,
            read=files.read + read,
            write=write,
            hide=(*files.hide, *hide),
            read_only=files.read_only + paths("denyWrite"),
        ),
        network=replace(
            network, allow=network.allow + hosts("allowedDomains"), deny=network.deny + hosts("deniedDomains")
        ),
    )
    notices = (f"{file.path}: these settings have no effect here: {', '.join(file.ignored)}",)
    withheld = file.credentials("envVars", "name", lambda entry: [variable_name(entry)])
    return SrtPolicy(replace(config, sandbox=sandbox), notices if file.ignored else (), withheld, file.path)


def _expand(entry: str, cwd: Path) -> list[str]:
    """A pattern stands for what matches it now."""
    literal = entry.removesuffix("/**") or entry[:1]
    path = absolute_path(literal, cwd)
    if os.path.lexists(path):
        return [path]
    if entry != entry.strip():  # it would match nothing, and so protect nothing
        raise UserError(f'"{entry}" begins or ends with a space. Delete that.')
    if not re.search(_PATTERN, literal):
        return [path]
    pattern = absolute_path(literal, Path(glob.escape(str(cwd))))
    if re.match(r"/[^/]*\*\*", pattern):
        raise UserError(f'"{entry}" would search the whole machine. Start it with a directory.')
    return sorted(glob.glob(pattern, recursive=True, include_hidden=True))


def _all_but(denied: Path, kept: set[Path]) -> list[str]:
    """In srt an allowed path shows through a denied directory. Our `hide` beats all, so it goes around."""
    if denied in kept:
        return []
    if not any(denied in path.parents for path in kept):
        return [str(denied)]
    try:
        children = sorted(denied.iterdir())
    except OSError:
        return [str(denied)]
    return [hidden for child in children for hidden in _all_but(child, kept)]


class _SettingsFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.ignored: list[str] = []
        self._text = read_required(path, "Check the path of the srt settings.")
        if not self._text.strip():
            raise file_error(path, None, 'it is empty. It needs a "network" or a "filesystem" object.')
        try:
            self._settings = json.loads(self._text, object_pairs_hook=self._without_repeats)
        except json.JSONDecodeError as error:
            hint = hint_for_json(self._text[: error.pos], self._text[error.pos :])
            raise file_error(path, error.lineno, f"this is not valid JSON: {error.msg}.{hint}") from None
        except (RecursionError, ValueError):
            raise file_error(path, None, "it is nested too deeply, or holds an enormous number.") from None
        if not isinstance(self._settings, dict):
            raise file_error(path, 1, "expected a JSON object.")
        sections = {**_LISTS, "credentials": _CREDENTIALS}
        self._check_keys(self._settings, tuple(sections), "")
        for section, keys in sections.items():
            if not isinstance(self._settings.setdefault(section, {}), dict):
                raise self._error(section, f"{section}: expected an object.")
            self._check_keys(self._settings[section], keys, f"{section}.")
        if not any(key in self._settings[section] for section, keys in _LISTS.items() for key in keys):
            raise file_error(path, None, "it holds no rules, such as network.allowedDomains.")

    def entries(self, section: str, key: str, convert: Convert) -> tuple[str, ...]:
        entries = self._settings[section].get(key, [])
        if not isinstance(entries, list) or not all(isinstance(entry, str) for entry in entries):
            raise self._error(key, f"{section}.{key}: expected a list of strings.")
        return self._converted(f"{section}.{key}", entries, convert)

    def credentials(self, key: str, field: str, convert: Convert) -> tuple[str, ...]:
        """Those that srt would mask are withheld too."""
        entries = self._settings["credentials"].get(key, [])
        if not isinstance(entries, list) or not all(
            isinstance(entry, dict) and isinstance(entry.get(field), str) for entry in entries
        ):
            raise self._error(key, f'credentials.{key}: expected a list of objects with a "{field}".')
        return self._converted(f"credentials.{key}", [entry[field] for entry in entries], convert)

    def _converted(self, key: str, entries: list[str], convert: Convert) -> tuple[str, ...]:
        converted = []
        for entry in entries:
            try:
                converted += convert(entry)
            except UserError as error:
                raise self._error(entry, f"{key}: {error}") from None
        return tuple(converted)

    def _without_repeats(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        table: dict[str, Any] = {}
        for key, value in pairs:
            if key in table:  # the second would silently drop the rules of the first
                raise self._error(key, f"{key} is given twice. Join the two.")
            table[key] = value
        return table

    def _check_keys(self, table: dict[str, Any], known: tuple[str, ...], prefix: str) -> None:
        """srt gains keys often, so strange ones pass. A misspelt or misplaced rule must not."""
        for key, value in table.items():
            if key in known:
                continue
            homes = [f"{section}.{key}" for section, keys in _LISTS.items() if key in keys]
            guess = homes[0] if homes else None
            if not guess and key not in _LOOKALIKES:
                guess = nearest(key, known, cutoff=0.75)
            if guess:
                raise self._error(key, f"{prefix}{key}: unknown key. Did you mean {guess}?")
            if value and key != "$schema":
                self.ignored.append(prefix + key)

    def _error(self, near: str, cause: str) -> UserError:
        before, found, _ = self._text.partition(json.dumps(near, ensure_ascii=False))
        return file_error(self.path, before.count("\n") + 1 if found else None, cause)

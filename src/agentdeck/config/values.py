"""Checks and normalises the settings whose type alone does not say enough."""

import os.path
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path, PurePath
from typing import Any

from agentdeck.api.errors import UserError
from agentdeck.config.schema import Config, parse_size
from agentdeck.config.toml_files import KeyPath, Table, TomlFile
from agentdeck.security.credentials.tokens import site_of
from agentdeck.security.policy.hosts import normalise_target
from agentdeck.security.policy.logins import normalise_login_target
from agentdeck.system import paths

VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def absolute_path(text: str, base: Path) -> str:
    """With `~` expanded and a relative path taken from `base`. Symlinks stay as they are."""
    if not text.strip() or "\0" in text:
        raise UserError("a path cannot be empty or hold a NUL character.")
    if text.startswith("$"):
        raise UserError(f'variables are not expanded in "{text}". Write the path out; ~ is your home.')
    expanded = os.path.expanduser(text)
    if expanded.startswith("~"):
        raise UserError(f'"{text}" names the home of an unknown user. Write ~/ for your own.')
    return paths.normalised(base / expanded)


def _closed_path(text: str, base: Path, wildcard: str) -> str:
    """Refuses a slip that would make it match nothing, and so protect nothing."""
    path = absolute_path(text, base)
    if os.path.lexists(path):
        return path
    if re.search(wildcard, text):
        raise UserError(f'wildcards are not expanded in "{text}". Name the file or its directory.')
    if text != text.strip() and os.path.lexists(absolute_path(text.strip(), base)):
        raise UserError(f'"{text}" begins or ends with a space. Delete that.')
    return path


def _inside_repository(text: str) -> str:
    if not text or "\0" in text or text.startswith(("/", "~/")) or ".." in PurePath(text).parts:
        raise UserError(f'"{text}" must be a path inside the repository, such as ".env".')
    return text


def _passed_variable(name: str) -> str:
    if not VARIABLE_NAME.fullmatch(name.replace("*", "_")):  # not quoted: it may be NAME=secret
        raise UserError("each entry must be just the name of a variable. Put values in an env file.")
    return name


def _size(size: str | int) -> str | int:
    parse_size(size)
    return size


def _host(pattern: str) -> str:
    normalise_target(pattern)
    return pattern


def _provider_host(pattern: str) -> str:
    _host(re.sub(r"\{[\w|-]+\}", "x", pattern))
    return pattern


def _settings_file(text: str) -> str:
    """In the home, the project or /etc."""
    if text.startswith("./"):
        return f"./{_inside_repository(text)}"
    return text if text.startswith("/etc/") else _inside_home(text)


def _site(text: str) -> str:
    try:
        if "@" in text or "?" in text:
            raise ValueError("it has a user name or a query")
        if "*" in site_of(text).path:
            raise ValueError("a path covers all below it, and takes no wildcard")
    except ValueError as error:  # not quoted: it may hold a password
        raise UserError(
            f"this is not a host for a token: {error}. Write HOST, HOST:PORT or a URL, such as"
            " git.example.test or https://packages.example.test/team."
        ) from None
    return text


def _branch_pattern(text: str) -> str:
    if "{name}" not in text or re.search(r"[{}]", text.replace("{name}", "")):
        raise UserError('this needs {name} in it, and no other braces. An example is "dev/{name}".')
    if "$" in text:
        raise UserError('variables are not expanded here. Write the name out, as in "dev/{name}".')
    return text


def variable_name(name: str) -> str:
    if not VARIABLE_NAME.fullmatch(name):  # not quoted: it may be the token itself
        raise UserError("this must be just the name of a variable, such as FORGE_TOKEN.")
    return name


def _inside_home(text: str) -> str:
    """Relative to the home, since it also names a place in each agent's private one."""
    if not text:  # switches off what a built-in profile names
        return text
    path = PurePath(absolute_path(text, Path.home()))
    for home in (Path.home(), paths.home()):
        if home in path.parents:
            return str(path.relative_to(home))
    raise UserError(f'"{text}" must be a path inside your home, such as ".my-agent".')


Rule = Callable[[Any], Any]

# By dotted key. A rule holds for all below its key, unless a longer key has one.
_PROFILE_RULES: dict[str, Rule] = {
    **dict.fromkeys(
        ("state", "copy", "token_files", "providers_file", "conversation.files", "memory"), _inside_home
    ),
    **dict.fromkeys(
        ("settings.files", "instructions", "provider_settings.file", "notes.file"), _settings_file
    ),
    **dict.fromkeys(("local", "inherited"), _inside_repository),
    "providers.*.hosts": _provider_host,
    **{
        f"{table}.file": _inside_home
        for table in (
            *("host_settings", "pass_settings", "scripts", "presets", "projects", "overlay.status_line"),
            *("logins", "logins.account", "project_names", "providers.*.helpers"),
            *(f"api_keys.{key}" for key in ("places", "url_places", "unless", "overridden_by")),
        )
    },
    **dict.fromkeys(("hosts", "background_hosts", "logins.hosts"), _host),
    "pane_logins": _site,
    "pane_login_files": _inside_home,
    "pass": _passed_variable,
}
_NAMED_TABLES = ("sandbox.credentials", "agents", "agents.*.providers")


def _rules(base: Path) -> dict[str, Rule]:
    path = partial(absolute_path, base=base)
    # Stored answers go to these lists too, and a real name may have a star in its middle.
    refused_path = partial(_closed_path, base=base, wildcard=r"(^|/)\*|\*(/|$)")
    return {
        "sandbox.files": path,
        "sandbox.files.hide": partial(_closed_path, base=base, wildcard=r"\*"),
        "sandbox.files.deny": refused_path,
        "sandbox.files.read_only": refused_path,
        "sandbox.network.allow": normalise_target,
        "sandbox.network.deny": normalise_target,
        "sandbox.logins.allow": normalise_login_target,
        "sandbox.logins.deny": normalise_login_target,
        "sandbox.env.pass": _passed_variable,
        "sandbox.env.files": path,
        "sandbox.credentials.*.hosts": _site,
        "sandbox.credentials.*.variable": variable_name,
        "sandbox.limits.memory": _size,
        "sandbox.limits.min_free_disk": _size,
        "worktree.branch": _branch_pattern,
        "worktree.copy": _inside_repository,
        "worktree.reuse": _inside_repository,
        **{f"agents.*.{key}": rule for key, rule in _PROFILE_RULES.items()},
    }


def checked_table(file: TomlFile, base: Path) -> Table:
    """The settings that the file holds, valid and normalised. Relative paths start at `base`."""
    config = file.convert(Config)
    for name in config.sandbox.files.secrets:
        if not VARIABLE_NAME.fullmatch(name):
            raise file.error(("sandbox", "files", "secrets", name), "the key must be the name of a variable.")
    rules = _rules(base)

    def visit(value: Any, key: KeyPath, dotted: str, rule: Rule | None) -> Any:
        rule = rules.get(dotted, rule)
        if isinstance(value, dict):
            named = dotted in _NAMED_TABLES
            return {
                name: visit(item, (*key, name), f"{dotted}.{'*' if named else name}".lstrip("."), rule)
                for name, item in value.items()
            }
        if isinstance(value, list):
            return [visit(item, (*key, index), dotted, rule) for index, item in enumerate(value)]
        try:
            return rule(value) if rule else value
        except UserError as error:
            raise file.error(key, str(error)) from None

    table: Table = visit(file.table, (), "", None)
    return table

"""Merges the user's configuration, the trusted project file and the answers given for the project."""

import os.path
from functools import reduce
from pathlib import Path
from typing import Any

import msgspec

from agentdeck.config.schema import Config
from agentdeck.config.text_files import decode, read_bytes
from agentdeck.config.toml_files import Table, TomlFile
from agentdeck.config.trust import PROJECT_FILE, trusted_content
from agentdeck.config.values import checked_table
from agentdeck.system import paths


def config_path() -> Path:
    return paths.config_dir() / "config.toml"


def answers_path(repo: Path) -> Path:
    """Where answers for one project are kept. The file has the form of `config.toml`."""
    return paths.config_dir() / "projects" / f"{paths.repo_key(repo.resolve())}.toml"


def carried_path(repo: Path) -> Path:
    """The settings that came with a repository from another machine. This machine's own win over them."""
    return answers_path(repo).with_suffix(".carried.toml")


def load_config(repo: Path | None) -> Config:
    return msgspec.convert(merged_settings(repo), Config)


def agent_overrides(repo: Path | None) -> dict[str, dict[str, object]]:
    """The `[agents.NAME]` tables, with only the keys that were written."""
    overrides: dict[str, dict[str, object]] = merged_settings(repo).get("agents", {})
    return overrides


def untrusted_project_file(repo: Path) -> Path | None:
    """The project file, if there is one and it is being ignored."""
    path = repo / PROJECT_FILE
    return path if os.path.lexists(path) and trusted_content(repo) is None else None


def merged_settings(repo: Path | None) -> Table:
    sources = [(config_path(), read_bytes(config_path()), paths.config_dir())]
    if repo is not None:
        answers, carried = answers_path(repo), carried_path(repo)
        sources.insert(0, (carried, read_bytes(carried), repo))
        sources += [(repo / PROJECT_FILE, trusted_content(repo), repo), (answers, read_bytes(answers), repo)]
    tables = [checked_table(TomlFile(path, decode(path, data)), base) for path, data, base in sources if data]
    return reduce(merge_tables, tables, {})


def merge_tables(below: Table, above: Table) -> Table:
    """Tables merge, lists add up, and single values from `above` win."""
    merged = dict(below)
    for name, value in above.items():
        old: Any = merged.get(name)
        if isinstance(old, dict) and isinstance(value, dict):
            merged[name] = old | value if name == "keys" else merge_tables(old, value)
        elif isinstance(old, list | tuple) and isinstance(value, list | tuple) and not _is_command_line(name):
            merged[name] = [item for item in old if item not in value] + list(value)
        else:
            merged[name] = value
    return merged


def _is_command_line(key: str) -> bool:
    """A command line is written as a list, but is one value."""
    return key.endswith(("command", "args"))

"""Changes the user's configuration, and keeps everything else in it as the user wrote it."""

import os
import stat
from collections.abc import Callable
from pathlib import Path
from typing import Any

from agentdeck.config.load import answers_path, config_path
from agentdeck.config.text_files import decode, encode_like, file_error, read_bytes
from agentdeck.config.toml_files import TomlFile
from agentdeck.config.values import absolute_path, checked_table
from agentdeck.model.errors import UserError
from agentdeck.model.hosts import normalise_target
from agentdeck.model.requests import Kind
from agentdeck.model.text import printable
from agentdeck.system import paths
from agentdeck.system.files import locked, make_private_dir, write_atomically

# The table, its list for "allow" and its list for "deny".
_ANSWER_LISTS = {
    Kind.NETWORK: ("network", "allow", "deny"),
    Kind.READ: ("files", "read", "deny"),
    Kind.WRITE: ("files", "write", "read_only"),
}


def remember_answer(kind: Kind, target: str, allowed: bool, repo: Path | None) -> None:
    """Stores an answer for one project or, with no `repo`, for all. It replaces the opposite answer."""
    section, allow, deny = _ANSWER_LISTS[kind]
    wanted, opposite = (allow, deny) if allowed else (deny, allow)
    base = repo or paths.config_dir()

    def normalise(entry: str) -> str:
        return normalise_target(entry) if kind is Kind.NETWORK else absolute_path(entry, base)

    target = normalise(target)

    def change(document: Any) -> None:
        table = _table_at(document, ("sandbox", section))
        contrary = table.get(opposite, [])
        for index in reversed(range(len(contrary))):
            if normalise(str(contrary[index])) == target:
                del contrary[index]
        if wanted not in table:
            table[wanted] = [target]
        elif target not in (normalise(str(entry)) for entry in table[wanted]):
            table[wanted].append(target)

    if repo is None:
        _edit(config_path(), base, change)
    else:
        _edit(answers_path(repo), base, change, heading=f"# Answers given for {printable(str(repo))}\n")


def set_value(key_path: tuple[str, ...], value: object) -> None:
    def change(document: Any) -> None:
        _table_at(document, key_path[:-1])[key_path[-1]] = value

    _edit(config_path(), paths.config_dir(), change)


def _table_at(table: Any, key_path: tuple[str, ...]) -> Any:
    for depth, name in enumerate(key_path):
        if name not in table:
            table[name] = {}
        table = table[name]
        if not isinstance(table, dict):
            raise UserError(f"{'.'.join(key_path[: depth + 1])} is not a table of settings.")
    return table


def _edit(path: Path, base: Path, change: Callable[[Any], None], heading: str = "") -> None:
    import tomlkit  # slow to import, and only needed here

    try:
        make_private_dir(path.parent)
        make_private_dir(paths.state_dir())
        with locked(paths.state_dir() / "config.lock"):
            original = read_bytes(path) or b""
            before = decode(path, original) or heading
            checked_table(TomlFile(path, before), base)
            document = tomlkit.parse(before)
            change(document)
            after = tomlkit.dumps(document)
            if after != before:
                content = encode_like(original, after)
                checked_table(TomlFile(path, after), base)
                _replace(path.resolve(), content)  # the link's target: dotfiles are often links
    except UnicodeEncodeError:
        raise file_error(path, None, "TOML cannot hold a name that is not UTF-8.") from None
    except OSError as error:
        raise file_error(path, None, f"cannot change it: {error.strerror}.") from None


def _replace(path: Path, content: bytes) -> None:
    mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else 0o600
    if not mode & stat.S_IWUSR:
        raise file_error(path, None, "it is read-only. Make it writable, or change it yourself.")
    write_atomically(path, content, mode=mode)
    os.chmod(path, mode)  # the umask narrowed it

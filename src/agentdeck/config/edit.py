"""Changes the user's configuration, and keeps everything else in it as the user wrote it."""

import os
import stat
import tomllib
from collections.abc import Callable, Iterable
from contextlib import suppress
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

from agentdeck.api import card
from agentdeck.api.requests import AccessKind
from agentdeck.api.text import printable
from agentdeck.config.load import answers_path, config_path
from agentdeck.config.text_files import decode, encode_like, file_error, read_bytes
from agentdeck.config.toml_files import TomlFile
from agentdeck.config.values import absolute_path, checked_table
from agentdeck.security.policy.hosts import normalise_target
from agentdeck.security.policy.logins import normalise_login_target
from agentdeck.system import paths
from agentdeck.system.files import locked, make_private_dir, write_atomically

Change = Callable[[Any, str], None]  # given the table (plain, or tomlkit's) and the key in it
Edits = Iterable[tuple[tuple[str, ...], Change]]

# The table, its list for "allow" and its list for "deny".
_ANSWER_LISTS = {
    AccessKind.NETWORK: ("network", "allow", "deny"),
    AccessKind.CREDENTIAL: ("logins", "allow", "deny"),
    AccessKind.READ: ("files", "read", "deny"),
    AccessKind.WRITE: ("files", "write", "read_only"),
}


def remember_answer(
    kind: AccessKind,
    target: str,
    allowed: bool,
    repo: Path | None,
    *,
    listing: bool = False,
    file: Path | None = None,
) -> None:
    """Stores an answer for one project, or else in `file`, or else for all. It replaces the opposite one."""
    section, allow, deny = _ANSWER_LISTS[kind]
    allow = "list" if listing else allow
    wanted, opposite = (allow, deny) if allowed else (deny, allow)
    base = repo or paths.config_dir()

    def normalise(entry: str) -> str:
        if kind is AccessKind.CREDENTIAL:
            return normalise_login_target(entry)
        return normalise_target(entry) if kind is AccessKind.NETWORK else absolute_path(entry, base)

    target = normalise(target)
    written = paths.home_relative(target) if kind.is_file else target

    def remove(table: Any, key: str) -> None:
        for index in reversed(range(len(table.get(key, ())))):
            if normalise(str(table[key][index])) == target:
                del table[key][index]

    def add(table: Any, key: str) -> None:
        if key not in table:
            table[key] = [written]
        elif target not in (normalise(str(entry)) for entry in table[key]):
            table[key].append(written)

    changes = [(("sandbox", section, wanted), add), (("sandbox", section, opposite), remove)]
    if repo is None:
        _edit(file or config_path(), base, changes)
    else:
        _edit_answers(repo, changes)


def change_project(repo: Path, *, undo: Iterable[card.Change], make: Iterable[card.Change]) -> None:
    """Changes the answers for one project, all or nothing. A value that the user has edited is not undone."""

    def take_out(value: object, table: Any, key: str) -> None:
        if isinstance(value, tuple):
            for index in reversed(range(len(table.get(key, ())))):
                if _as_stored(table[key][index]) in map(_as_stored, value):
                    del table[key][index]
        elif table.get(key) == value:
            del table[key]

    def put_in(value: object, table: Any, key: str) -> None:
        if not isinstance(value, tuple):
            table[key] = value
        elif key in table:
            present = list(map(_as_stored, table[key]))
            table[key].extend([item for item in map(_as_stored, value) if item not in present])
        else:
            table[key] = list(map(_as_stored, value))

    edits = [(change.key, partial(take_out, change.value)) for change in undo]
    _edit_answers(repo, [*edits, *((change.key, partial(put_in, change.value)) for change in make)])


def _as_stored(entry: object) -> str:
    """Of the card's lists, only those of paths have entries that begin with a slash."""
    return paths.home_relative(str(entry))


def _edit_answers(repo: Path, changes: Edits) -> None:
    _edit(answers_path(repo), repo, changes, heading=f"# Answers given for {printable(str(repo))}\n")


def set_value(key_path: tuple[str, ...], value: object) -> None:
    def assign(table: Any, key: str) -> None:
        table[key] = list(value) if isinstance(value, tuple) else value

    _edit(config_path(), paths.config_dir(), [(key_path, assign)])


def _edit(path: Path, base: Path, changes: Edits, heading: str = "") -> None:
    try:
        make_private_dir(path.parent)
        make_private_dir(paths.state_dir())
        with locked(paths.state_dir() / "config.lock"):
            original = read_bytes(path) or b""
            before = after = decode(path, original) or heading
            checked_table(TomlFile(path, before), base)
            for key_path, change in changes:
                after = _edited(path, after, key_path, change)
            if after != before:
                content = encode_like(original, after)
                checked_table(TomlFile(path, after), base)
                _replace(path.resolve(), content)  # the link's target: dotfiles are often links
    except UnicodeEncodeError:
        raise file_error(path, None, "TOML cannot hold a name that is not UTF-8.") from None
    except OSError as error:
        raise file_error(path, None, f"cannot change it: {error.strerror}.") from None


def _edited(path: Path, text: str, key_path: tuple[str, ...], change: Change) -> str:
    """tomlkit keeps the comments. Its result counts only if tomllib finds nothing else changed."""
    import tomlkit  # slow to import
    from tomlkit.exceptions import TOMLKitError

    expected = tomllib.loads(text)
    table = expected
    for name in key_path[:-1]:
        table = table.setdefault(name, {})
    before = deepcopy(table)
    change(table, key_path[-1])
    if table == before:
        return text
    # A new table gets a header, except among dotted keys, where a header would take in the lines below.
    for dotted in (False, True):
        with suppress(TOMLKitError, ValueError):
            document = tomlkit.parse(text)
            parent, missing = _deepest_table(document, key_path)
            if len(missing) == 1:
                change(parent, missing[0])
            elif dotted:
                parent[tomlkit.key(missing)] = table[key_path[-1]]
            else:
                parent[missing[0]] = _nested(missing[1:], table[key_path[-1]])
            if tomllib.loads(document.as_string()) == expected:
                return document.as_string()
    raise file_error(
        path, None, f"cannot set {'.'.join(key_path)} in a file laid out like this. Set it yourself."
    )


def _deepest_table(table: Any, key_path: tuple[str, ...]) -> tuple[Any, tuple[str, ...]]:
    """The last table that exists on the way to the key, and the rest of the way."""
    while len(key_path) > 1 and key_path[0] in table:
        table, key_path = table[key_path[0]], key_path[1:]
    return table, key_path


def _nested(key_path: tuple[str, ...], value: object) -> object:
    return {key_path[0]: _nested(key_path[1:], value)} if key_path else value


def _replace(path: Path, content: bytes) -> None:
    mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else 0o600
    if not mode & stat.S_IWUSR:
        raise file_error(path, None, "it is read-only. Make it writable, or change it yourself.")
    write_atomically(path, content, mode=mode)
    os.chmod(path, mode)  # the umask narrowed it

"""Keeps the settings for an agent that came with a repository from another machine.

They are joined with this machine's own, which win, in a directory that `host_path` then looks in first.
"""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePath

from msgspec import Struct
from msgspec.structs import asdict, replace

from agentdeck.api.carrying import AgentSettings
from agentdeck.api.errors import UserError
from agentdeck.config.load import merge_tables
from agentdeck.config.profile import Profile
from agentdeck.profiles.settings_files import CarriedProfile, dump, own_path, parse
from agentdeck.system import paths
from agentdeck.system.documents import read_cache, write_document
from agentdeck.system.files import make_private_dir, write_atomically
from agentdeck.system.nofollow import replace_file

_FORMAT = 1


class _Index(Struct):
    entries: tuple[str, ...] = ()
    project_files: tuple[str, ...] = ()
    variables: dict[str, str] = {}


def _place(repo: Path, name: str) -> Path:
    return paths.carried_dir() / paths.repo_key(repo) / paths.repo_key(Path(name))


def _index(repo: Path, name: str) -> _Index:
    return read_cache(_place(repo, name) / "index.json", _Index, version=_FORMAT)


def with_carried(profile: Profile, name: str, repo: Path | None) -> Profile:
    if not repo or not (entries := _index(repo, name).entries):
        return profile
    profile = replace(profile, copy=tuple(dict.fromkeys((*profile.copy, *entries))))
    return CarriedProfile(**asdict(profile), carried=_place(repo, name) / "home", entries=frozenset(entries))


def carried_variables(repo: Path, name: str | None) -> dict[str, str]:
    return _index(repo, name).variables if name else {}


def keep_settings(repo: Path, profile: Profile, settings: AgentSettings) -> None:
    """Files that have not changed stay as they are, since running agents see them."""
    if any(
        PurePath(name).is_absolute() or ".." in PurePath(name).parts
        for name in (*settings.files, *settings.project_files)
    ):
        raise UserError("A file among the settings lies outside the home.")
    place = _place(repo, settings.profile)
    home, kept = place / "home", set[Path]()
    make_private_dir(home)
    moved = {settings.repo: str(repo), settings.home: str(paths.home())}
    old_paths = re.compile(b"(?:%s)(?![\\w.-])" % b"|".join(re.escape(os.fsencode(each)) for each in moved))

    def with_paths_here(content: bytes) -> bytes:
        return old_paths.sub(lambda found: os.fsencode(moved[os.fsdecode(found[0])]), content)

    for name in set(_index(repo, settings.profile).project_files).difference(settings.project_files):
        (repo / name).unlink(missing_ok=True)
    for name, file in settings.project_files.items():
        replace_file(repo / name, with_paths_here(file.content), 0o700 if file.is_program else 0o600)
    for name, file in settings.files.items():
        content = _joined(name, with_paths_here(file.content), own_path(profile, name))
        kept.add(target := home / name)
        with suppress(OSError):
            if target.read_bytes() == content and os.access(target, os.X_OK) == file.is_program:
                continue
        target.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(target, content, mode=0o700 if file.is_program else 0o600, durable=False)
    for entry in settings.entries:
        top = own_path(profile, entry)
        for source in _files_below(top):
            if (target := home / entry / source.relative_to(top)) not in kept:
                kept.add(target)
                _copy_own(source, target)
    for path in set(_files_below(home)) - kept:
        path.unlink()
    index = _Index(settings.entries, tuple(settings.project_files), settings.variables)
    write_document(place / "index.json", index, version=_FORMAT)


def _joined(name: str, sent: bytes, own: Path) -> bytes:
    try:
        content = own.read_bytes()
    except OSError:
        return sent
    below, above = (parse(name, each) for each in (sent, content))
    return (
        dump(name, merge_tables(below, above))
        if isinstance(below, dict) and isinstance(above, dict)
        else content
    )


def _files_below(top: Path) -> Iterator[Path]:
    for folder, folders, files in os.walk(top):
        links = [name for name in folders if os.path.islink(os.path.join(folder, name))]
        yield from (Path(folder, name) for name in (*files, *links))


def _copy_own(source: Path, target: Path) -> None:
    with suppress(OSError):
        if not source.is_symlink() and target.stat().st_mtime_ns == source.stat().st_mtime_ns:
            return
    with suppress(OSError):  # one that cannot be read is of no use to the agent either
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        if source.is_symlink():
            target.symlink_to(source.resolve())
        elif source.is_file():
            shutil.copy2(source, target)

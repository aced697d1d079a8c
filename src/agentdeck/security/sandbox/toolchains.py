"""Finds what has to be readable for the programs on the user's PATH, and the agent's own, to run."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from agentdeck.security.policy.boundaries import within_any
from agentdeck.security.sandbox.scanning import entries_of
from agentdeck.system.paths import normalised
from agentdeck.system.wsl import find_windows

_BESIDE_BIN = ("lib", "lib64", "libexec", "share", "include", "pkg", "pyvenv.cfg", "conda-meta", "ssl")
_WINDOWS_DRIVE = re.compile(r"/mnt/[a-z](/|$)")
_MAX_LINKS = 16


def usable_path(search_path: str) -> list[str]:
    """PATH without its relative entries, and without Windows' directories under WSL."""
    entries = (normalised(entry) for entry in search_path.split(":") if os.path.isabs(entry))
    drives = windows.drives if (windows := find_windows()) else ()
    return list(
        dict.fromkeys(
            entry for entry in entries if not _WINDOWS_DRIVE.match(entry) and not within_any(entry, drives)
        )
    )


def needed_by_directory(directory: Path, home: Path) -> Iterator[Path]:
    """For one entry of PATH."""
    if modules := _outermost_node_modules(directory):
        yield modules
        return
    yield directory
    prefix = directory.parent
    # The `bin` of a home or of a checkout has the user's own files beside it.
    if (
        directory.name in ("bin", "sbin")
        and prefix not in (home, home / ".local")
        and not _has(prefix, ".git")
    ):
        if _has(prefix, "VERSION") and _has(prefix, "pkg/tool"):  # Go compiles its library from source
            yield prefix
        if _has(prefix, "lib/jvm.cfg"):  # Java reads its security settings there
            yield prefix / "conf"
        yield from (prefix / name for name in _BESIDE_BIN if _has(prefix, name))
        if _has(prefix, "pyvenv.cfg"):
            yield from _needed_by_file(directory / "python", home, "", set())


def linked_programs(directory: Path) -> Iterator[Path]:
    """The executable files that a directory's symlinks lead to, as installers leave in ~/.local/bin."""
    for entry in entries_of(str(directory)):
        with suppress(OSError):
            if (
                entry.is_symlink()
                and "/" in os.readlink(entry)
                and entry.is_file()
                and os.access(entry, os.X_OK)
            ):
                yield Path(entry).resolve()


def needed_by_command(program: str, search_path: str, home: Path) -> list[Path]:
    """Follows the program through its symlinks and interpreters."""
    found = shutil.which(program, path=search_path) if "/" not in program or os.path.isabs(program) else None
    return list(_needed_by_file(Path(found), home, search_path, set())) if found else []


def _needed_by_file(file: Path, home: Path, search_path: str, seen: set[Path]) -> Iterator[Path]:
    while file not in seen and len(seen) < _MAX_LINKS:
        seen.add(file)
        yield _outermost_node_modules(file) or file
        if not file.is_symlink():
            break
        file = Path(normalised(file.parent.resolve() / os.readlink(file)))
    else:
        return
    if file.parent.name == "bin" and not (
        file.name.startswith("python") and _has(file.parents[1], "pyvenv.cfg")
    ):
        yield from needed_by_directory(file.parent, home)
    if interpreter := _interpreter(file, search_path):
        yield from _needed_by_file(interpreter, home, search_path, seen)
    for link in seen.copy():
        if link.is_symlink() and _has(link.parents[min(1, len(link.parents) - 1)], "pyvenv.cfg"):
            yield link.parents[1]


def _interpreter(script: Path, search_path: str) -> Path | None:
    with suppress(OSError), script.open("rb") as file:
        line = file.readline(256)
        words = os.fsdecode(line[2:]).split() if line.startswith(b"#!") else []
        if words and os.path.basename(words[0]) == "env":
            words = [word for word in words[1:] if not word.startswith("-") and "=" not in word]
        if words and (found := shutil.which(words[0], path=search_path)) and os.path.isabs(found):
            return Path(found)
    return None


def _outermost_node_modules(path: Path) -> Path | None:
    """A package finds its dependencies anywhere below that one."""
    parts = path.parts
    return Path(*parts[: parts.index("node_modules") + 1]) if "node_modules" in parts else None


def _has(directory: Path, name: str) -> bool:
    return os.path.exists(directory / name)

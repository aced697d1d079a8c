"""Gives a new worktree its own copy of what is installed in the user's checkout, such as `node_modules`.

They are real copies, or reflinks where the file system has them. Hard links would let a write reach the
user's files. An overlay would refuse to rename a package, or to remove the directory itself.

Git ignores every copy, so reviews and snapshots never see one. The trash learns of them from `Copied`.
"""

import fcntl
import os
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePath
from typing import NamedTuple

from msgspec import Struct

from agentdeck.api.text import format_size, printable
from agentdeck.api.work import name_list, storable
from agentdeck.git.command import LONG_TIMEOUT, Git, fields, lines
from agentdeck.git.layout import Checkout
from agentdeck.git.worktree.ignored_files import UsersCheckout, matches
from agentdeck.git.worktree.relocation import relocate
from agentdeck.security.credentials.scrubbing import scrub
from agentdeck.security.policy.boundaries import within, within_any
from agentdeck.system import paths
from agentdeck.system.documents import read_cache, write_cache
from agentdeck.system.nofollow import make_dirs, read_regular, replace_file
from agentdeck.system.programs import find_program, is_environment
from agentdeck.system.trees import remove_tree

UNASKED_BYTES = 2 << 30  # for all of one repository's, where copying takes up room

_NAMES = frozenset(
    (
        *("node_modules", "bower_components", ".yarn", ".pnp.cjs", ".pnp.loader.mjs", ".pnp.data.json"),
        *(".venv", ".tox", ".nox", ".pixi", "__pypackages__"),
        *("target", "vendor", "Pods", ".dart_tool", "elm-stuff", ".stack-work", "dist-newstyle"),
    )
)
# Anyone may use these names. They are a tool's only beside its own file.
_BESIDE = {"deps": ("mix.exs",), "_build": ("mix.exs", "dune-project"), ".build": ("Package.swift",)}
_PARTLY_TRACKED = ("node_modules", ".yarn", "vendor")
# These record their own path and the project's, and their interpreter's.
_ENVIRONMENTS = (".venv", ".tox", ".nox", ".pixi")
_ENVIRONMENT_SETTINGS = ("pip.conf", "bin/activate", "bin/activate.fish", "bin/postactivate")
_MAX_SETTINGS_BYTES = 1 << 20
_FICLONE = 0x40049409
_FORMAT = 1


class Copied(Struct):
    names: list[str] = []  # relative to the worktree
    time: float = 0  # a file in them that is no newer is not the agent's


class Selection(NamedTuple):
    """Paths are relative to the user's checkout."""

    taken: list[str]
    too_large: list[str]
    environments: list[str]  # left behind, since they would run the user's code at any other path


def is_dependency(path: Path) -> bool:
    beside = any(os.path.exists(path.parent / name) for name in _BESIDE.get(path.name, ()))
    return path.name in _NAMES or path.suffix == ".egg-info" or beside or is_environment(path)


def select(
    users: UsersCheckout, reuse: Sequence[str], withheld: Sequence[str], *, same_path: bool
) -> Selection:
    """`same_path` says that the agent sees its worktree at the path of the user's checkout."""
    source = users.files
    named = [name for pattern in reuse for name in matches(source, pattern)]
    asked = _ignored(users.git, named)
    found = [
        name
        for name in _outermost([*asked, *_installed(users.git, source)])
        if not within_any(str(source / name), withheld)
    ]
    environments = []
    if not same_path:  # a link would lead to the user's own
        environments = [name for name in found if _is_bound_to_its_path(source / name)]
        found = [name for name in found if name not in environments and not (source / name).is_symlink()]
    sizes = {name: _size(source / name) for name in found if name not in asked}
    room, too_large = UNASKED_BYTES, []
    for name in sorted(sizes, key=sizes.__getitem__):
        if sizes[name] <= room:
            room -= sizes[name]
        elif not _can_reflink(source / name):
            too_large.append(name)
    return Selection([name for name in found if name not in too_large], too_large, environments)


def copy_dependencies(
    checkouts: Sequence[Checkout],
    top: UsersCheckout,
    reuse: Sequence[str],
    *,
    withheld: Sequence[str],
    same_path: bool,
) -> Iterator[str]:
    """No agent has been in the worktree yet. Yields a sentence on each thing that it is not given."""
    copied = []
    for checkout in checkouts:
        files, prefix = top.files / checkout.record.path, checkout.prefix
        users = UsersCheckout(files, checkout.common_dir) if checkout.number else top
        if not files.is_dir():
            continue
        own = [pattern.removeprefix(prefix) for pattern in reuse if pattern.startswith(prefix)]
        chosen = select(users, own, withheld, same_path=same_path)
        names = [name for name in chosen.taken if not os.path.lexists(checkout.files / name)]
        failures = _copy_all(files, checkout.files, names)
        for name, failure in zip(names, failures, strict=True):
            if failure:
                yield f"Could not copy {printable(prefix + name)}: {printable(failure)}."
        names = [name for name, failure in zip(names, failures, strict=True) if not failure]
        for name in names:
            _take_out(files / name, checkout.files / name, withheld)
            if checkout.guarded and is_environment(checkout.files / name):
                yield from _scrub_settings(checkout.files / name, prefix + name)
            if _is_bound_to_its_path(checkout.files / name):
                relocate(files / name, checkout.files / name)
        yield from _keep_ignored(checkout, names)
        copied += [prefix + name for name in names]
        if left := [prefix + name for name in chosen.too_large]:
            yield (
                f"Not copied, as that would take over {format_size(UNASKED_BYTES)}: {name_list(left)}."
                " To copy it anyway, list it in `reuse` under [worktree]."
            )
        if left := [prefix + name for name in chosen.environments]:
            yield (
                f"Not copied, as it would run your checkout's code and not the agent's: {name_list(left)}."
                " Install with `setup` under [worktree]."
            )
    if copied:
        record = Copied(list(map(storable, copied)), time.time())
        write_cache(checkouts[0].state / "copied.json", record, version=_FORMAT)


def read_copied(top: Checkout) -> Copied:
    return read_cache(top.state / "copied.json", Copied, version=_FORMAT)


def _installed(users: Git, source: Path) -> Iterator[str]:
    """Git enters no directory that it lists here, and no nested repository."""

    def listed(*options: str) -> list[PurePath]:
        listing = users("ls-files", "-z", "--others", "--directory", *options, timeout=LONG_TIMEOUT)
        return list(map(PurePath, fields(listing)))

    for name in listed("--ignored", "--exclude-standard"):
        is_part = name.parent.name in _PARTLY_TRACKED and not name.name.startswith(".env")
        if is_part or is_dependency(source / name):
            yield str(name)
        elif name.name == ".direnv":  # the rest of it may hold the values of variables
            yield from (str(name / each.name) for each in (source / name).glob("*") if is_environment(each))
    for name in listed("--exclude-standard"):  # these two are nobody's work, even if git would add them
        if name.name == "node_modules" or os.path.isfile(source / name / "pyvenv.cfg"):
            yield str(name)


def _outermost(names: Iterable[str]) -> list[str]:
    found = set(names)
    return sorted(name for name in found if found.isdisjoint(map(str, PurePath(name).parents)))


def _ignored(git: Git, names: Sequence[str]) -> list[str]:
    """A directory also counts if it ignores its own content, as a virtualenv does."""
    if not names:
        return []
    assert git.work_tree
    top = git.work_tree.resolve()
    # Git refuses a path that leads through a link.
    plain = [name for name in names if (top / name).parent.resolve() == (top / name).parent]
    asked = {f"./{name}/-" if _is_directory(top / name) else f"./{name}": name for name in plain}
    listing = git("check-ignore", "--no-index", "-z", "--stdin", input=lines(asked, "\0"), ok=(0, 1))
    return [asked[path] for path in fields(listing)]


def _is_directory(path: Path) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _is_bound_to_its_path(path: Path) -> bool:
    return path.name in _ENVIRONMENTS or is_environment(path)


def _files_in(directory: Path) -> Iterator[os.DirEntry[str]]:
    pending = [str(directory)] if _is_directory(directory) else []
    while pending:
        with suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
                elif entry.is_file(follow_symlinks=False):
                    yield entry


def _size(directory: Path) -> int:
    """It stops counting once that is too much."""
    total = 0
    for entry in _files_in(directory):
        with suppress(OSError):
            total += entry.stat().st_size
        if total > UNASKED_BYTES:
            break
    return total


def _can_reflink(directory: Path) -> bool:
    """From there to where worktrees are kept."""
    place = next(each for each in (paths.data_dir(), *paths.data_dir().parents) if each.is_dir())
    with suppress(OSError, StopIteration):
        sample = next(entry for entry in _files_in(directory) if entry.stat().st_size)
        with open(sample, "rb") as original, tempfile.TemporaryFile(dir=place) as clone:
            fcntl.ioctl(clone, _FICLONE, original.fileno())
            return True
    return False


def _copy_all(source: Path, target: Path, names: Sequence[str]) -> list[str | None]:
    if len(names) < 2:
        return [_copy(source / name, target / name) for name in names]
    from concurrent.futures import ThreadPoolExecutor  # slow to import

    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda name: _copy(source / name, target / name), names))


def _copy(origin: Path, target: Path) -> str | None:
    """All or nothing, since half of an installation would pass for a whole one. Returns why it failed."""
    try:
        os.close(make_dirs(target.parent))  # fails if the commit has a link on the way
    except OSError as error:
        return error.strerror
    # Times are kept, so that a build takes the checked-out sources for newer than its own output.
    options = (
        "--archive",
        "--no-preserve=ownership,xattr,context",
        "--reflink=auto",
        "--no-target-directory",
    )
    done = subprocess.run([find_program("cp"), *options, "--", origin, target], capture_output=True, cwd="/")
    if not done.returncode:
        return None
    _remove(target)
    return (
        os.fsdecode(done.stderr).partition("\n")[0].removeprefix(f"{find_program('cp')}: ") or "cp was ended"
    )


def _remove(path: Path) -> None:
    if _is_directory(path):
        remove_tree(path)
    else:
        path.unlink(missing_ok=True)


def _take_out(origin: Path, copy: Path, withheld: Sequence[str]) -> None:
    for path in withheld:
        if within(path, str(origin)):
            inner = copy / os.path.relpath(path, origin)
            if inner.parent.resolve() == inner.parent:
                _remove(inner)


def _scrub_settings(environment: Path, shown_as: str) -> Iterator[str]:
    for name in _ENVIRONMENT_SETTINGS:
        path = environment / name
        with suppress(OSError):
            clean = scrub(
                f"{path}.sh" if name.endswith("activate") else str(path),
                read_regular(path, _MAX_SETTINGS_BYTES),
            )
            if clean.withheld:
                replace_file(path, clean.data, 0o644)
                secrets = name_list([each.name for each in clean.withheld])
                yield f"The copy of {printable(shown_as)}/{name} lacks its secrets: {secrets}."


def _keep_ignored(checkout: Checkout, names: list[str]) -> Iterator[str]:
    """The commit may lack the rule that ignores one. If no rule can be added, the copy goes again."""
    for name in sorted(set(names).difference(_ignored(Git(checkout.admin, checkout.files), names))):
        path = checkout.files / name
        if _is_directory(path):
            with suppress(PermissionError):
                replace_file(path / ".gitignore", b"*\n", 0o644)
                continue
        _remove(path)
        names.remove(name)
        yield f"Not copied, as git would not ignore it on this branch: {printable(checkout.prefix + name)}."

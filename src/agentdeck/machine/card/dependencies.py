"""Offers to install a project's dependencies, where a copy of the checkout's would not do."""

import os
import shlex
from collections.abc import Collection, Iterator
from pathlib import Path, PurePath
from typing import NamedTuple

from agentdeck.api.card import Change, Effect, Entry, EntryKind
from agentdeck.api.text import format_size
from agentdeck.api.work import name_list, storable
from agentdeck.git.command import Git, fields
from agentdeck.git.repository import resolve_base
from agentdeck.git.worktree.dependencies import UNASKED_BYTES, select
from agentdeck.git.worktree.ignored_files import UsersCheckout, users_checkout
from agentdeck.machine.card.project import Project
from agentdeck.security.policy.boundaries import within_any
from agentdeck.system.programs import is_environment


class _Installer(NamedTuple):
    lockfile: str
    command: str
    makes: tuple[str, ...] = ()  # any of these; none for a tool that may install outside the project


_PYTHON = (".venv",)
# One group for each language. Its first entry whose lockfile exists counts. Cargo and Go fetch as they build.
_INSTALLERS = (
    (
        _Installer("pnpm-lock.yaml", "pnpm install --frozen-lockfile", ("node_modules",)),
        _Installer("yarn.lock", "yarn install --frozen-lockfile", ("node_modules", ".pnp.cjs")),
        _Installer("bun.lock", "bun install --frozen-lockfile", ("node_modules",)),
        _Installer("bun.lockb", "bun install --frozen-lockfile", ("node_modules",)),
        _Installer("package-lock.json", "npm ci", ("node_modules",)),
        _Installer("npm-shrinkwrap.json", "npm ci", ("node_modules",)),
    ),
    (
        _Installer("uv.lock", "uv sync --frozen", _PYTHON),
        _Installer("pdm.lock", "pdm sync", _PYTHON),
        _Installer("poetry.lock", "poetry install"),
        _Installer("Pipfile.lock", "pipenv sync --dev"),
        _Installer(
            "requirements.txt", "python3 -m venv .venv && .venv/bin/pip install -r requirements.txt", _PYTHON
        ),
    ),
    (_Installer("composer.lock", "composer install", ("vendor",)),),
    (_Installer("Gemfile.lock", "bundle install"),),
    (_Installer("mix.lock", "mix deps.get", ("deps",)),),
)


def find_dependencies(project: Project) -> Iterator[Entry]:
    settings, files = project.config.worktree, project.config.sandbox.files
    taken: list[str] = []
    if users := users_checkout(project.repository):
        chosen = select(
            users, settings.reuse, (*files.hide, *files.deny), same_path=project.record.at_checkout
        )
        taken = chosen.taken
        for name in map(storable, chosen.too_large):
            yield Entry(
                kind=EntryKind.COPY,
                target=name,
                reason=f"not copied, as that would take over {format_size(UNASKED_BYTES)} for each agent",
                changes=(Change(("worktree", "reuse"), (name,)),),
                effect=Effect.NEXT_TASK,
                suggested=False,
                needed=False,
            )
    if settings.setup is None and (needs := list(_needs(project, users, taken))):
        command = " && ".join(command for command, _ in needs)
        yield Entry(
            kind=EntryKind.RUN,
            target=command,
            reason=f"before each agent starts, since {name_list([reason for _, reason in needs])}",
            changes=(Change(("worktree", "setup"), command),),
            effect=Effect.NEXT_TASK,
            needed=False,
        )


def _needs(
    project: Project, users: UsersCheckout | None, taken: Collection[str]
) -> Iterator[tuple[str, str]]:
    """Each install command, and why it is needed."""
    git, (commit, _) = Git(project.repository.git_dir), resolve_base(project.repository, project.base)
    start = PurePath(project.record.subdirectory)
    on_the_way = [*reversed(start.parents), start]
    blobs = _blobs(git, commit, on_the_way)
    children = [PurePath(name) for name, (kind, _) in blobs.items() if kind == "tree" and "/" not in name]
    blobs |= _blobs(git, commit, children)
    for group in _INSTALLERS:
        is_covered = False  # by a lockfile on the way. Others are then mostly examples and fixtures.
        for directory in dict.fromkeys((*on_the_way, *children)):
            installer = next((each for each in group if str(directory / each.lockfile) in blobs), None)
            if not installer or storable(str(directory)) != str(directory):
                continue
            lockfile = str(directory / installer.lockfile)
            is_there = bool(users and _is_installed(installer, users.files, directory, taken))
            if not is_there and installer.makes and not (is_covered and directory not in on_the_way):
                yield (
                    _in(directory, installer.command),
                    f"the agent would lack {directory / installer.makes[0]}",
                )
            elif (is_there or not installer.makes) and _differs(users, lockfile, blobs[lockfile][1]):
                yield _in(directory, installer.command), f"{lockfile} differs from your checkout's"
            is_covered |= directory in on_the_way


def _blobs(git: Git, commit: str, directories: Collection[PurePath]) -> dict[str, tuple[str, str]]:
    """The type and the id of each entry of these directories, by its path."""
    if not directories:
        return {}
    listing = git(
        "--literal-pathspecs",
        "ls-tree",
        "--full-tree",
        "-z",
        commit,
        "--",
        *(f"{each}/" for each in directories),
    )
    entries = (entry.partition("\t") for entry in fields(listing))
    return {path: (about.split()[1], about.split()[2]) for about, _, path in entries}


def _is_installed(installer: _Installer, source: Path, directory: PurePath, taken: Collection[str]) -> bool:
    """A virtualenv may have any name, and an active one may lie anywhere."""
    if installer.makes is _PYTHON:
        active = os.environ.get("VIRTUAL_ENV", "")
        if installer.lockfile == "requirements.txt" and active and not within_any(active, [str(source)]):
            return True
        if any(PurePath(name).parent == directory and is_environment(source / name) for name in taken):
            return True
    return any(within_any(f"/{name}", [f"/{directory / made}"]) for name in taken for made in installer.makes)


def _differs(users: UsersCheckout | None, lockfile: str, blob: str) -> bool:
    if not users or not (users.files / lockfile).is_file():
        return True
    return users.git("hash-object", "--", lockfile) != blob


def _in(directory: PurePath, command: str) -> str:
    return f"(cd {shlex.quote(f'./{directory}')} && {command})" if directory.parts else command

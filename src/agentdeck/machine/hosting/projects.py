"""Keeps a copy of another machine's repository, with only the commits that were sent."""

import re
import socket
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from agentdeck.api.carrying import Kit, Place
from agentdeck.api.errors import UserError
from agentdeck.config.load import carried_path
from agentdeck.config.trust import trust
from agentdeck.git.command import LONG_TIMEOUT, Git, explained, lines
from agentdeck.git.locks import exclusive
from agentdeck.git.objects.packs import present
from agentdeck.git.settings import render
from agentdeck.profiles.carried import keep_settings
from agentdeck.profiles.catalog import find_profile
from agentdeck.system import paths
from agentdeck.system.failures import describe_failure
from agentdeck.system.files import make_private_dir, write_atomically

_SETTINGS = "carried.config"


def directory_of(place: Place) -> Path:
    is_plain = re.fullmatch(r"\w+/[^/\0]+", f"{place.project}/{place.repo_name}")
    if not is_plain or place.repo_name in (".", ".."):
        raise UserError("That cannot name a repository.")
    return paths.data_dir() / "projects" / place.project / place.repo_name


def _git_of(place: Place) -> Git:
    top = directory_of(place)
    if not place.submodule:
        return Git(top / ".git", top)
    below = Path(*(f"modules/{name}" for name in place.submodule))
    if ".." in below.parts:
        raise UserError("That cannot name a submodule.")
    return Git(top / ".git" / below, top)


def open_project(place: Place, kit: Kit) -> Path:
    git, top = _git_of(place), directory_of(place)
    with explained("make room for the repository"):
        make_private_dir(top)
        with exclusive(top):
            git.git_dir.mkdir(parents=True, exist_ok=True)
            git("init", "--quiet", "--template=", f"--object-format={kit.object_format}")
            # No ref keeps a commit that was sent for a check, or a base that has been rewritten.
            settings = [("gc.auto", "0"), ("maintenance.auto", "false"), *kit.git_settings]
            (git.git_dir / "info").mkdir(exist_ok=True)
            for name, content in (
                (_SETTINGS, render(settings).encode(errors="surrogateescape")),
                ("info/exclude", kit.excludes),
                ("info/attributes", kit.attributes),
            ):
                write_atomically(git.git_dir / name, content)
            git("config", "--replace-all", "--fixed-value", "include.path", _SETTINGS, _SETTINGS)
            if place.submodule:  # which has no files here, and the project's settings
                git("config", "--unset", "core.worktree", ok=(0, 5))
                return top
            make_private_dir(carried_path(top).parent)
            write_atomically(carried_path(top), kit.settings.encode())
            if kit.agent:
                keep_settings(top, find_profile(kit.agent.profile, top), kit.agent)
    return top


def known_commits(place: Place, commits: Sequence[str]) -> list[str]:
    with explained("read the repository"):
        return sorted(present(_git_of(place), commits))


def open_intake(place: Place, shallow: Sequence[str]) -> socket.socket:
    git = _git_of(place)
    ours, theirs = socket.socketpair()

    def take() -> None:
        with ours, ours.makefile("rb", buffering=0) as pack, suppress(ConnectionError):
            try:
                git("index-pack", "--stdin", input=pack, timeout=LONG_TIMEOUT)  # type: ignore[arg-type]
                if shallow:
                    _cut_off(git, shallow)
            except (UserError, OSError) as error:
                ours.sendall(describe_failure(error).encode(errors="replace"))
            else:
                ours.sendall(b"\0")

    threading.Thread(target=take, daemon=False).start()
    return theirs


def _cut_off(git: Git, commits: Sequence[str]) -> None:
    path = git.git_dir / "shallow"
    with exclusive(git.git_dir):
        earlier = path.read_text().split() if path.exists() else []
        write_atomically(path, lines(sorted({*earlier, *commits})).encode())


def set_ref(place: Place, ref: str, commit: str) -> None:
    """A branch that an agent works on here stays the agent's."""
    git = _git_of(place)
    with explained("move the base"), exclusive(git.git_dir):
        if not any(f"branch {ref}" in facts for facts in git.worktrees()[1:]):
            git.update_refs([f"update {ref} {commit}"], "agentdeck: sent")


def check_out(place: Place, commit: str, trusted: str | None) -> None:
    """The set-up card looks at these files, and agents see their worktrees at this path."""
    git, top = _git_of(place), directory_of(place)
    with explained("check out the repository"), exclusive(top), git.claiming("index.lock"):
        git("read-tree", "--reset", "-u", "--no-recurse-submodules", commit, timeout=LONG_TIMEOUT)
        git.update_refs([f"update HEAD {commit}"], "agentdeck: sent")
    if trusted:
        with suppress(UserError):  # this commit has another version, which the card asks about
            trust(top, trusted)

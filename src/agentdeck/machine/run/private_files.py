"""Takes what a command wrote to its private home and /tmp out of its sandbox, caches aside."""

import os
import re
import stat
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

from agentdeck.api.errors import UserError
from agentdeck.security.sandbox.known_paths import home_rules
from agentdeck.security.sandbox.layout import PLACEHOLDER_MODE, overlay_dir
from agentdeck.security.sandbox.private_home import Manifest, read_manifest
from agentdeck.security.workdir.search import entries_in, open_up
from agentdeck.system import paths
from agentdeck.system.nofollow import closing_fd

# An agent's installs can be made again. Whoever runs an install has to hear that it did not last.
_INSTALLS = (
    *(".local/lib/python*/site-packages", ".local/share/uv/tools", ".local/share/pipx", ".local/pipx"),
    *(".pyenv", ".nvm"),
)
_NAMED_DEPTH = 3  # deeper files are named by their directory


def collect(sandbox: Path, destination: Path) -> list[str]:
    """Returns their names. Call it once nothing runs in the sandbox any more."""
    names: dict[str, None] = {}
    try:
        for source, place in _left_in(sandbox):
            kept = destination / re.sub("^~", "home", place).lstrip("/")
            kept.parent.mkdir(parents=True, exist_ok=True)
            with closing_fd(os.open(os.path.dirname(source), os.O_PATH)) as parent:
                open_up(parent)
            os.rename(source, kept)
            names["/".join(place.split("/")[: _NAMED_DEPTH + 1])] = None
    except (OSError, RecursionError, UserError):  # keeping too much is better than losing a file
        destination.mkdir(exist_ok=True)
        sandbox.rename(destination / "sandbox")
        names["its private home and /tmp"] = None
    return sorted(names)


def _left_in(sandbox: Path) -> Iterator[tuple[str, str]]:
    """Where each file is, and where the command saw it."""
    manifest = read_manifest(sandbox) or Manifest(str(paths.home()))

    def is_ours(place: str, status: os.stat_result) -> bool:
        path = manifest.home + place.removeprefix("~")
        is_our_link = stat.S_ISLNK(status.st_mode) and path in manifest.links
        return is_our_link or manifest.seeded.get(path) == status.st_mtime_ns

    tops = {sandbox / "home": "~", sandbox / "tmp": "/tmp", sandbox / "var-tmp": "/var/tmp"}
    for target in manifest.overlays:
        tops[overlay_dir(sandbox, target) / "upper"] = "~" + target.removeprefix(manifest.home)
    for top, place in tops.items():
        if top.is_dir():
            yield from _files(str(top), place, is_ours)


def _files(
    top: str, shown_at: str, is_ours: Callable[[str, os.stat_result], bool]
) -> Iterator[tuple[str, str]]:
    pending = [top]
    while pending:
        for entry in entries_in(pending.pop(), reopen=True):
            place, status = shown_at + entry.path.removeprefix(top), entry.stat(follow_symlinks=False)
            is_mount_point = status.st_mode == stat.S_IFREG | PLACEHOLDER_MODE and not status.st_size
            if stat.S_ISDIR(status.st_mode):
                pending.append(entry.path)
                continue
            is_file = (stat.S_ISREG(status.st_mode) or entry.is_symlink()) and not is_mount_point
            if is_file and not (is_ours(place, status) or place.endswith(".pyc") or _caches().match(place)):
                yield entry.path, place


@cache
def _caches() -> re.Pattern[str]:
    from agentdeck.machine.trash.regenerable import IN_HOME, IN_TMP, any_of

    in_home = {*IN_HOME, *home_rules().caches, ".pyenv/shims"}.difference(_INSTALLS)
    in_tmp = [f"{top}/{name}" for top in ("/tmp", "/var/tmp") for name in IN_TMP]
    return any_of([*(f"~/{name}" for name in in_home), *in_tmp])

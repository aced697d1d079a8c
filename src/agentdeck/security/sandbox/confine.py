"""A throwaway sandbox for agentdeck's own commands, where they read what an agent wrote."""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path

from agentdeck.api.mounts import Bind
from agentdeck.system.pod import shares_proc
from agentdeck.system.programs import SYSTEM_PATH, find_program

_SYSTEM = ("/usr", "/bin", "/lib", "/lib64", "/etc/ld.so.cache", "/nix/store", "/gnu/store")
_HOMEBREW = "/home/linuxbrew/.linuxbrew"  # its programs load libraries from other packages' prefixes
_ISOLATION = (
    *("--unshare-all", "--unshare-user", "--cap-drop", "ALL"),
    *("--die-with-parent", "--new-session", "--clearenv"),
)
_SCRATCH = ("--dev", "/dev", "--tmpfs", "/tmp")
# Without /proc, a relocatable program (conda's git, say) cannot find its libraries.
_OWN_PROC = ("--proc", "/proc", "--disable-userns")
_PODS_PROC = ("--ro-bind", "/proc", "/proc")  # neither of those can be had there


def confined(command: Sequence[str], binds: Iterable[Bind], environment: Mapping[str, str]) -> list[str]:
    """The command line that runs `command` in an empty /tmp, with system directories, `binds` and no network.

    `command[0]` is an absolute path. No bind may land below a writable one: before 0.12, bubblewrap
    follows the symlinks that it finds there.
    """
    program = os.path.realpath(command[0])
    return [*_sandbox_for(program, binds, environment), program, *command[1:]]


def confined_shell(program: str, binds: Iterable[Bind]) -> list[str]:
    """A shell in the sandbox that `confined` would give that program."""
    return [*_sandbox_for(os.path.realpath(program), binds, {}), "/bin/sh"]


def _sandbox_for(program: str, binds: Iterable[Bind], environment: Mapping[str, str]) -> list[str]:
    proc = _PODS_PROC if shares_proc() else _OWN_PROC
    line = [find_program("bwrap"), *_ISOLATION, *_SCRATCH, *proc, *_system_mounts(program)]
    writable: list[Path] = []
    for bind in binds:
        if any(bind.target.is_relative_to(parent) for parent in writable):
            raise ValueError(f"{bind.target} is inside a writable mount")
        if bind.writable:
            writable.append(bind.target)
        line += ["--bind" if bind.writable else "--ro-bind", str(bind.source), str(bind.target)]
    for name, value in {"PATH": SYSTEM_PATH, "HOME": "/tmp", **environment}.items():
        line += ["--setenv", name, value]
    return [*line, "--chdir", "/tmp", "--"]


@cache
def _system_mounts(program: str) -> tuple[str, ...]:
    paths = list(_SYSTEM)
    if Path(program).is_relative_to(_HOMEBREW):
        paths.append(_HOMEBREW)
    elif not any(Path(program).is_relative_to(path) for path in paths):
        # Not the whole prefix, which may be the home directory.
        paths += [program, *(str(Path(program).parent.parent / part) for part in ("lib", "libexec"))]
    mounts: list[str] = []
    for path in paths:
        if path in _SYSTEM and os.path.islink(path) and os.path.isdir(path):
            mounts += ["--symlink", os.readlink(path), path]
        elif os.path.exists(path):
            mounts += ["--ro-bind", path, path]
    return tuple(mounts)

"""A cgroup (version 2) for one agent, in a systemd user scope or in a delegated tree."""

import os
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from agentdeck.api.errors import UserError
from agentdeck.system.programs import find_program

CONTROLLERS = frozenset(("memory", "pids"))
_PREFIX = "agentdeck-"
_SCOPE_SECONDS = 3


class Cgroup:
    """Holds the agent's programs but not its runner, which has to outlive them to say what happened."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def limit(self, *, memory: int, tasks: int) -> None:
        (self.path / "memory.max").write_text(str(memory or "max"))
        (self.path / "pids.max").write_text(str(tasks or "max"))
        with suppress(OSError):  # absent where swap is not accounted
            (self.path / "memory.swap.max").write_text("0" if memory else "max")

    def ran_out_of_memory(self) -> bool:
        return self._happened("memory.events", "oom")

    def ran_out_of_tasks(self) -> bool:
        return self._happened("pids.events", "max")

    def remove(self) -> None:
        with suppress(OSError):
            self.path.rmdir()

    def _happened(self, file: str, event: str) -> bool:
        counts = _words(self.path / file)
        return dict(zip(counts[::2], counts[1::2], strict=False)).get(event, "0") != "0"


def own_cgroup(root: Path, process: int | str = "self") -> Path | None:
    """None with version 1 or a mix of both, where controllers cannot be delegated."""
    tree = root / "sys/fs/cgroup"
    if (tree / "cgroup.controllers").exists():
        with suppress(OSError):
            for line in (root / f"proc/{process}/cgroup").read_text().splitlines():
                if line.startswith("0::/"):
                    return tree / line.removeprefix("0::/")
    return None


def runs_systemd(root: Path) -> bool:
    return (root / "run/systemd/system").is_dir()


def has_user_manager(root: Path, uid: int) -> bool:
    return runs_systemd(root) and (root / f"run/user/{uid}/bus").exists()


def scope_controllers(root: Path, uid: int) -> set[str]:
    """What systemd delegates to this user."""
    return set(
        _words(root / f"sys/fs/cgroup/user.slice/user-{uid}.slice/user@{uid}.service/cgroup.controllers")
    )


def delegated_parent(root: Path) -> Path | None:
    """Where a cgroup with limits can be made as things are. Under systemd the tree is not ours to change."""
    own = None if runs_systemd(root) else own_cgroup(root)
    for parent in (own, own.parent) if own else ():
        ready = CONTROLLERS.issubset(_words(parent / "cgroup.subtree_control"))
        if ready and os.access(parent, os.W_OK) and os.access(parent / "cgroup.procs", os.W_OK):
            return parent
    return None


class Placement:
    """Finds this process a cgroup for its agent. `cgroup` is None where there is none to be had.

    If this process moves into a scope, so does its child `companion`.
    """

    def __init__(self, companion: int, root: Path = Path("/")) -> None:
        self.cgroup: Cgroup | None = None
        self.in_scope = False
        self._root = root
        self._pids = (os.getpid(), companion)
        self._anchor: subprocess.Popen[bytes] | None = None
        with suppress(OSError, UserError, subprocess.SubprocessError):
            if has_user_manager(root, os.getuid()):
                self.cgroup = self._in_scope()
            elif parent := delegated_parent(root):
                self.cgroup = _in_delegated(parent)

    def close(self) -> None:
        if self.cgroup:
            self.cgroup.remove()
        if self._anchor:
            self._anchor.communicate()

    def _in_scope(self) -> Cgroup | None:
        # logind stops the user's manager, and so every scope, once the last login has no process left.
        # This one stays behind in the login until our end of its pipe closes.
        self._anchor = subprocess.Popen(
            [find_program("cat")],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            start_new_session=True,
        )
        unit = f"{_PREFIX}{os.getpid()}-{os.urandom(3).hex()}.scope"
        _start_scope(unit, self._root / f"run/user/{os.getuid()}/bus", self._pids)
        deadline = time.monotonic() + _SCOPE_SECONDS
        for pid in self._pids:
            while (scope := own_cgroup(self._root, pid)) and scope.name != unit:  # the call only queues a job
                if time.monotonic() > deadline:
                    return None
                time.sleep(0.002)
        self.in_scope = True
        if not scope or not CONTROLLERS.issubset(_words(scope / "cgroup.controllers")):
            return None
        # A cgroup that hands controllers down may hold no process itself.
        for name in ("runner", "agent"):
            (scope / name).mkdir()
        with (scope / "runner/cgroup.procs").open("wb", buffering=0) as members:
            for pid in self._pids:  # the kernel takes one at a time
                members.write(b"%d\n" % pid)
        (scope / "cgroup.subtree_control").write_text("+memory +pids")
        return Cgroup(scope / "agent")


def _start_scope(unit: str, bus: Path, pids: Sequence[int]) -> None:
    """Unlike systemd-run, this moves processes that run already, so a failure costs nothing."""
    properties = [
        ("PIDs", "au", str(len(pids)), *map(str, pids)),
        ("Delegate", "b", "true"),
        ("CollectMode", "s", "inactive-or-failed"),
    ]
    manager = ("org.freedesktop.systemd1", "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager")
    call = ["StartTransientUnit", "ssa(sv)a(sa(sv))", unit, "fail", str(len(properties))]
    call += [*(word for each in properties for word in each), "0"]
    subprocess.run(
        [find_program("busctl"), "--user", "call", *manager, *call],
        env={"DBUS_SESSION_BUS_ADDRESS": f"unix:path={bus}"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        cwd="/",
        check=True,
        timeout=_SCOPE_SECONDS,
    )


def _in_delegated(parent: Path) -> Cgroup:
    for left in parent.glob(f"{_PREFIX}*"):  # by a runner that was killed
        if not os.path.exists(f"/proc/{left.name.removeprefix(_PREFIX)}"):
            Cgroup(left).remove()
    path = parent / f"{_PREFIX}{os.getpid()}"
    path.mkdir()
    return Cgroup(path)


def _words(file: Path) -> list[str]:
    try:
        return file.read_text().split()
    except OSError:
        return []

"""What the confining back ends share.

A back end provides namespaces with a system in them, and a pid 1 whose first child only waits. The gate
and all other mounts are attached from here, and every program is started from outside.
"""

import logging
import os
import signal
import socket
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from agentdeck.api.agent import NoticeCode
from agentdeck.api.errors import UserError
from agentdeck.api.mounts import Bind, CommandMounts
from agentdeck.api.requests import AccessKind, Grant
from agentdeck.security.gate.access import GatePolicy
from agentdeck.security.gate.server import GateServer
from agentdeck.security.policy.boundaries import within
from agentdeck.security.policy.hosts import OWN_ADDRESS
from agentdeck.security.policy.rules import Policy
from agentdeck.security.sandbox import known_paths, private_home
from agentdeck.security.sandbox.backend import Searched, SocketKind
from agentdeck.security.sandbox.layout import HOST_CONTENT, Mount, MountKind
from agentdeck.security.sandbox.linux.base import LinuxSandbox
from agentdeck.security.sandbox.linux.diagnosis import explain_setup_failure
from agentdeck.security.sandbox.linux.mounter import FUSE_DEVICE, Mounter
from agentdeck.security.sandbox.mounted_files import delete_copies
from agentdeck.security.sandbox.planner import Planner
from agentdeck.security.sandbox.restrictions import Restrictions
from agentdeck.security.sandbox.split_directories import GatedMounts
from agentdeck.security.spec import Worktree
from agentdeck.system import tty
from agentdeck.system.linux.forking import Report, call_in_child
from agentdeck.system.linux.libc import pidfd_open, pidfd_send_signal
from agentdeck.system.linux.namespaces import Namespaces
from agentdeck.system.nofollow import closing_fd, open_nofollow
from agentdeck.system.pod import in_pod

log = logging.getLogger(__name__)


class Namespaced(LinuxSandbox):
    confined = True
    root_is_writable: bool
    _init_pidfd: int | None = None
    _gate: GateServer | None = None

    @abstractmethod
    async def _create_namespaces(self) -> Namespaces:
        """Calls `_adopt_init` on the way."""

    @abstractmethod
    def _new_planner(self, *, gate: bool) -> Planner: ...

    @abstractmethod
    def _system_mounts(self, files: Mapping[str, Path]) -> list[Mount]:
        """What to lay over the system's own files. `files` are ours, by the path that they take."""

    @abstractmethod
    async def _release(self) -> None:
        """Returns once nothing of it is left. Its pid 1 has been killed, if the start got that far."""

    async def start(self, gate_policy: GatePolicy, connect: Callable[[], None]) -> None:
        await super().start(gate_policy, connect)
        self._layout_lock = threading.Lock()
        try:
            self._namespaces = await self._create_namespaces()
            self._build_root(self._namespaces, gate_policy, connect)
        except OSError as error:
            raise UserError(explain_setup_failure(error)) from error

    def _adopt_init(self, pid: int) -> int:
        """Returns its pidfd."""
        self._init_pidfd = pidfd_open(pid)
        self.processes.init = pid
        return self._init_pidfd

    def _build_root(
        self, namespaces: Namespaces, gate_policy: GatePolicy, meanwhile: Callable[[], None]
    ) -> None:
        spec = self.spec
        self._root_changed = os.stat("/").st_mtime_ns
        for name in ("home", "tmp", "var-tmp"):
            (spec.directory / name).mkdir(0o700, parents=True, exist_ok=True)
        self._mounter = Mounter(
            namespaces,
            spec.directory,
            writable_root=self.root_is_writable,
            meanwhile=partial(self._plan, gate=True),
        )
        if not self._mounter.fuse:
            if not in_pod():  # which holds no files of the user's to ask about
                self.notices.append(
                    f"No file prompts, since {FUSE_DEVICE} cannot be used ({self._mounter.gate_error})."
                    " What it writes in its home stays private."
                    f" Your files stay hidden; `agentdeck allow {spec.name} --read PATH` shows one."
                )
            for grant in spec.granted:
                if grant.kind is AccessKind.WRITE and not os.path.lexists(grant.target):
                    self._observer.notice(
                        NoticeCode.GRANT,
                        f"{grant.target} does not exist, so without {FUSE_DEVICE} its grant has no effect."
                        " Create it, and start again.",
                    )
            self._plan(gate=False)
        layout = self._planner.layout
        self._copies, self._mounted_files = private_home.fill(spec, layout)
        self._gated = GatedMounts(spec, self._planner, self._copies)
        self._gated.clear_mount_points()
        if self._mounter.fuse:
            owner = (self._mounter.uid, self._mounter.gid)
            self._gate = GateServer(self._mounter.fuse, gate_policy, owner, self._gated.places)
        planned = [
            mount for mount in layout.to_mount(str(spec.top)) if mount.target not in known_paths.SYSTEM
        ]
        mounts = self._gated.at_start([*planned, *self._system_mounts(self._name_files())])
        binds = list(map(self._mount_for, spec.binds))
        covers = self._planner.restrict(Restrictions.at_start(spec), self._copies, binds)
        mounts += self._gated.to_make([*binds, *covers], covers=True)
        degraded = self._mounter.mount(mounts, meanwhile)
        if degraded:
            more = "…" if len(degraded) > 3 else ""
            self.notices.append(
                f"Copy-on-write does not work here for {', '.join(degraded[:3])}{more}."
                " Such toolchains are read-only, and such caches start empty."
            )

    def _plan(self, *, gate: bool) -> None:
        self._planner = self._new_planner(gate=gate)
        self._planner.plan()

    def _name_files(self) -> dict[str, Path]:
        """Some programs look up their own host name. The host's files would also name the user's network."""
        contents = {
            "hosts": f"127.0.0.1 localhost\n::1 localhost\n{OWN_ADDRESS} {self.spec.name}\n",
            "resolv.conf": "nameserver 127.0.0.1\nsearch .\n",  # a search domain would be added to names
        }
        for name, content in contents.items():
            (self.spec.directory / name).write_text(content)
        return {f"/etc/{name}": self.spec.directory / name for name in contents}

    @contextmanager
    def _namespaces_with(self, mounts: CommandMounts | None) -> Iterator[Namespaces | None]:
        if not mounts or not self._namespaces:
            yield self._namespaces
            return
        try:
            binds = self._gated.to_make(map(self._mount_for, mounts.binds), lasting=False)
            own = self._mounter.mount_apart(binds, Path(os.fsdecode(mounts.layers)))
        except OSError as error:
            raise UserError(explain_setup_failure(error)) from error
        with closing_fd(own):
            yield self._namespaces.with_mounts(own)

    def open_pty(self) -> tuple[int, int]:
        # Not /dev/ptmx, which is a symlink that the agent could replace.
        return tty.open_pty(f"/proc/{self.processes.init}/root/dev/pts/ptmx")

    def sockets(self, kinds: Sequence[SocketKind]) -> list[socket.socket | None]:
        namespaces = self._namespaces
        assert namespaces

        def create(report: Report) -> None:
            namespaces.become_owner()
            namespaces.enter("net")
            made = {}
            for index, kind in enumerate(kinds):
                with suppress(OSError):
                    made[index] = socket.socket(*kind).detach()
            report.send(list(made), list(made.values()))

        made = dict(zip(*call_in_child(create, namespaces.descriptors), strict=True))
        return [socket.socket(fileno=made[index]) if index in made else None for index in range(len(kinds))]

    def show_socket(self, path: str, stand_in: Bind) -> None:
        with self._layout_lock:
            target = self._planner.shown_at(path)
            if self._planner.layout.kind_at(target) in (*HOST_CONTENT, MountKind.COVER):
                mount = Mount(MountKind.READ, target, str(stand_in.source))
            else:
                mount = Mount(MountKind.LINK, target, str(stand_in.target))
            if mounts := self._gated.to_make([mount], covers=True):
                self._mounter.change(mounts)

    def open_private(self, path: str) -> int:
        with closing_fd(os.open(f"/proc/{self.processes.init}/root", os.O_PATH)) as root:
            if self._gated.is_gated(path):
                raise FileNotFoundError(path)
            return open_nofollow(path.lstrip("/"), os.O_PATH, dir_fd=root)

    def expose(self, kind: AccessKind, path: str) -> None:
        with self._layout_lock:
            if not os.path.lexists(path) and not self._gated.is_gated(path):
                raise UserError(f"{path} does not exist. Create it first, or grant its directory.")
            if mounts := self._gated.to_make(self._planner.grant(path, writable=kind is AccessKind.WRITE)):
                self._mounted_files.refresh_copies()
                self._mounter.change(mounts)

    def add_worktree(self, worktree: Worktree, binds: Sequence[Bind]) -> None:
        if self._gate:
            self._gate.keep_unlocked(str(worktree.checkout))
        with self._layout_lock:
            self.spec.others.append(worktree)
            mounts = self._planner.add_worktree(worktree, list(map(self._mount_for, binds)))
            self._mounter.change(self._gated.to_make(mounts))

    def catch_up(self) -> bool:
        if not self._gate or self.ended:
            return True
        if not self._layout_lock.acquire(blocking=False):
            return False
        try:
            if (changed := os.stat("/").st_mtime_ns) != self._root_changed:
                self._root_changed = changed
                if mounts := self._gated.to_make(self._planner.newcomers()):
                    self._mounter.mount(mounts)
            if covers := self._planner.fallen_covers():
                self._mounted_files.refresh_copies()
                self._mounter.change(self._gated.to_make(covers, covers=True))
        except OSError as error:
            log.warning("could not follow a change among the host's files: %s", error)
        finally:
            self._layout_lock.release()
        return True

    def closed_paths(self) -> Sequence[str]:
        return self._planner.closed_paths

    def withdraw(self, path: str, allowed: Sequence[Grant]) -> None:
        with self._layout_lock:
            targets, replacements = self._planner.revoke(path)
            for target in targets:
                self._gated.unmounted(target)
            if replacements := self._gated.to_make(replacements):
                self._mounter.change(replacements, instead_of=targets)
            else:
                for target in targets:
                    self._mounter.unmount(target)
        self.withhold_secrets(allowed)
        for grant in allowed:
            if within(grant.target, path):
                with suppress(UserError):
                    self.expose(grant.kind, grant.target)

    def searched(self) -> Searched:
        return self._mounted_files.searched

    def withhold_secrets(self, allowed: Sequence[Grant]) -> None:
        with self._layout_lock:
            files, known = self._mounted_files, len(self._mounted_files.withheld)
            files.cover_again(
                allowed, lambda cover: self._mounter.change(self._gated.to_make([cover], covers=True))
            )
            if len(files.withheld) != known:
                private_home.note_withheld(self.spec.directory, files.withheld)

    def restrict(self, policy: Policy) -> None:
        with self._layout_lock:
            self._mounted_files.restrictions = restrictions = Restrictions.of(policy)
            self._mounted_files.refresh_copies()
            if mounts := self._planner.restrict(restrictions, self._copies):
                self._mounter.change(self._gated.to_make(mounts, covers=True))

    def is_split(self, directory: str) -> bool:
        return directory in self._planner.layout.split

    def is_listable(self, directory: str) -> bool:
        return directory in self._planner.layout.listable

    async def _destroy(self) -> None:
        if self._gate:  # first: not even SIGKILL ends a process that waits for the gate's reply
            self._gate.close()
        if self._init_pidfd is not None:
            with suppress(ProcessLookupError):
                pidfd_send_signal(self._init_pidfd, signal.SIGKILL)
        await self._release()
        delete_copies(self.spec)

    def _mount_for(self, bind: Bind) -> Mount:
        kind = MountKind.WRITE if bind.writable else MountKind.READ
        if bind.copy_on_write:
            kind = MountKind.TOOLCHAIN
        return Mount(kind, str(self.spec.inside(bind.target)), str(bind.source))

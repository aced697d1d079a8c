"""The bubblewrap back end.

bubblewrap creates the namespaces and the system's part of the root. Its own program never runs: that
`execve` stays paused for as long as the sandbox lives, and fails, ending the sandbox, if the runner dies.
The agent and every shell are then started inside in one and the same way.
"""

import os
import select
import signal
import socket
import stat
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from agentdeck.model.boundaries import within
from agentdeck.model.errors import UserError
from agentdeck.model.mounts import Bind
from agentdeck.model.requests import Grant, Kind
from agentdeck.sandbox import known_paths, private_home
from agentdeck.sandbox.backend import Sandbox
from agentdeck.sandbox.diagnosis import explain_bwrap_failure, explain_setup_failure
from agentdeck.sandbox.gate.access import Keeper
from agentdeck.sandbox.gate.server import GateServer
from agentdeck.sandbox.launch import Child, Program, launch
from agentdeck.sandbox.layout import Planner, Show, Step
from agentdeck.sandbox.mounter import FUSE_DEVICE, Mounter
from agentdeck.sandbox.syscall_filter import filter_for_bubblewrap
from agentdeck.system import procfs, tty
from agentdeck.system.forking import Report, call_in_child
from agentdeck.system.namespaces import Namespaces
from agentdeck.system.programs import find_program
from agentdeck.system.seccomp import Listener

_START_TIMEOUT_SECONDS = 60


def bwrap_arguments(hostname: str, *, nested: bool) -> list[str]:
    arguments = ["--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-net"]
    arguments += ["--cap-drop", "ALL", "--die-with-parent", "--hostname", hostname]
    if not nested:
        arguments.append("--disable-userns")
    for path in known_paths.SYSTEM:
        if os.path.islink(path):
            arguments += ["--symlink", os.readlink(path), path]
        elif os.path.isdir(path):
            arguments += ["--ro-bind", path, path]
    arguments += ["--proc", "/proc", "--dev", "/dev", "--perms", "1777", "--tmpfs", "/dev/shm"]
    arguments += ["--tmpfs", "/run", "--symlink", "/run", "/var/run"]
    return [*arguments, "--chdir", "/", "--", "/bin/false"]


class Bubblewrap(Sandbox):
    confined = True
    _bwrap: Child | None = None
    _init_pidfd: int | None = None
    _gate: GateServer | None = None

    async def start(self, keeper: Keeper) -> None:
        self._layout_lock = threading.Lock()
        try:
            placeholder = await self._create_namespaces()
            self.processes.init = procfs.identity(placeholder).parent
            self._init_pidfd = os.pidfd_open(self.processes.init)
            self._namespaces = Namespaces(placeholder)
            self._build_root(self._namespaces, keeper)
        except OSError as error:
            raise UserError(explain_setup_failure(error)) from error

    async def _create_namespaces(self) -> int:
        """Returns the pid of bubblewrap's program, paused before its first instruction."""
        path = find_program("bwrap")
        listeners: list[Listener] = []

        def resume_bwrap(listener: Listener) -> None:
            listeners.append(listener)
            if call := listener.receive():
                listener.resume(call)

        errors, errors_in = os.pipe()
        with open(os.devnull, "r+b") as null, open(errors, "rb") as messages:
            argv = [path, *bwrap_arguments(self.spec.name, nested=self.spec.config.nested)]
            program = Program(
                argv=argv, cwd="/", environment={}, stdio=(null.fileno(), null.fileno(), errors_in)
            )
            try:
                self._bwrap = Child(launch(program, filter_for_bubblewrap(), None, resume_bwrap))
            finally:
                os.close(errors_in)
            (self._listener,) = listeners
            if placeholder := self._wait_for_placeholder(self._bwrap.pid):
                return placeholder
            self._bwrap.signal_group(signal.SIGKILL)
            await self._bwrap.wait()
            os.set_blocking(errors, False)
            raise UserError(explain_bwrap_failure((messages.read() or b"").decode(errors="replace"), path))

    def _wait_for_placeholder(self, bwrap: int) -> int | None:
        exited = os.pidfd_open(bwrap)
        poll = select.poll()
        poll.register(exited, select.POLLIN)
        poll.register(self._listener.descriptor, select.POLLIN)
        try:
            while dict(poll.poll(_START_TIMEOUT_SECONDS * 1000)) == {
                self._listener.descriptor: select.POLLIN
            }:
                if call := self._listener.receive():
                    if not os.path.samefile(f"/proc/{call.thread}/ns/net", "/proc/self/ns/net"):
                        return call.thread
                    self._listener.resume(call)  # `bwrap` is a wrapper script
        finally:
            os.close(exited)
        return None

    def _build_root(self, namespaces: Namespaces, keeper: Keeper) -> None:
        spec = self.spec
        for name in ("home", "tmp", "var-tmp"):
            (spec.directory / name).mkdir(0o700, parents=True, exist_ok=True)
        self._mounter = Mounter(namespaces, spec.directory)
        if self._mounter.fuse:
            self._gate = GateServer(self._mounter.fuse, keeper, (self._mounter.uid, self._mounter.gid))
        else:
            self.notices.append(
                f"No file prompts, since {FUSE_DEVICE} cannot be used ({self._mounter.gate_error})."
                f" Your files stay hidden; `agentdeck allow {spec.name} --read PATH` shows one."
            )
        self._planner = Planner(spec, gate=bool(self._gate))
        layout = self._planner.plan()
        private_home.fill(spec, layout)
        steps = [step for step in layout.ordered() if step.target not in known_paths.SYSTEM]
        steps += private_home.scrubbed_in_place(spec, layout)
        steps += [Step(Show.COVER, path, path) for path in _system_secrets()]
        steps += map(_step_for, (self._hosts_file(), *spec.binds))
        degraded, self.tracer.gate_device = self._mounter.mount(steps)
        if degraded:
            self.notices.append(
                f"Copy-on-write does not work here for {', '.join(degraded[:3])}{'…' * (len(degraded) > 3)}."
                " Such toolchains are read-only, and such caches start empty."
            )

    def _hosts_file(self) -> Bind:
        """Some programs look up their own host name. The host's file would also name the user's network."""
        hosts = self.spec.directory / "hosts"
        hosts.write_text(f"127.0.0.1 localhost\n::1 localhost\n127.0.1.1 {self.spec.name}\n")
        return Bind(hosts, Path("/etc/hosts").resolve())

    def open_pty(self) -> tuple[int, int]:
        # Not /dev/ptmx, which is a symlink that the agent could replace.
        return tty.open_pty(f"/proc/{self.processes.init}/root/dev/pts/ptmx")

    def sockets(
        self, family: int, count: int = 1, kind: int = socket.SOCK_STREAM, protocol: int = 0
    ) -> list[socket.socket]:
        namespaces = self._namespaces
        assert namespaces

        def create(report: Report) -> None:
            namespaces.become_owner()
            namespaces.enter("net")
            report.send(None, [socket.socket(family, kind, protocol).detach() for _ in range(count)])

        return [
            socket.socket(fileno=descriptor)
            for descriptor in call_in_child(create, namespaces.descriptors)[1]
        ]

    def expose(self, kind: Kind, path: str) -> None:
        with self._layout_lock:
            if not os.path.lexists(path) and self._planner.layout.shows(path) is not Show.ASK:
                raise UserError(f"{path} does not exist. Create it first, or grant its directory.")
            if steps := self._planner.grant(path, writable=kind is Kind.WRITE):
                self._mounter.mount(steps)

    def withdraw(self, path: str, remaining: Sequence[Grant]) -> None:
        with self._layout_lock:
            for target, replaced in self._planner.revoke(path):
                self._mounter.unmount(target)
                if replaced and replaced.show is Show.ASK:
                    self._mounter.mount([replaced])
        for grant in remaining:
            if grant.allowed and grant.kind is not Kind.NETWORK and within(grant.target, path):
                with suppress(UserError):
                    self.expose(grant.kind, grant.target)

    def is_split(self, directory: str) -> bool:
        return directory in self._planner.layout.split

    async def _destroy(self) -> None:
        if self._gate:  # first: not even SIGKILL ends a process that waits for the gate's reply
            self._gate.close()
        if self._init_pidfd is not None:
            with suppress(ProcessLookupError):
                signal.pidfd_send_signal(self._init_pidfd, signal.SIGKILL)
        elif self._bwrap:
            self._bwrap.signal_group(signal.SIGKILL)
        if self._bwrap:  # it outlives pid 1, which outlives all others
            await self._bwrap.wait()


def _step_for(bind: Bind) -> Step:
    return Step(Show.WRITE if bind.writable else Show.READ, str(bind.target), str(bind.source))


def _system_secrets(directory: str = "/etc") -> Iterator[str]:
    """What only root may read. Even with no capabilities, root inside would still own these."""
    if os.getuid() != 0:
        return
    with suppress(OSError), os.scandir(directory) as entries:
        for entry in entries:
            if entry.is_symlink():
                continue
            if not entry.stat().st_mode & stat.S_IROTH:
                yield entry.path
            elif entry.is_dir():
                yield from _system_secrets(entry.path)

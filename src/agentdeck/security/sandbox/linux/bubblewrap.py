"""The bubblewrap back end.

bubblewrap creates the namespaces and the system's part of the root. Its own program never runs: that
`execve` stays paused for as long as the sandbox lives, and fails, ending the sandbox, if the runner dies.
The agent and every shell are then started inside in one and the same way.
"""

import os
import select
import signal
import stat
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from agentdeck.api.errors import UserError
from agentdeck.security.sandbox import known_paths
from agentdeck.security.sandbox.layout import Mount, MountKind
from agentdeck.security.sandbox.linux.diagnosis import explain_bwrap_failure
from agentdeck.security.sandbox.linux.launch import Child, Program, launch
from agentdeck.security.sandbox.linux.namespaced import Namespaced
from agentdeck.security.sandbox.linux.syscall_filter import filter_for_bubblewrap
from agentdeck.security.sandbox.planner import Planner
from agentdeck.security.sandbox.scanning import entries_of
from agentdeck.system.accounts import completed_account_files
from agentdeck.system.linux import procfs
from agentdeck.system.linux.libc import pidfd_open
from agentdeck.system.linux.namespaces import Namespaces
from agentdeck.system.linux.seccomp import Listener
from agentdeck.system.programs import find_program

_START_TIMEOUT_SECONDS = 60


def bwrap_arguments(hostname: str, *, nested: bool, own_pids: bool) -> list[str]:
    arguments = ["--unshare-user", "--unshare-ipc", "--unshare-uts", "--unshare-net"]
    arguments += ["--cap-drop", "ALL", "--die-with-parent", "--hostname", hostname]
    if own_pids and not nested:
        arguments.append("--disable-userns")
    for path in known_paths.SYSTEM:
        if os.path.islink(path):
            arguments += ["--symlink", os.readlink(path), path]
        elif os.path.isdir(path):
            arguments += ["--ro-bind", path, path]
    arguments += ["--unshare-pid", "--proc", "/proc"] if own_pids else ["--bind", "/proc", "/proc"]
    arguments += ["--dev", "/dev", "--perms", "1777", "--tmpfs", "/dev/shm"]
    if os.getuid() == 0:  # with no capability at all, root may still write core_pattern and the like
        for entry in Path("/proc").iterdir():
            if not entry.name.isdigit() and not entry.is_symlink():
                arguments += ["--ro-bind", str(entry), str(entry)]
    arguments += ["--tmpfs", "/run", "--symlink", "/run", "/var/run"]
    return [*arguments, "--chdir", "/", "--", "/bin/false"]


class Bubblewrap(Namespaced):
    root_is_writable = False
    _bwrap: Child | None = None

    async def _create_namespaces(self) -> Namespaces:
        placeholder = await self._start_bwrap()
        self._adopt_init(procfs.identity(placeholder).parent)
        return Namespaces(placeholder)

    async def _start_bwrap(self, placeholder_filter: bytes = b"") -> int:
        """Returns the pid of bubblewrap's program, paused before its first instruction."""
        path = find_program("bwrap")
        listeners: list[Listener] = []

        def resume_bwrap(listener: Listener) -> None:
            listeners.append(listener)
            if call := listener.receive():
                listener.resume(call)

        errors, errors_in = os.pipe()
        last_filter, last_filter_in = os.pipe()
        os.write(last_filter_in, placeholder_filter)
        os.close(last_filter_in)
        with open(os.devnull, "r+b") as null, open(errors, "rb") as messages:
            argv = [path, "--seccomp", "0"] if placeholder_filter else [path]
            argv += bwrap_arguments(self.spec.name, nested=self.spec.nested, own_pids=self.own_pids)
            program = Program(
                argv=argv,
                cwd="/",
                environment={},
                stdio=(last_filter, null.fileno(), errors_in),
                # A shutdown sends these to every process. If bubblewrap died, the agent could not clean up.
                ignored_signals=(signal.SIGTERM, signal.SIGHUP),
            )
            try:
                self._bwrap = Child(launch(program, filter_for_bubblewrap(), resume_bwrap))
            finally:
                os.close(errors_in)
                os.close(last_filter)
            (self._listener,) = listeners
            if placeholder := self._wait_for_placeholder(self._bwrap.pid):
                return placeholder
            self._bwrap.signal_group(signal.SIGKILL)
            await self._bwrap.wait()
            os.set_blocking(errors, False)
            raise UserError(explain_bwrap_failure((messages.read() or b"").decode(errors="replace"), path))

    def _wait_for_placeholder(self, bwrap: int) -> int | None:
        exited = pidfd_open(bwrap)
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

    def _new_planner(self, *, gate: bool) -> Planner:
        return Planner(self.spec, gate=gate)

    def _system_mounts(self, files: Mapping[str, Path]) -> list[Mount]:
        covers = [Mount(MountKind.COVER, path, path) for path in _system_secrets()]
        replacements = {path: ours for path, ours in files.items() if os.path.exists(path)}
        for path, content in completed_account_files().items():
            replacements[path] = self.spec.directory / os.path.basename(path)
            replacements[path].write_bytes(content)
        return covers + [
            Mount(MountKind.READ, os.path.realpath(path), str(ours)) for path, ours in replacements.items()
        ]

    async def _release(self) -> None:
        if self._bwrap:
            if not self.processes.init:
                self._bwrap.signal_group(signal.SIGKILL)
            await self._bwrap.wait()  # it outlives pid 1, which outlives all others


def _system_secrets(directory: str = "/etc") -> Iterator[str]:
    """What only root may read. Even with no capabilities, root inside would still own these."""
    if os.getuid() != 0:
        return
    for entry in entries_of(directory):
        with suppress(OSError):
            if entry.is_symlink():
                continue
            if not entry.stat().st_mode & stat.S_IROTH:
                yield entry.path
            elif entry.is_dir():
                yield from _system_secrets(entry.path)

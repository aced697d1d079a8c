"""Starts one program under a seccomp filter, inside a sandbox's namespaces or outside.

The runner forks. The fork has itself traced, joins the cgroup and enters the namespaces. Only its children
would be in the pid namespace, so it forks once more, in a way that leaves the runner as the parent. That
process drops its capabilities, installs the filter, hands the filter's listener to the runner, and
executes the program.

Until then both are copies of the runner, with all of the user's variables in their memory. So that memory
is hidden from other processes before either can be seen from inside.
"""

import asyncio
import errno
import fcntl
import os
import resource
import signal
import termios
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from agentdeck.security.tracing.tracer import Tracer
from agentdeck.system.linux import landlock, namespaces, procfs
from agentdeck.system.linux.forking import GROUP_SIGNALS, Forked, Report, reap_later
from agentdeck.system.linux.libc import pidfd_open
from agentdeck.system.linux.namespaces import Namespaces
from agentdeck.system.linux.seccomp import Listener, install_filter


class Program(Struct, frozen=True, kw_only=True):
    argv: Sequence[str]
    cwd: str
    environment: Mapping[str, str]
    stdio: tuple[int, int, int]
    terminal: int | None = None  # the slave that becomes its controlling terminal
    limits: Mapping[int, tuple[int, int]] = {}
    cgroup: Path | None = None
    ignored_signals: Sequence[int] = ()
    capabilities: Sequence[int] = ()  # that it keeps inside a sandbox
    further_filters: Sequence[bytes] = ()  # among two refusals of a call, the later filter's counts
    host_sockets: Sequence[str] | None = None  # if given, others' sockets are open only below these


class Child:
    """A process that the runner has to reap."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._loop = asyncio.get_running_loop()
        self._pidfd = pidfd_open(pid)
        self._exit_code: asyncio.Future[int] = self._loop.create_future()
        self._loop.add_reader(self._pidfd, self._reap)

    @property
    def ended(self) -> bool:
        return self._exit_code.done()

    async def wait(self) -> int:
        return await asyncio.shield(self._exit_code)

    def signal_group(self, number: int) -> None:
        if not self.ended:
            with suppress(ProcessLookupError, PermissionError):  # an AppArmor profile may refuse signals
                os.killpg(self.pid, number)

    def _reap(self) -> None:
        self._loop.remove_reader(self._pidfd)
        os.close(self._pidfd)
        self._exit_code.set_result(procfs.exit_code(os.waitpid(self.pid, 0)[1]))


def launch(
    program: Program,
    seccomp: bytes,
    on_listener: Callable[[Listener], None],
    inside: Namespaces | None = None,
    tracer: Tracer | None = None,
) -> int:
    """Returns the pid once the program runs, and raises OSError if it cannot.

    `on_listener` has to resume the calls that the filter pauses. Call from the main thread: the
    kernel takes the end of the forking thread for the death of the parent.
    """

    def start(report: Report) -> None:
        if program.cgroup:
            (program.cgroup / "cgroup.procs").write_bytes(b"0")
        if inside:
            inside.enter_all()  # so far unseen from inside, since only children join the pid namespace
        if tracer:
            # Yama's scope 2 allows this only within the sandbox's namespaces, and hidden memory forbids it.
            tracer.follow_me()
            tracer.orders.close()
        if inside:
            namespaces.hide_memory()  # it is a copy of the runner's, with all the user's variables
            if pid := namespaces.fork_sibling():
                report.send(pid)
                return
            namespaces.drop_capabilities(program.capabilities)
        _become(program, seccomp, report)

    keep = {*program.stdio, program.terminal or 0, *(inside.descriptors if inside else ())}
    if tracer:
        keep.add(tracer.orders.fileno())
    forked = Forked(start, keep)
    pids, failure = [forked.pid], None
    while True:
        try:
            pid, listeners = forked.receive()
        except EOFError:
            break
        except OSError as error:
            failure = error
        else:
            if listeners:
                on_listener(Listener(listeners[0]))
            else:
                pids.append(pid)
    forked.close()
    if failure:
        for pid in pids:
            os.waitpid(pid, 0)
        raise failure
    if inside:
        reap_later(forked.pid)
    return pids[-1]


def _become(program: Program, seccomp: bytes, report: Report) -> None:
    os.setsid()
    namespaces.die_with_parent()
    if program.terminal is not None:
        fcntl.ioctl(program.terminal, termios.TIOCSCTTY, 0)
    copies = [fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, 3) for descriptor in program.stdio]
    for number, descriptor in enumerate(copies):
        os.dup2(descriptor, number)
    os.chdir(program.cwd)
    path = _find(program.argv[0], program.environment.get("PATH", os.defpath))
    for limit, values in program.limits.items():
        resource.setrlimit(limit, values)
    for number in (signal.SIGPIPE, *GROUP_SIGNALS):
        signal.signal(number, signal.SIG_DFL)
    for number in program.ignored_signals:
        signal.signal(number, signal.SIG_IGN)
    for further in program.further_filters:
        install_filter(further, listen=False)
    report.send(None, [install_filter(seccomp)])
    if program.host_sockets is not None:
        landlock.close_others_sockets(but_below=program.host_sockets)
    os.execve(path, list(program.argv), program.environment)


def _find(name: str, search_path: str) -> str:
    if "/" in name:
        return name
    for directory in search_path.split(":"):
        candidate = os.path.join(directory, name)
        if os.path.isfile(candidate) and os.access(candidate, os.X_OK):
            return candidate
    raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name)

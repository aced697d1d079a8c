"""Keeps an agent within its limits: by a cgroup where there is one, else by an rlimit and by watching.

Measuring a sandbox means reading /proc for each of its processes, which is too costly to do often. So the
watchdog keeps an upper bound: the last measurement, plus all that the whole machine has gained since. It
measures again only when that bound passes a limit, and now and then for safety. An agent is stopped only
on a real measurement, or on the kernel's word.
"""

import asyncio
import logging
import resource
import threading
from contextlib import suppress
from pathlib import Path

from agentdeck.api.agent import NoticeCode
from agentdeck.api.text import format_size
from agentdeck.security.sandbox.linux.consumption import (
    Consumption,
    Totals,
    is_tmpfs,
    machine_totals,
    measure,
)
from agentdeck.security.sandbox.linux.processes import ProcessTable
from agentdeck.security.spec import Observer, SandboxSpec
from agentdeck.system.linux import logins
from agentdeck.system.linux.cgroups import Cgroup, Placement

WRITE_ALLOWANCE = 32 << 20  # what an agent may still write once the disk is low
_SPARE_TASKS = 16  # the rlimit lies this far above the limit, so that the watchdog sees the limit passed
_FASTEST_BYTES_A_SECOND = 2 << 30
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.25, 3.0
_GLANCES_FOR_A_LOOK = 20  # one program may grow by just what another frees
_WRITABLE_TMPFS = ("dev", "dev/shm", "run")  # their files take up memory

log = logging.getLogger(__name__)


class Watchdog:
    def __init__(
        self, spec: SandboxSpec, processes: ProcessTable, observer: Observer, *, confined: bool
    ) -> None:
        # Once it has started, each program has to be put under these two.
        self.cgroup: Cgroup | None = None
        self.rlimits: dict[int, tuple[int, int]] = {}
        self.breached = False
        self._memory, self._tasks = spec.limits.memory, spec.limits.tasks
        self._min_free = spec.limits.min_free_disk
        self._places = (spec.workdir, spec.directory.parent)
        self._processes = processes
        self._observer = observer
        self._confined = confined
        self._loop = asyncio.get_running_loop()
        self._closing = threading.Event()
        self._placement: Placement | None = None
        self._on_tmpfs = False
        self._disk_low = False
        self._written_before_low = 0

    def start(self, tracer_pid: int) -> None:
        """Before the sandbox is built, so that all of it is born in the runner's scope."""
        self._placement = Placement(tracer_pid)
        if cgroup := self._placement.cgroup:
            with suppress(OSError):
                cgroup.limit(memory=self._memory, tasks=self._tasks)
                self.cgroup = cgroup
        # Outside a user namespace, this rlimit would count all of the user's processes.
        if self._tasks and self._confined and not self.cgroup:
            inherited = [most for most in resource.getrlimit(resource.RLIMIT_NPROC) if most >= 0]
            most = min([self._tasks + _SPARE_TASKS, *inherited])
            self.rlimits[resource.RLIMIT_NPROC] = (most, most)
        if self._memory or self._tasks or self._min_free:
            threading.Thread(target=self._watch, name="watchdog", daemon=True).start()

    def close(self) -> None:
        self._closing.set()
        if placement := self._placement:
            self._placement = None
            placement.close()

    def is_shutting_down(self) -> bool:
        """Blocks."""
        return logins.is_shutting_down(own_manager=bool(self._placement and self._placement.in_scope))

    def enforced(self) -> str | None:
        """The limit that the kernel has held the agent to, if any, as a reason for stopping it."""
        if self.cgroup and self.cgroup.ran_out_of_memory():
            return self._too_much_memory()
        if self.cgroup and self.cgroup.ran_out_of_tasks():
            return self._too_many_tasks()
        return None

    def _watch(self) -> None:
        try:
            if reason := self._until_breach_despite_errors():
                self.breached = True
                self._loop.call_soon_threadsafe(self._observer.stop, reason)
        except Exception as error:
            if not self._closing.is_set():
                log.exception("the watchdog failed")
                sentence = f"Limits are no longer watched: {error!r}."
                self._loop.call_soon_threadsafe(self._observer.notice, NoticeCode.LIMIT, sentence)

    def _until_breach_despite_errors(self) -> str | None:
        glances = 0
        while not self._closing.is_set():
            with suppress(OSError):  # out of descriptors, say, which passes
                return self._until_breach(glances)
            self._closing.wait(_SHORTEST_PAUSE)
            glances = _GLANCES_FOR_A_LOOK  # what the agent took meanwhile is unknown
        return None

    def _until_breach(self, glances: int) -> str | None:
        places = self._places
        self._on_tmpfs = bool(self._min_free) and is_tmpfs(places[0])
        before = machine_totals(places)
        most = Consumption()  # as measured last, plus all that the whole machine has gained since
        while not self._closing.wait(self._pause(most, before)):
            now = machine_totals(places)
            most = Consumption(
                most.memory + max(0, now.memory - before.memory),
                most.tasks + abs(now.last_pid - before.last_pid),
                most.written + max(0, before.free_disk - now.free_disk),
            )
            crossed = (now.free_disk < self._min_free) != self._disk_low
            before, glances = now, _GLANCES_FOR_A_LOOK if crossed else glances + 1
            if reason := self.enforced():
                return reason
            if self._breach(most) or most.written > WRITE_ALLOWANCE / 2 or glances >= _GLANCES_FOR_A_LOOK:
                used = self._measure()
                if reason := self._breach(used) or self._disk_breach(used, now):
                    return reason
                most, glances = used._replace(written=0), 0
        return None

    def _pause(self, most: Consumption, totals: Totals) -> float:
        room = [self._memory - most.memory] if self._memory and not self.cgroup else []
        room += [totals.free_disk] if self._min_free else []
        seconds = min(room, default=1 << 62) / _FASTEST_BYTES_A_SECOND
        return min(max(seconds, _SHORTEST_PAUSE), _LONGEST_PAUSE)

    def _measure(self) -> Consumption:
        init, pids, in_memory = self._processes.init, self._processes.pids(), []
        if init:
            pids = [init, *pids]  # pid 1 has the tally of ended orphans
            in_memory = [Path(f"/proc/{init}/root/{name}") for name in _WRITABLE_TMPFS]
        exact_above = 0 if self.cgroup else self._memory
        return measure(pids, in_memory, exact_above=exact_above, works_on_tmpfs=self._on_tmpfs)

    def _breach(self, used: Consumption) -> str | None:
        if not self.cgroup and 0 < self._memory < used.memory:
            return self._too_much_memory()
        if not self.cgroup and 0 < self._tasks < used.tasks:
            return self._too_many_tasks()
        return None

    def _disk_breach(self, used: Consumption, totals: Totals) -> str | None:
        was_low, self._disk_low = self._disk_low, totals.free_disk < self._min_free
        low = f"less than {format_size(self._min_free)} of disk free (sandbox.limits.min_free_disk)"
        if not self._disk_low:
            self._written_before_low = used.written
        elif used.written - self._written_before_low > WRITE_ALLOWANCE:
            return f"stopped for writing with {low}"
        if self._disk_low != was_low:
            warning = f"There is {low}. Writing {format_size(WRITE_ALLOWANCE)} more will stop this agent."
            if self._disk_low:
                self._loop.call_soon_threadsafe(self._observer.notice, NoticeCode.LIMIT, warning)
            else:
                self._loop.call_soon_threadsafe(self._observer.retract, warning)
        return None

    def _too_much_memory(self) -> str:
        return f"stopped for using more than {format_size(self._memory)} of memory (sandbox.limits.memory)"

    def _too_many_tasks(self) -> str:
        return f"stopped for running more than {self._tasks} processes and threads (sandbox.limits.processes)"

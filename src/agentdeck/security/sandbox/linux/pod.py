"""bubblewrap in a pod that has no capabilities, and whose /proc is masked.

No fresh /proc can be mounted there, so the sandbox keeps the pod's, and with it the pod's pid namespace. That
holds only this agent and agentdeck. The sandbox's user namespace still keeps its programs from our memory,
variables and files. What a pid namespace would do besides is done in other ways:

- Its processes are found by their network namespace, and killed one by one.
- If the runner dies, so does the tracer, and the kernel kills all that it traced.
- `kill` spares the runner, so that `pkill python` does no more harm than elsewhere. That is no boundary: a
  program can end the runner by other calls, and thereby only itself.

/proc/sys is read-only too, so a filter refuses further user namespaces in place of the kernel's setting.
"""

import asyncio
import os
import signal
from contextlib import suppress

from agentdeck.security.sandbox.linux.bubblewrap import Bubblewrap
from agentdeck.security.sandbox.linux.processes import ProcessTable
from agentdeck.security.sandbox.linux.syscall_filter import filter_for_pod
from agentdeck.system.linux import procfs
from agentdeck.system.linux.namespaces import Namespaces


class _SharedTable(ProcessTable):
    network: str | None = None  # the sandbox's namespace

    def _orphans(self) -> list[int]:
        found = []
        for pid in procfs.children(1):
            with suppress(OSError):
                if os.readlink(f"/proc/{pid}/ns/net") == self.network and pid != self.init:
                    found.append(pid)
        return found


class InPod(Bubblewrap):
    own_pids = False
    _table = _SharedTable

    async def _create_namespaces(self) -> Namespaces:
        placeholder = await self._start_bwrap(filter_for_pod(nested=self.spec.nested, spared=()))
        self._adopt_init(placeholder)
        assert isinstance(self.processes, _SharedTable)
        self.processes.network = os.readlink(f"/proc/{placeholder}/ns/net")
        ours = (os.getpid(), self._tracer.pid, procfs.identity(placeholder).parent, placeholder)
        self._further_filters = [filter_for_pod(nested=self.spec.nested, spared=(-1, 1, *ours))]
        return Namespaces(placeholder, own_pids=False)

    async def _release(self) -> None:
        while any(procfs.start_time(pid) is not None for pid in self.processes.pids()):
            self._signal_all(signal.SIGKILL)
            await asyncio.sleep(0.01)
        await super()._release()

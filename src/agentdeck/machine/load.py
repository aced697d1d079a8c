"""CPU time and memory of an agent's processes."""

import os
from contextlib import suppress

from agentdeck.api.agent import Agent, Consumption
from agentdeck.security.tracing.news import TRACER_NAME
from agentdeck.system.linux import procfs

# Fields of /proc/PID/stat, counted from the one after the name. The times include reaped children.
_CPU_TICKS, _RESIDENT_PAGES = slice(11, 15), 21


def measure(agent: Agent) -> Consumption:
    """The sandbox and all that runs in it descend from the runner."""
    ticks = pages = 0
    pending = procfs.children(agent.status.runner_pid) if agent.status.runner_pid else []
    while pending:
        pid = pending.pop()
        pending += procfs.children(pid)
        with suppress(OSError, IndexError):
            start, _, rest = procfs.read(pid, "stat").rpartition(b") ")
            if start.endswith(TRACER_NAME):  # ours, not the agent's
                continue
            fields = rest.split()
            ticks += sum(map(int, fields[_CPU_TICKS]))
            pages += int(fields[_RESIDENT_PAGES])
    return Consumption(ticks / os.sysconf("SC_CLK_TCK"), pages * os.sysconf("SC_PAGE_SIZE"))

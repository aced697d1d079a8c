"""CPU and memory of each agent's processes."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from agentdeck.model.agent import Agent, State
from agentdeck.system import procfs

SAMPLE_SECONDS = 2.0
_RESTING_SAMPLE_SECONDS = 15.0


class Load(NamedTuple):
    cpu_percent: int
    memory: int


class _Sample(NamedTuple):
    time: float
    cpu_seconds: float
    state: State


def _measure(runner: int) -> tuple[float, int]:
    """The sandbox and all that runs in it descend from the runner."""
    import psutil  # not needed for the first frame

    cpu_seconds, memory = 0.0, 0
    pending = procfs.children(runner)
    while pending:
        pid = pending.pop()
        pending += procfs.children(pid)  # psutil would read every process of the machine for this
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            cpu_seconds += sum(process.cpu_times()[:4])  # with the children that it has reaped
            memory += process.memory_info().rss
    return cpu_seconds, memory


class LoadMeter:
    def __init__(self) -> None:
        self._samples: dict[str, _Sample] = {}
        self.loads: dict[str, Load] = {}

    def due(self, agents: Sequence[Agent]) -> list[Agent]:
        """Agents at rest are looked at seldom, so that an idle deck costs next to nothing."""
        running = {
            agent.key: agent for agent in agents if agent.status.runner_pid and not agent.status.state.ended
        }
        self._samples = {key: sample for key, sample in self._samples.items() if key in running}
        self.loads = {key: load for key, load in self.loads.items() if key in running}
        return [
            agent
            for key, agent in running.items()
            if key not in self.loads
            or self.loads[key].cpu_percent > 1
            or agent.status.state is State.WORKING
            or agent.status.state is not self._samples[key].state
            or time.monotonic() - self._samples[key].time > _RESTING_SAMPLE_SECONDS
        ]

    def sample(self, agents: Sequence[Agent]) -> None:
        """Blocks. The dictionaries are replaced whole, since the screen reads them meanwhile."""
        samples, loads = dict(self._samples), dict(self.loads)
        for agent in agents:
            cpu_seconds, memory = _measure(agent.status.runner_pid or 0)
            now = _Sample(time.monotonic(), cpu_seconds, agent.status.state)
            before = samples.get(agent.key)
            share = (now.cpu_seconds - before.cpu_seconds) / (now.time - before.time) if before else 0
            samples[agent.key], loads[agent.key] = now, Load(max(0, round(share * 100)), memory)
        self._samples, self.loads = samples, loads

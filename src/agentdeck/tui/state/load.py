"""CPU and memory of the agents' processes. Nothing reports these, so they are sampled, while they show."""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from agentdeck.api.agent import Agent, State
from agentdeck.api.errors import UserError
from agentdeck.api.machine import Machine
from agentdeck.tui.state.jobs import Jobs

_LIVELY_SECONDS, _RESTING_SECONDS = 2.0, 15.0
_KEPT_SECONDS = 60.0


class Load(NamedTuple):
    cpu_percent: int
    memory: int


class _Sample(NamedTuple):
    time: float
    cpu_seconds: float
    state: State
    load: Load


_Runner = tuple[str, int]  # with its agent's key, since pids repeat on other machines


def _runner(agent: Agent) -> _Runner | None:
    pid = agent.status.runner_pid
    return (agent.key, pid) if pid and not agent.status.state.ended and not agent.stale else None


class LoadMeter:
    def __init__(self, machine: Machine, jobs: Jobs, on_change: Callable[[], None]) -> None:
        self._machine = machine
        self._jobs = jobs
        self._on_change = on_change
        self._samples: dict[_Runner | None, _Sample] = {}
        self._agents: Sequence[Agent] = ()
        self._timer: asyncio.TimerHandle | None = None
        self._sampling = False

    def load_of(self, agent: Agent) -> Load | None:
        sample = self._samples.get(_runner(agent))
        return sample.load if sample and sample.load.memory else None  # none if its machine did not say

    def follow(self, agents: Sequence[Agent]) -> None:
        self._agents = list(filter(_runner, agents))
        if self._timer:
            self._timer.cancel()
        if not self._agents or self._sampling:
            return
        wait = min(map(self._time_left, self._agents))
        if wait > 0:
            self._timer = asyncio.get_running_loop().call_later(wait, self.follow, self._agents)
        else:  # those that are nearly due come along, or each would wake us by itself
            due = [agent for agent in self._agents if self._time_left(agent, share=0.5) <= 0]
            self._sampling = True
            self._jobs.start_task(self._sample(due))

    def _time_left(self, agent: Agent, share: float = 1) -> float:
        sample = self._samples.get(_runner(agent))
        if not sample:
            return 0
        state = agent.status.state
        lively = sample.load.cpu_percent > 1 or state is State.WORKING or state is not sample.state
        return sample.time + (_LIVELY_SECONDS if lively else _RESTING_SECONDS) * share - time.monotonic()

    async def _sample(self, agents: list[Agent]) -> None:
        try:
            found = await asyncio.to_thread(self._machine.measure, agents)
        except (UserError, OSError):  # the next update of the screen tries again
            self._sampling = False
            return
        now, changed = time.monotonic(), False
        self._samples = {key: old for key, old in self._samples.items() if now - old.time < _KEPT_SECONDS}
        for agent, (cpu_seconds, memory) in zip(agents, found, strict=True):
            before = self._samples.get(_runner(agent))
            before = before if before and before.load.memory else None
            share = (cpu_seconds - before.cpu_seconds) / max(now - before.time, 0.001) if before else 0
            load = Load(max(0, round(share * 100)), memory)
            changed |= load != before.load if before else bool(memory)
            self._samples[_runner(agent)] = _Sample(now, cpu_seconds, agent.status.state, load)
        self._sampling = False
        if changed:
            self._on_change()
        self.follow(self._agents)

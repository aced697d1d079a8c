"""A sandbox with no program of its own, for commands that clients run in it."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from agentdeck.api.agent import AgentRecord, State, Status
from agentdeck.config.profile import Profile
from agentdeck.config.schema import Config
from agentdeck.runner.spec import build_spec
from agentdeck.runner.supervisor import Supervisor
from agentdeck.store.agent_dir import AgentDir

T = TypeVar("T")


class VacantRunner(Supervisor):
    def __init__(self, directory: AgentDir, record: AgentRecord, config: Config) -> None:
        blueprint = build_spec(directory, record, config, Profile())
        super().__init__(directory, record, blueprint, config, Profile(), reload_config=lambda: config)

    async def run(self, client: Callable[[], T]) -> T:
        """Keeps the sandbox for as long as `client` runs, on another thread."""
        try:
            await self.open()
            await self.serve()
            return await asyncio.to_thread(client)
        finally:
            await self.close(None)

    def observe(self) -> Status:
        return Status(state=State.WORKING, since=0)

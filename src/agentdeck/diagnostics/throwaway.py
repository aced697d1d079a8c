"""A sandbox with the user's configuration, around an empty directory, that leaves nothing behind."""

import asyncio
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from agentdeck.api.agent import Agent, AgentRecord, Backend, State, Status
from agentdeck.config.schema import Config
from agentdeck.machine.containers import choose_container, with_image
from agentdeck.machine.incomplete import creating
from agentdeck.machine.names import agent_dir_for
from agentdeck.machine.preflight import check_backend
from agentdeck.runner.session import Hooks, Session
from agentdeck.runner.spec import build_spec
from agentdeck.system.nofollow import closing_fd

T = TypeVar("T")


def with_throwaway_sandbox(repo: Path | None, config: Config, use: Callable[[Agent], T]) -> T:
    check_backend(config.sandbox.backend)
    container = None
    if config.sandbox.backend is Backend.PODMAN:
        container = with_image(choose_container(config.sandbox.podman), None)
    with tempfile.TemporaryDirectory(prefix="agentdeck-probe-") as scratch:
        worktree = Path(scratch).resolve() / "worktree"
        worktree.mkdir()
        if not repo:
            repo = worktree.with_name("checkout")
            (repo / ".git/hooks").mkdir(parents=True)
        record = AgentRecord(
            name=f"probe-{os.getpid()}",
            repo=str(repo),
            branch=None,
            worktree=str(worktree),
            agent=None,
            command=("sh",),
            sandbox=config.sandbox.backend,
            container=container,
            created=time.time(),
        )
        directory = agent_dir_for(repo, record.name)

        async def run() -> T:
            hooks = Hooks(observe=lambda: Status(state=State.WORKING, since=0))
            async with Session(
                directory, build_spec(directory, record, config), hooks, throwaway=True
            ) as session:
                await session.serve()
                return await asyncio.to_thread(lambda: use(directory.read()))

        with creating():
            lock = directory.create(record)
        with closing_fd(lock):
            try:
                return asyncio.run(run())
            finally:
                directory.delete()

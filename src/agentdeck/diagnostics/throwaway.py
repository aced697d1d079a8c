"""A sandbox with the user's configuration, around an empty directory, that leaves nothing behind."""

import asyncio
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from agentdeck.api.agent import Agent, AgentRecord, Backend
from agentdeck.config.schema import Config
from agentdeck.machine.containers import choose_container, with_image
from agentdeck.machine.names import agent_dir_for
from agentdeck.machine.preflight import check_backend
from agentdeck.runner.vacant import VacantRunner
from agentdeck.system.linux.nofollow import closing_fd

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
            return await VacantRunner(directory, record, config).run(lambda: use(directory.read()))

        with closing_fd(directory.create(record)):
            try:
                return asyncio.run(run())
            finally:
                directory.delete()

"""Builds the sandbox of an agent that has ended once more, for one command."""

import os
from collections.abc import Sequence
from pathlib import Path

from agentdeck.api.agent import Status
from agentdeck.api.mounts import CommandMounts
from agentdeck.config.load import load_config
from agentdeck.runner.session import Hooks, Session
from agentdeck.runner.spec import build_spec
from agentdeck.runner.workspaces import binds_of, git_directories_of, open_workspaces
from agentdeck.store.agent_dir import AgentDir
from agentdeck.system.nofollow import closing_fd


async def run_in_new_sandbox(
    directory: AgentDir, last: Status, command: Sequence[str], mounts: CommandMounts | None, output: int
) -> int:
    """It has the agent's grants, and is denied the rest. The agent's status stays as it ended.

    The caller holds the agent's lock.
    """
    record = directory.read_record()
    config, workspaces = load_config(Path(record.repo)), open_workspaces(directory, record)
    binds, read_only = binds_of(workspaces), git_directories_of(workspaces)
    spec = build_spec(directory, record, config, ask=False, binds=binds, read_only=read_only)
    async with Session(directory, spec, Hooks(), last_run=last) as session:
        with closing_fd(os.open(os.devnull, os.O_RDONLY)) as nothing:
            program = session.sandbox.spawn(command, (nothing, output, output), terminal=None, mounts=mounts)
        await session.serve()  # so that `stop` and `rm` reach it
        return (await session.until_end(program)).exit_code or 0

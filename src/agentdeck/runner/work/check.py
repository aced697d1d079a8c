"""Builds the sandbox of an agent that has ended once more, for one command."""

import os
from collections.abc import Sequence
from pathlib import Path

from agentdeck.api.agent import Status
from agentdeck.api.mounts import CommandMounts
from agentdeck.api.requests import AccessKind
from agentdeck.config.load import load_config
from agentdeck.config.profile import Profile
from agentdeck.git.worktree.workspace import Workspace
from agentdeck.runner.resuming import restore_paths
from agentdeck.runner.spec import build_spec
from agentdeck.runner.supervisor import Supervisor
from agentdeck.store.agent_dir import AgentDir
from agentdeck.system.linux.nofollow import closing_fd


class CheckRunner(Supervisor):
    """It has the agent's grants, and is denied the rest. The caller holds the agent's lock."""

    def __init__(self, directory: AgentDir, last: Status) -> None:
        record, workspace = directory.read_record(), Workspace.open(directory.git)
        config = load_config(Path(record.repo))
        read_only = [checkout.common_dir for checkout in workspace.checkouts]
        blueprint = build_spec(
            directory, record, config, Profile(), binds=workspace.binds(), read_only=read_only
        )
        super().__init__(
            directory, record, blueprint, config, Profile(), reload_config=lambda: config, ask=False
        )
        self._standing.restore(last.grants, last.revoked)
        self._revoked = [grant.target for grant in last.revoked if grant.kind is not AccessKind.NETWORK]

    async def run(self, command: Sequence[str], mounts: CommandMounts | None, output: int) -> int:
        try:
            await self.open()
            await restore_paths(self.sandbox, self._standing.policy, self._revoked)
            with closing_fd(os.open(os.devnull, os.O_RDONLY)) as nothing:
                program = self.sandbox.spawn(command, (nothing, output, output), terminal=None, mounts=mounts)
            await self.serve()  # so that `stop` and `rm` reach it
            return (await self.until_end(program)).exit_code or 0
        finally:
            await self.close(None)

    def observe(self) -> Status:
        return self.status

    def publish(self) -> None:
        """The agent stays as it ended."""

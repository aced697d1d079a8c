"""The repositories of an agent's task, as its runner keeps them: shown in the sandbox, and in sync."""

import asyncio
import shlex
from contextlib import suppress
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from agentdeck.api.agent import AgentRecord, NoticeCode
from agentdeck.api.errors import UserError
from agentdeck.api.requests import AccessKind, Request
from agentdeck.api.review import about
from agentdeck.api.work import name_list
from agentdeck.config.load import load_config
from agentdeck.config.profile import Profile
from agentdeck.git.sync.watcher import keep_in_sync
from agentdeck.git.worktree.workspace import Workspace
from agentdeck.runner.place import other_repo_at
from agentdeck.runner.session import Session
from agentdeck.runner.spec import other_worktrees
from agentdeck.runner.work.diff_monitor import DiffMonitor
from agentdeck.runner.work.grant_follower import GrantFollower
from agentdeck.security.policy.boundaries import within
from agentdeck.store.agent_dir import AgentDir


class Repositories:
    def __init__(
        self, directory: AgentDir, record: AgentRecord, profile: Profile, session: Session, work: DiffMonitor
    ) -> None:
        self._directory, self._record, self._profile = directory, record, profile
        self._session, self._work = session, work
        self._followers = [
            GrantFollower(part, workspace, session)
            for part, workspace in zip(record.parts, work.workspaces, strict=True)
        ]
        self._syncing: list[asyncio.Task[None]] = []
        self._adding = asyncio.Lock()
        self._can_be_added = cache(self._find_out)

    def to_set_up(self) -> list[tuple[AgentRecord, Workspace]]:
        """The first one comes last, since it is the likeliest to depend on the others."""
        parts = zip(self._record.parts, self._work.workspaces, strict=True)
        return [(part, each) for part, each in parts if each.setup_due.exists()][::-1]

    def _start_syncing(self) -> None:
        for workspace in self._work.workspaces[len(self._syncing) :]:
            self._syncing.append(asyncio.create_task(self._keep_in_sync(workspace)))

    def stop_syncing(self) -> None:
        for task in self._syncing:
            task.cancel()

    async def sync(self) -> None:
        for workspace in self._work.workspaces:
            for sentence in await asyncio.to_thread(workspace.sync):
                self._session.notice(NoticeCode.SYNC, about(workspace.prefix, sentence))

    def follow_grants(self) -> None:
        for follower in self._followers:
            follower.catch_up()

    def with_offer(self, request: Request) -> Request:
        """A write in another repository can be answered with a worktree of that."""
        for choice in request.choices if request.kind is AccessKind.WRITE else ():
            if choice.label == "repository" and self._can_be_added(choice.target):
                return replace(request, repository=choice.target)
        return request

    async def take_up_added(self) -> None:
        """Shows the agent the worktrees that its record has gained, and keeps all in sync from now on."""
        async with self._adding:
            with suppress(UserError, OSError):  # a damaged record is no reason to end the agent
                self._record = replace(self._record, others=self._directory.read_record().others)
            record = self._record
            for worktree in other_worktrees(record)[len(self._work.workspaces) - 1 :]:
                part = record.parts[worktree.number]
                workspace = Workspace.open(self._directory.git_of(worktree.number))
                self._tell_of_those_left_behind(part)
                await self._session.enforcer.add_worktree(worktree, workspace.binds())
                self._work.add(workspace)
                self._followers.append(GrantFollower(part, workspace, self._session))
                if workspace.setup_due.exists():
                    self._tell_of_setup(part)
            self._start_syncing()
            self._can_be_added.cache_clear()
            self.follow_grants()
            self._session.publish()

    def _find_out(self, checkout: str) -> bool:
        with suppress(UserError, OSError):
            return other_repo_at(Path(checkout), self._record, self._profile)[1].checkout == checkout
        return False

    async def _keep_in_sync(self, workspace: Workspace) -> None:
        def tell(sentence: str) -> None:
            self._session.notice(NoticeCode.SYNC, about(workspace.prefix, sentence))

        def retract(sentence: str) -> None:
            self._session.retract(about(workspace.prefix, sentence))

        await keep_in_sync(workspace, tell, self._work.look_again, retract, self._work.wait_for_a_sync())

    def _tell_of_those_left_behind(self, part: AgentRecord) -> None:
        """A mount does not move a program that stands beneath it."""
        processes, names = self._session.sandbox.processes, set()
        for asker in filter(None, map(processes.by_host_pid, processes.pids())):
            with suppress(OSError):
                if within(processes.directory_of(asker), part.inside):
                    names.add(asker.chain[-1] if asker.chain else "a program")
        if names:
            self._session.notice(
                NoticeCode.GRANT,
                f"{name_list(sorted(names))} had changed into your checkout of {part.repo_name} before "
                f'{part.name} got a worktree of it. Writes from there fail with "Stale file handle". '
                "Have the agent run that command again.",
            )

    def _tell_of_setup(self, part: AgentRecord) -> None:
        script = f"cd {shlex.quote(part.inside)} && {load_config(Path(part.repo)).worktree.setup}"
        self._session.notice(
            NoticeCode.SET_UP,
            f"The set-up command of {part.repo_name} runs at {part.name}'s next start."
            f" To run it now: `agentdeck shell {part.name} -- sh -c {shlex.quote(script)}`.",
        )

"""Runs one command in the foreground, sandboxed, in a directory of the user's."""

import os
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

from agentdeck.api.agent import AgentRecord, Backend
from agentdeck.machine.run.ending import clear_up, clear_up_killed, save_baselines
from agentdeck.machine.run.warden import Warden
from agentdeck.security.workdir.guard import make_placeholders
from agentdeck.store.agent_dir import AgentDir, list_agents
from agentdeck.system.loading import load_asyncio, loading
from agentdeck.system.nofollow import closing_fd


def run_in_sandbox(
    command: Sequence[str],
    workdir: Path,
    *,
    ask: bool,
    srt_settings: Path | None,
    like_srt: bool,
    say: Callable[[str], None],
) -> int:
    """Returns the command's exit status."""
    _clear_killed_runs(say)  # first, or what they planted would pass for the user's
    with closing(Warden(workdir, say)) as warden:
        with loading():  # the warden searches meanwhile
            load_asyncio()
            import asyncio

            from agentdeck.machine.incomplete import creating
            from agentdeck.machine.names import agent_dir_for
            from agentdeck.machine.preflight import check_backend, check_texts
            from agentdeck.machine.run.plan import Plan
            from agentdeck.machine.run.stashes import StashGuard
            from agentdeck.runner.foreground import run_in_foreground
            from agentdeck.security.credentials.secrets import CANARY_VARIABLES
        plan = Plan(workdir, warden.repository(), srt_settings, like_srt=like_srt, say=say)
        record = AgentRecord(
            name=f"run-{os.getpid()}",
            repo=str(plan.repo),
            branch=None,
            worktree=str(workdir),
            agent=None,
            command=tuple(command),
            sandbox=Backend.BWRAP,
            created=time.time(),
        )
        check_texts(record)
        check_backend(record.sandbox)
        os.environ.update(CANARY_VARIABLES)
        directory = agent_dir_for(plan.repo, record.name)

        async def run() -> int:
            with closing(StashGuard(directory.path / "unstashed", say)) as stashes:
                return await run_with(stashes)

        async def run_with(stashes: StashGuard) -> int:
            def before_start(first_process: int) -> None:
                stashes.wait()
                stashes.follow()
                warden.started(directory, first_process)

            over_git = stashes.start(plan.repositories_shown())
            surveys = [warden.survey(root) for root in plan.guarded]
            spec = plan.spec(directory, record, surveys, over_git, ask=ask)
            save_baselines(directory, [baseline for baseline, _ in surveys])
            for baseline, _ in surveys:
                make_placeholders(baseline)
            return await run_in_foreground(
                directory,
                spec,
                command,
                reload_config=plan.read_config,
                say=say,
                before_start=before_start,
            )

        with creating():
            lock = directory.create(record)
        with closing_fd(lock):
            try:
                return asyncio.run(run())
            finally:
                signal.signal(signal.SIGINT, signal.SIG_IGN)  # one Ctrl-C too many must not stop this
                clear_up(directory, warden.end(directory), say)


def _clear_killed_runs(say: Callable[[str], None]) -> None:
    for agent in list_agents()[0]:
        if agent.record.branch is None and agent.status.state.ended:
            clear_up_killed(AgentDir.for_key(agent.key), say)

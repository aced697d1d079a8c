"""Starts an agent that has ended again, where it left off."""

import time
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from agentdeck.api.agent import Agent, State
from agentdeck.api.errors import UserError
from agentdeck.machine.create import check_command
from agentdeck.machine.incomplete import require_whole
from agentdeck.machine.preflight import check_backend
from agentdeck.machine.starting import StartingRunner
from agentdeck.profiles.catalog import find_profile
from agentdeck.store.agent_dir import AgentDir, announce_change
from agentdeck.system.nofollow import closing_fd

# A runner has the lock for a moment after it reports its end.
_LETTING_GO_SECONDS = 5


def resume_agent(agent: Agent) -> Agent:
    """Leaves it as it was if it cannot start."""
    record, directory = agent.record, AgentDir.for_key(agent.key)
    if record.branch is None:
        raise UserError(f"{record.name} belongs to `agentdeck run`. Run that again.")
    check_command(record, find_profile(record.agent, Path(record.repo)))
    check_backend(record.sandbox)
    last, lock = _take_over(directory)
    try:
        with closing_fd(lock), StartingRunner(record.name) as runner:
            directory.write_status(last.status)  # after a crash, the file still says that it runs
            _mend_after_kill(last)
            fresh = replace(last.status, state=State.STARTING, since=time.time(), exit_code=None)
            directory.write_status(replace(fresh, message=None, notices=(), notice_codes=()))
            announce_change()
            try:
                runner.go(directory, lock)
            except UserError:
                directory.write_status(last.status)
                raise
    finally:
        announce_change()
    return directory.read()


def _take_over(directory: AgentDir) -> tuple[Agent, int]:
    """The agent as it ended, and its lock."""
    deadline = time.monotonic() + _LETTING_GO_SECONDS
    while True:
        last = directory.read()
        if last.status.state.ended:
            require_whole(last)
            with suppress(BlockingIOError):
                return last, directory.take_lock(wait=False)
        is_settled = last.status.runner_pid and not last.status.state.ended
        if is_settled or time.monotonic() > deadline:
            raise UserError(f"{last.record.name} is running already.")
        time.sleep(0.01)


def _mend_after_kill(agent: Agent) -> None:
    from agentdeck.machine.review.work import workspaces_of  # after the runner, which takes longer to load
    from agentdeck.machine.trash.moves import finish_restoring

    workspaces = workspaces_of(agent)
    finish_restoring(agent)
    for workspace in workspaces:
        workspace.unlock()

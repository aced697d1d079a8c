"""Starts an agent that has ended again, where it left off."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from agentdeck.api.agent import Agent, Resumed, State
from agentdeck.api.errors import Problem, UserError
from agentdeck.machine.create import check_command
from agentdeck.machine.incomplete import require_whole
from agentdeck.machine.preflight import check_backend
from agentdeck.machine.starting import StartingRunner
from agentdeck.profiles.catalog import find_profile
from agentdeck.store.agent_dir import AgentDir, announce_change

_AT_ONCE = 4
# A runner has the lock for a moment after it reports its end, or after its starter is killed.
_LETTING_GO_SECONDS = 5


def is_resumable(agent: Agent) -> bool:
    return agent.status.state.ended and agent.record.branch is not None


def resume_agent(agent: Agent) -> Agent:
    """Leaves it as it was if it cannot start."""
    record, directory = agent.record, AgentDir.for_key(agent.key)
    if record.branch is None:
        raise UserError(f"{record.name} belongs to `agentdeck run`. Run that again.")
    check_command(record, find_profile(record.agent, Path(record.repo)))
    check_backend(record.sandbox)
    last, lock = _take_over(directory)
    try:
        with StartingRunner(directory, lock) as runner:
            directory.write_status(last.status)  # after a crash, the file still says that it runs
            _mend_after_kill(last)
            fresh = replace(last.status, state=State.STARTING, since=time.time(), exit_code=None)
            directory.write_status(replace(fresh, message=None, notices=(), notice_codes=()))
            announce_change()
            try:
                runner.go()
            except UserError:
                directory.write_status(last.status)
                raise
    finally:
        announce_change()
    return directory.read()


def resume_stopped(agents: Sequence[Agent]) -> list[Resumed]:
    """One that fails does not hold up the others. Those that exited by themselves are left."""

    def attempt(agent: Agent) -> Resumed:
        try:
            return Resumed(resume_agent(agent), None)
        except UserError as error:
            return Resumed(agent, Problem(error.code, str(error), agent.key))

    stopped = [agent for agent in agents if is_resumable(agent) and agent.status.state is State.STOPPED]
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return list(pool.map(attempt, stopped))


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

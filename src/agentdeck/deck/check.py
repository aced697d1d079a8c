"""Runs the project's check on an agent's work."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from agentdeck.client.blocking import Connection, NotRunning
from agentdeck.config.load import load_config
from agentdeck.deck.review import open_reviewer
from agentdeck.git.changes import changed_paths
from agentdeck.git.command import GitError
from agentdeck.git.review import Review, Reviewer
from agentdeck.model.agent import Agent
from agentdeck.model.errors import UserError
from agentdeck.model.evidence import Check
from agentdeck.protocol import control
from agentdeck.store.agent_dir import AgentDir
from agentdeck.store.review_notes import editing_notes
from agentdeck.system.nofollow import closing_fd

_KEPT_OUTPUT = 32 << 10


def check_command(agent: Agent) -> str:
    if command := load_config(Path(agent.record.repo)).worktree.check:
        return command
    raise UserError(
        'This project has no check command. Set one, such as check = "make test", under [worktree] in '
        ".agentdeck.toml, and run `agentdeck trust`."
    )


def run_check(agent: Agent, on_output: Callable[[bytes], None]) -> Check:
    """Call it from the main thread: for an agent that has ended, it builds the sandbox itself."""
    command, directory = check_command(agent), AgentDir.for_key(agent.key)
    reviewer, tail = open_reviewer(agent), bytearray()
    snapshots = reviewer.snapshots()
    for number, store in reviewer.stores.items():
        store.hold("checked", snapshots[number].tree)

    def collect(data: bytes) -> None:
        tail[:] = (tail + data)[-_KEPT_OUTPUT:]
        on_output(data)

    argv = ("/bin/sh", "-c", command)
    run = _run_afresh if directory.read_status().state.ended else _run_beside_agent
    code = run(directory, argv, collect)
    trees = tuple(snapshot.tree for snapshot in snapshots)
    check = Check(
        command=command, time=time.time(), exit_code=code, trees=trees, output=tail.decode(errors="replace")
    )
    with editing_notes(directory) as notes:
        notes.check = check
    return check


def _run_beside_agent(directory: AgentDir, argv: tuple[str, ...], collect: Callable[[bytes], None]) -> int:
    with suppress(NotRunning), Connection(directory) as connection:
        connection.call(control.Execute(argv))
        connection.send(control.Input(b""))
        while not isinstance(message := connection.receive(), control.Exited):
            if isinstance(message, control.Output):
                collect(message.data)
        return message.code
    raise UserError("The agent started or ended meanwhile. Run the check again.")


def _run_afresh(directory: AgentDir, argv: Sequence[str], collect: Callable[[bytes], None]) -> int:
    import asyncio

    from agentdeck.runner.work_check import CheckRunner

    async def run(reading: int, writing: int) -> int:
        def read() -> None:
            with suppress(BlockingIOError):
                collect(os.read(reading, 1 << 20))

        os.set_blocking(reading, False)
        asyncio.get_running_loop().add_reader(reading, read)
        code = await CheckRunner(directory, last).run(argv, writing)
        read()
        return code

    last = directory.read_status()
    with closing_fd(directory.take_lock()):
        directory.write_status(last)  # after a crash, the file still says that it runs
        reading, writing = os.pipe()
        with closing_fd(reading), closing_fd(writing):
            return asyncio.run(run(reading, writing))


def changed_since_check(reviewer: Reviewer, review: Review, check: Check) -> int:
    try:
        return sum(
            len(changed_paths(store, check.trees[number], review.snapshots[number].tree))
            for number, store in reviewer.stores.items()
        )
    except GitError:  # that state is gone
        return max(len(review.files), 1)

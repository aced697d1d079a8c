"""Runs the project's check on what the target would become with an agent's work."""

import os
import shlex
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from agentdeck.api.agent import Agent, AgentRecord
from agentdeck.api.errors import NotRunning, UserError
from agentdeck.api.evidence import Check
from agentdeck.api.mounts import CommandMounts
from agentdeck.api.protocol import control
from agentdeck.api.review import Review
from agentdeck.api.text import printable
from agentdeck.api.work import name_list
from agentdeck.config.load import load_config
from agentdeck.git.command import GitError
from agentdeck.git.hooks.sandboxed import scratch_directory
from agentdeck.git.merge.refusals import require_merged
from agentdeck.git.review.changes import changed_paths
from agentdeck.git.review.joint import pairs
from agentdeck.git.review.result_copy import ResultCopy
from agentdeck.git.review.reviewer import Reviewer
from agentdeck.git.worktree.dependencies import is_dependency
from agentdeck.git.worktree.workspace import Workspace
from agentdeck.link.connection import Connection
from agentdeck.machine.control import connect
from agentdeck.machine.trash.regenerable import is_regenerable_directory, is_regenerable_file
from agentdeck.store.agent_dir import AgentDir
from agentdeck.store.review_notes import editing_notes, read_notes
from agentdeck.system.nofollow import closing_fd

KEPT_OUTPUT = 32 << 10


def _configured_check(agent: Agent) -> str | None:
    """That of each of its repositories, one after the other."""
    parts = AgentDir.for_key(agent.key).read_record().parts
    first, *others = (load_config(Path(part.repo)).worktree.check for part in parts)
    if not any(others):
        return first
    return " && ".join(
        f"(cd {shlex.quote(os.path.relpath(part.inside, parts[0].inside))} && sh -c {shlex.quote(command)})"
        for part, command in zip(parts, (first, *others), strict=True)
        if command
    )


def check_command(agent: Agent) -> str:
    if command := _configured_check(agent):
        return command
    raise UserError(
        'This project has no check command. Set one, such as check = "make test", under [worktree] in '
        ".agentdeck.toml, and run `agentdeck trust`."
    )


def _belongs_in_the_check(parts: Sequence[AgentRecord], workspace: Workspace, name: str) -> bool:
    """Whether an ignored entry would be there after the landing too: the user has it, or a tool makes it.

    A source file that git happens to ignore would let the check pass on work that is broken once it lands.
    """
    part, path = parts[workspace.position], workspace.worktree / name
    if is_dependency(path) or (part.checkout and os.path.lexists(Path(part.checkout, name))):
        return True
    settings = load_config(Path(part.repo)).worktree
    patterns = (os.path.normpath(each).split("/") for each in (*settings.reuse, *settings.copy))
    if any(all(map(fnmatchcase, name.split("/"), pattern)) for pattern in patterns):
        return True
    with suppress(OSError):
        siblings = os.listdir(path.parent)
        if is_regenerable_file(path.name, siblings) or (
            path.is_dir() and is_regenerable_directory(path.name, os.listdir(path), siblings)
        ):
            return True
        return path.lstat().st_mtime <= workspace.setup_done.stat().st_mtime
    return False


def run_check(
    agent: Agent,
    reviewer: Reviewer,
    review: Review,
    on_line: Callable[[str], None],
    command: str | None = None,
) -> Check:
    """Call it from the main thread: for an agent that has ended, it builds the sandbox itself."""
    command, directory, tail = command or check_command(agent), AgentDir.for_key(agent.key), bytearray()
    require_merged(review, "There is no result to check")

    pending = bytearray()

    def collect(data: bytes) -> None:
        tail[:] = (tail + data)[-KEPT_OUTPUT:]
        *lines, pending[:] = (pending + data).split(b"\n")
        for line in lines:
            on_line(line.decode(errors="replace").removesuffix("\r"))

    with scratch_directory() as scratch:
        parts = directory.read_record().parts
        insides = [Path(part.inside) for part in parts]
        copy = ResultCopy(reviewer, review, scratch, insides, partial(_belongs_in_the_check, parts))
        run = _run_afresh if directory.read_status().state.ended else _run_beside_agent
        code = run(directory, copy.command_line(command), copy.mounts, collect)
        if code and copy.left_out:
            said = f"The check ran without these, which git ignores: {name_list(copy.left_out)}."
            advice = "If it needs one, have the agent commit it, or list it in `reuse` under [worktree]."
            collect(b"\n" * bool(pending) + f"{said} {advice}\n".encode())
        if pending:
            on_line(pending.decode(errors="replace"))
        if not copy.was_made:
            raise UserError(
                f"The check did not run, since the work could not be copied for it (status {code}). "
                "If the agent was started before an upgrade of agentdeck, stop and resume it."
            )
    for each, part in pairs(reviewer, review):
        for number, store in each.stores.items():
            store.hold("checked", part.results[number])
    trees = tuple(tree for part in review.each for tree in part.results)
    output = tail.decode(errors="replace")
    check = Check(command=command, time=time.time(), exit_code=code, trees=trees, output=output)
    with editing_notes(directory) as notes:
        notes.check = check
    return check


def check_warning(agent: Agent, reviewer: Reviewer, review: Review) -> str | None:
    """What to say before landing this, unless the project has no check or it has passed on this result."""
    try:
        command = _configured_check(agent)
    except UserError as error:
        return f"Whether your check has passed is unknown: {error}"
    if not command:
        return None
    check, name = read_notes(AgentDir.for_key(agent.key)).check, f"Your check ({printable(command)})"
    if not check or check.command != command:
        return f"{name} has not run on this work."
    if changed := changed_since_check(reviewer, review, check):
        last = f"It had failed, with status {check.exit_code}." if check.exit_code else "It had passed."
        files = "1 file differs" if changed == 1 else f"{changed:,} files differ"
        return f"{name} is out of date: {files} from what it ran on. {last}"
    return f"{name} failed on this work, with status {check.exit_code}." if check.exit_code else None


def _run_beside_agent(
    directory: AgentDir, argv: tuple[str, ...], mounts: CommandMounts | None, collect: Callable[[bytes], None]
) -> int:
    with suppress(NotRunning), Connection(connect(directory)) as connection:
        connection.call(control.Execute(argv, mounts=mounts))
        connection.send(control.Input(b""))
        while not isinstance(message := connection.receive(), control.Exited):
            if isinstance(message, control.Output):
                collect(message.data)
        return message.code
    raise UserError("The agent started or ended meanwhile. Run the check again.")


def _run_afresh(
    directory: AgentDir, argv: Sequence[str], mounts: CommandMounts | None, collect: Callable[[bytes], None]
) -> int:
    import asyncio

    from agentdeck.runner.work.check import run_in_new_sandbox

    async def run(reading: int, writing: int) -> int:
        def read() -> None:
            with suppress(BlockingIOError):
                collect(os.read(reading, 1 << 20))

        os.set_blocking(reading, False)
        asyncio.get_running_loop().add_reader(reading, read)
        code = await run_in_new_sandbox(directory, last, argv, mounts, writing)
        read()
        return code

    last = directory.read_status()
    with closing_fd(directory.take_lock()):
        directory.write_status(last)  # after a crash, the file still says that it runs
        reading, writing = os.pipe()
        with closing_fd(reading), closing_fd(writing):
            return asyncio.run(run(reading, writing))


def changed_since_check(reviewer: Reviewer, review: Review, check: Check) -> int:
    changed, trees = 0, check.trees
    try:
        for each, part in pairs(reviewer, review):
            # A repository that was added after the check is compared with where its work began.
            checked, trees = trees[: len(part.results)] or part.origins, trees[len(part.results) :]
            for number, store in each.stores.items():
                changed += len(changed_paths(store, checked[number], part.results[number]))
    except GitError:  # that state is gone
        return max(len(review.files), 1)
    return changed

"""Builds the sandbox for a hook or a filter: `python -I -m agentdeck.runner.one_command SCRATCH`.

`git/hooks/sandboxed.py` describes the job. Nobody is asked anything, since an editor may have started it;
what the command was denied is named afterwards. The command gets our stdin and stdout, which have to be
pipes or files. Its errors are passed on as plain text.
"""

import sys

from agentdeck.system.loading import load_asyncio, load_libraries, loading

with loading():
    load_libraries()
    load_asyncio()
    import asyncio
    import os
    import signal
    import time
    from contextlib import suppress
    from pathlib import Path

    from msgspec.structs import replace

    from agentdeck.api.agent import AgentRecord, Backend, OtherRepo, Status
    from agentdeck.api.errors import UserError
    from agentdeck.api.mounts import Bind
    from agentdeck.api.requests import Verdict
    from agentdeck.api.text import printable
    from agentdeck.api.trace import Event
    from agentdeck.config.load import load_config
    from agentdeck.git.hooks.sandboxed import Job
    from agentdeck.git.layout import WorkspaceRecord
    from agentdeck.git.repository import main_checkout
    from agentdeck.runner.session import Hooks, Session
    from agentdeck.runner.spec import build_spec
    from agentdeck.security.spec import SandboxSpec
    from agentdeck.store.agent_dir import AgentDir
    from agentdeck.system.causes import cause_of
    from agentdeck.system.nofollow import closing_fd

_NOT_RUN = 126
_LONGEST_LINE = 1 << 16
_MAX_DENIALS = 5


async def _run(scratch: Path) -> int:
    job, directory = Job.read(scratch), AgentDir(scratch)
    spec, last_run = _sandbox_for(job, directory)
    denied: dict[str, None] = {}

    def note_denial(event: Event) -> None:
        if event.verdict is Verdict.DENIED and len(denied) < _MAX_DENIALS:
            denied[f"{event.type} {event.target}"] = None

    hooks = Hooks(recorded=note_denial)
    async with Session(directory, spec, hooks, last_run=last_run, throwaway=True) as session:
        command = ["/bin/sh", "-c", 'cd "$0" && exec "$@"', str(spec.inside(job.start)), *job.command]
        reading, writing = os.pipe()
        with closing_fd(writing):
            program = session.sandbox.spawn(
                command, (0, 1, writing), terminal=None, environment=job.environment
            )
        asyncio.get_running_loop().add_signal_handler(signal.SIGINT, program.signal_group, signal.SIGINT)
        relay = asyncio.create_task(asyncio.to_thread(_relay, reading))
        last = await session.until_end(program)
        await relay
    if last.message:
        _say(f"It was {last.message}.")
    if denied:
        _say(f"Its sandbox denied: {', '.join(denied)}.")
        _say(f"`agentdeck allow {spec.name}`, or [sandbox] in your configuration, grants more.")
    return last.exit_code or 0


def _sandbox_for(job: Job, directory: AgentDir) -> tuple[SandboxSpec, Status | None]:
    """Also returns the agent's status, whose grants the command shares."""
    workspace = WorkspaceRecord.read(job.workspace)
    others: list[OtherRepo] = []
    binds = list(job.binds)
    try:
        agent = AgentDir(job.workspace.parent).read()
        repo, last_run, parts = agent.record.repo, agent.status, agent.record.parts
        if workspace.position >= len(parts):
            raise UserError("It is still being added to the task.")
        own = parts.pop(workspace.position)
        checkout = own.checkout or own.repo
        # git-crypt gets its key from the repository, and beside it must find none of the agent's programs.
        users = (checkout, *(each.common_dir for each in workspace.checkouts))
        has_key = any(bind.target.is_relative_to(place) for bind in job.binds for place in users)
        at_checkout = own.at_checkout and job.workdir == Path(workspace.worktree) and not has_key
        if at_checkout and parts:
            others, beside = _other_worktrees(
                AgentDir(job.workspace.parent), agent.record, workspace.position
            )
            binds += beside
    except (OSError, UserError):  # with a damaged record, the configuration alone counts
        repo, last_run = str(main_checkout(Path(workspace.checkouts[0].common_dir))), None
        checkout, at_checkout = repo, False
    record = AgentRecord(
        name=workspace.name,
        repo=repo,
        branch=None,
        worktree=str(job.workdir),
        agent=None,
        command=tuple(job.command),
        sandbox=Backend.BWRAP,  # whatever the agent's is: an image lacks the user's tools
        created=time.time(),
        checkout=checkout,
        at_checkout=at_checkout,
        others=tuple(others),
    )
    read_only = [Path(checkout.common_dir) for checkout in workspace.checkouts]
    config = load_config(Path(repo))
    return build_spec(directory, record, config, ask=False, binds=binds, read_only=read_only), last_run


def _other_worktrees(
    directory: AgentDir, record: AgentRecord, own: int
) -> tuple[list[OtherRepo], list[Bind]]:
    """A hook finds the task's other repositories as the agent has them, and cannot change them."""
    from agentdeck.git.worktree.workspace import Workspace

    others, binds = [], []
    for number, part in enumerate(record.parts):
        if number != own and part.at_checkout:
            with suppress(OSError, UserError):  # it is not there yet, or no longer
                git = [
                    replace(bind, writable=False) for bind in Workspace.open(directory.git_of(number)).binds()
                ]
                binds += [Bind(Path(part.worktree), Path(part.worktree), copy_on_write=True), *git]
                others.append(OtherRepo(part.repo, part.inside, part.worktree))
    return others, binds


def _relay(descriptor: int) -> None:
    with open(descriptor, errors="replace") as errors:
        while line := errors.readline(_LONGEST_LINE):
            with suppress(OSError):  # nobody listens, but the command has to go on
                print(printable(line.removesuffix("\n").expandtabs()), file=sys.stderr, flush=True)


def _say(sentence: str) -> None:
    print(f"agentdeck: {printable(sentence)}", file=sys.stderr, flush=True)


async def _main(scratch: Path) -> int:
    try:
        return await _run(scratch)
    except (UserError, OSError) as error:
        for line in f"Cannot build a sandbox for your hook or filter: {cause_of(error)}".split("\n"):
            _say(line)
        return _NOT_RUN


if __name__ == "__main__":
    try:
        sys.exit(asyncio.run(_main(Path(sys.argv[1]))))
    except KeyboardInterrupt:
        sys.exit(130)

"""Builds the sandbox for a hook or a filter: `python -I -m agentdeck.runner.one_command SCRATCH`.

`git/hooks/sandboxed.py` describes the job. Nobody is asked anything, since an editor may have started it;
what the command was denied is named afterwards. The command gets our stdin and stdout, which have to be
pipes or files. Its errors are passed on as plain text.
"""

import sys

from agentdeck.system.loading import loading, without

with loading():
    with without("ssl"):  # only an agent's key relay speaks TLS
        import asyncio

    import os
    import signal
    import time
    from contextlib import suppress
    from pathlib import Path

    from agentdeck.api.agent import AgentRecord, Backend, State, Status
    from agentdeck.api.errors import UserError
    from agentdeck.api.requests import AccessKind, Verdict
    from agentdeck.api.text import printable
    from agentdeck.api.trace import Event
    from agentdeck.config.load import load_config
    from agentdeck.config.profile import Profile
    from agentdeck.git.hooks.sandboxed import Job
    from agentdeck.git.layout import Record
    from agentdeck.git.repository import main_checkout
    from agentdeck.runner.resuming import restore_paths
    from agentdeck.runner.spec import build_spec
    from agentdeck.runner.supervisor import Supervisor
    from agentdeck.store.agent_dir import AgentDir
    from agentdeck.system.causes import cause_of
    from agentdeck.system.linux.nofollow import closing_fd

_NOT_RUN = 126
_LONGEST_LINE = 1 << 16
_MAX_DENIALS = 5


class OneCommand(Supervisor):
    def __init__(self, scratch: Path) -> None:
        self._job = job = Job.read(scratch)
        workspace = Record.read(job.workspace)
        try:
            agent = AgentDir(job.workspace.parent).read()
            repo, self._last = agent.record.repo, agent.status
        except (OSError, UserError):  # with a damaged record, the configuration alone counts
            repo = str(main_checkout(Path(workspace.checkouts[0].common_dir)))
            self._last = Status(state=State.STOPPED, since=0)
        record = AgentRecord(
            name=workspace.name,
            repo=repo,
            branch=None,
            worktree=str(job.workdir),
            agent=None,
            command=tuple(job.command),
            sandbox=Backend.BWRAP,  # whatever the agent's is: an image lacks the user's tools
            created=time.time(),
        )
        directory, config = AgentDir(scratch), load_config(Path(repo))
        read_only = [Path(checkout.common_dir) for checkout in workspace.checkouts]
        blueprint = build_spec(directory, record, config, Profile(), binds=job.binds, read_only=read_only)
        super().__init__(
            directory, record, blueprint, config, Profile(), reload_config=lambda: config, ask=False
        )
        self._standing.restore(self._last.grants, self._last.revoked)
        self._denied: dict[str, None] = {}

    async def run(self) -> int:
        job, (reading, writing) = self._job, os.pipe()
        try:
            with closing_fd(writing):
                await self.open()
                revoked = [
                    grant.target for grant in self._last.revoked if grant.kind is not AccessKind.NETWORK
                ]
                await restore_paths(self.sandbox, self._standing.policy, revoked)
                command = ["/bin/sh", "-c", 'cd "$0" && exec "$@"', str(job.start), *job.command]
                program = self.sandbox.spawn(
                    command, (0, 1, writing), terminal=None, environment=job.environment
                )
            asyncio.get_running_loop().add_signal_handler(signal.SIGINT, program.signal_group, signal.SIGINT)
            relay = asyncio.create_task(asyncio.to_thread(_relay, reading))
            last = await self.until_end(program)
            await relay
        finally:
            await self.close(None)
        if last.message:
            _say(f"It was {last.message}.")
        if self._denied:
            _say(f"Its sandbox denied: {', '.join(self._denied)}.")
            _say(f"`agentdeck allow {self.record.name}`, or [sandbox] in your configuration, grants more.")
        return last.exit_code or 0

    def decided(self, event: Event) -> None:
        if event.verdict is Verdict.DENIED and len(self._denied) < _MAX_DENIALS:
            self._denied[f"{event.type} {event.target}"] = None

    def observe(self) -> Status:
        return self.status

    def publish(self) -> None:
        """It is no agent, and nothing lists it."""


def _relay(descriptor: int) -> None:
    with open(descriptor, errors="replace") as errors:
        while line := errors.readline(_LONGEST_LINE):
            with suppress(OSError):  # nobody listens, but the command has to go on
                print(printable(line.removesuffix("\n").expandtabs()), file=sys.stderr, flush=True)


def _say(sentence: str) -> None:
    print(f"agentdeck: {printable(sentence)}", file=sys.stderr, flush=True)


async def _main(scratch: Path) -> int:
    try:
        return await OneCommand(scratch).run()
    except (UserError, OSError) as error:
        for line in f"Cannot build a sandbox for your hook or filter: {cause_of(error)}".split("\n"):
            _say(line)
        return _NOT_RUN


if __name__ == "__main__":
    try:
        sys.exit(asyncio.run(_main(Path(sys.argv[1]))))
    except KeyboardInterrupt:
        sys.exit(130)

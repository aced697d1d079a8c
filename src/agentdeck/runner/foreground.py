"""`agentdeck run`: one command in a sandbox, supervised by the calling process itself."""

import asyncio
import signal
from collections.abc import Callable, Sequence
from pathlib import Path

from agentdeck.api.agent import AgentRecord, State, Status
from agentdeck.api.attention import describe_wish
from agentdeck.api.errors import UserError
from agentdeck.api.mounts import Bind
from agentdeck.config.profile import Profile
from agentdeck.config.schema import Config
from agentdeck.runner.own_code import copy_own_code
from agentdeck.runner.spec import build_spec
from agentdeck.runner.streams import Streams
from agentdeck.runner.supervisor import Supervisor
from agentdeck.security.sandbox.backend import ProgramNotStarted
from agentdeck.store.agent_dir import AgentDir

_LONG_RUN_SECONDS = 2  # only a command that lasts has to outlive an upgrade
_FORWARDED = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
# The current directory is a mount of its own, and the repository may begin above it.
_VARIABLES = {"GIT_DISCOVERY_ACROSS_FILESYSTEM": "1"}


class ForegroundRunner(Supervisor):
    def __init__(
        self,
        directory: AgentDir,
        record: AgentRecord,
        config: Config,
        *,
        reload_config: Callable[[], Config],
        ask: bool,
        binds: Sequence[Bind],
        read_only: Sequence[Path],
        say: Callable[[str], None],
    ) -> None:
        profile = Profile()
        blueprint = build_spec(directory, record, config, profile, binds=binds, read_only=read_only)
        super().__init__(directory, record, blueprint, config, profile, reload_config=reload_config, ask=ask)
        self._say = say

    async def run(self) -> int:
        """Returns the command's exit status."""
        loop = asyncio.get_running_loop()
        streams = None
        try:
            await self.open()
            streams = Streams(self.sandbox.open_pty)
            program = self.sandbox.spawn(
                self.record.command, streams.stdio, terminal=streams.terminal, environment=_VARIABLES
            )
            streams.handed_over()
            loop.add_signal_handler(signal.SIGWINCH, streams.resize)
            for number in _FORWARDED:
                if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
                    loop.add_signal_handler(number, program.signal_group, number)
            await self.serve()
            loop.call_later(_LONG_RUN_SECONDS, loop.run_in_executor, None, copy_own_code, self.directory.code)
            last = await self.until_end(program)
            if last.message:
                self._say(f"{self.record.name} was {last.message}.")
            return last.exit_code or 0
        except ProgramNotStarted as error:
            self._say(str(error))
            return error.exit_code
        finally:
            await self.close(None)
            if streams:
                streams.close()
                if streams.lost_output:
                    raise UserError(
                        f"Some of the command's output is lost: {streams.lost_output[0].strerror}."
                    )

    def notice(self, sentence: str) -> None:
        if sentence not in self._notices:
            self._say(sentence)
        super().notice(sentence)

    def observe(self) -> Status:
        held = any(request.held for request in self.approvals.requests())
        return Status(state=State.WAITING if held else State.WORKING, since=0)

    def status_changed(self, previous: Status) -> None:
        known = {request.id for request in previous.requests}
        for request in self.status.requests:
            if request.id not in known:
                self._say(
                    f"{self.record.name} {describe_wish(request)} {request.target}."
                    f" {request.warning + ' ' if request.warning else ''}Answer in another terminal:"
                    f" agentdeck approve {request.id}, or agentdeck deny {request.id}"
                )

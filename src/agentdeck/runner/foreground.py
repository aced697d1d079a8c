"""`agentdeck run`: one command in a sandbox, supervised by the calling process itself."""

import asyncio
import signal
from collections.abc import Callable, Sequence

from agentdeck.api.agent import State, Status
from agentdeck.api.attention import describe_action
from agentdeck.api.errors import UserError
from agentdeck.api.requests import Request
from agentdeck.config.schema import Config
from agentdeck.runner.own_code import copy_own_code
from agentdeck.runner.session import Hooks, Session
from agentdeck.runner.streams import Streams
from agentdeck.security.sandbox.backend import ProgramNotStarted
from agentdeck.security.spec import SandboxSpec
from agentdeck.store.agent_dir import AgentDir

_LONG_RUN_SECONDS = 2  # only a command that lasts has to outlive an upgrade
_FORWARDED = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
# The current directory is a mount of its own, and the repository may begin above it.
_VARIABLES = {"GIT_DISCOVERY_ACROSS_FILESYSTEM": "1"}


async def run_in_foreground(
    directory: AgentDir,
    spec: SandboxSpec,
    command: Sequence[str],
    *,
    reload_config: Callable[[], Config],
    say: Callable[[str], None],
    before_start: Callable[[int], None],
) -> int:
    """Returns the command's exit status. `before_start` gets the sandbox's first process."""

    def observe() -> Status:
        return Status(state=State.WAITING if session.holds_a_call else State.WORKING, since=0)

    def announce_requests(previous: Status) -> None:
        known = {request.id for request in previous.requests}
        for request in session.status.requests:
            if request.id not in known:
                say(_announcement(spec.name, request))

    hooks = Hooks(observe=observe, status_changed=announce_requests, noticed=say)
    session = Session(directory, spec, hooks, reload_config=reload_config, throwaway=True)
    loop, streams = asyncio.get_running_loop(), None
    try:
        async with session:
            assert session.sandbox.processes.init
            before_start(session.sandbox.processes.init)
            streams = Streams(session.sandbox.open_pty)
            program = session.sandbox.spawn(
                command, streams.stdio, terminal=streams.terminal, environment=_VARIABLES
            )
            streams.handed_over()
            loop.add_signal_handler(signal.SIGWINCH, streams.resize)
            for number in _FORWARDED:
                if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
                    loop.add_signal_handler(number, program.signal_group, number)
            await session.serve()
            loop.call_later(_LONG_RUN_SECONDS, loop.run_in_executor, None, copy_own_code, directory.code)
            last = await session.until_end(program)
            if last.message:
                say(f"{spec.name} was {last.message}.")
            return last.exit_code or 0
    except ProgramNotStarted as error:
        say(str(error))
        return error.exit_code
    finally:
        if streams:
            streams.close()
            if streams.lost_output:
                raise UserError(f"Some of the command's output is lost: {streams.lost_output[0].strerror}.")


def _announcement(name: str, request: Request) -> str:
    warning = f" {request.warning}" if request.warning else ""
    return (
        f"{name} {describe_action(request)} {request.target}.{warning} Answer in another terminal:"
        f" agentdeck approve {request.id}, or agentdeck deny {request.id}"
    )

"""A sandbox with all that attends it: the trace, the status and the socket.

Every sandbox lives in a `Session`, whether it holds an agent, `agentdeck run`, a check, a hook or the
probe. Its owner enters it, starts a program, and waits:

    async with Session(directory, spec, hooks) as session:
        program = session.sandbox.spawn(...)
        await session.serve()
        last = await session.until_end(program)

What differs between owners is in `Hooks`. What an agent may do is not decided here, but by the `Enforcer`.
"""

import asyncio
import os
import signal
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Protocol, Self

from msgspec import Struct
from msgspec.structs import replace

from agentdeck.api.agent import STOPPED_BY_USER, NoticeCode, State, Status
from agentdeck.api.errors import UserError
from agentdeck.api.protocol import control
from agentdeck.api.protocol.base import Message
from agentdeck.api.requests import AccessKind, Request, Verdict
from agentdeck.api.trace import Event, EventType
from agentdeck.config.schema import Config
from agentdeck.link.peer import Peer
from agentdeck.runner.configured_rules import ConfiguredRules
from agentdeck.runner.executions import Executions
from agentdeck.runner.recorder import Recorder
from agentdeck.runner.server import Handler, Reply, Server
from agentdeck.runner.status.blocked import after_event
from agentdeck.runner.status.writer import StatusWriter
from agentdeck.security.enforcer import Enforcer
from agentdeck.security.spec import SandboxSpec
from agentdeck.store.agent_dir import AgentDir, announce_change
from agentdeck.store.event_log import EventLog
from agentdeck.system.linux import procfs
from agentdeck.system.throttle import RateLimit, Throttle

_MAX_NOTICES = 10
_SEARCH_SECONDS = 8  # well within the time that `stop` gives a runner
_UNSEARCHED = "It ended before all the files that it read were searched for secrets. Its trace may show one."
_SIGNAL_LAG_SECONDS = 1
_SIGNALLED = "stopped by a signal"
_SHUT_DOWN = "stopped by a logout or a shutdown"


class Ending(Protocol):
    async def wait(self) -> int: ...


def _ignore(*_: object) -> None:
    pass


class Hooks(Struct, frozen=True, kw_only=True):
    """What a session asks of its owner, and tells it."""

    observe: Callable[[], Status] | None = None  # the program's state now; without it, no status is kept
    status_changed: Callable[[Status], None] = _ignore  # gets the previous one
    describe: Callable[[Request], Request] = lambda request: request  # adds what the owner knows of one
    noticed: Callable[[str], None] = _ignore
    recorded: Callable[[Event], None] = _ignore  # from any thread
    stopping: Callable[[], None] = _ignore
    handle: Handler | None = None  # gets every message, and passes on to `Session.handle` what is not its own
    peer_left: Callable[[Peer], None] = _ignore


class Session:
    def __init__(
        self,
        directory: AgentDir,
        spec: SandboxSpec,
        hooks: Hooks,
        *,
        reload_config: Callable[[], Config] | None = None,
        last_run: Status | None = None,
        throwaway: bool = False,
    ) -> None:
        """The answers of `last_run` hold again. A `throwaway` session's directory is deleted when it ends."""
        self.status = Status(
            state=State.STARTING, since=time.time(), runner_pid=os.getpid(), boot=procfs.boot_id()
        )
        self.last_status: Status | None = None  # set by an owner that wants its end to be kept
        self._name = spec.name
        self._blocked = last_run.blocked if last_run else ()
        self._hooks = hooks
        self._notices: dict[str, NoticeCode] = {}  # by sentence, oldest first
        # Each change costs a write, and work in every dashboard.
        self._publishing = Throttle(self.publish, RateLimit(burst=30, gap=0.2))
        self._stop_reason: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._status_writer = StatusWriter(directory, partial(self.notice, NoticeCode.STORAGE), self.retract)
        log = EventLog(directory.events, throwaway=throwaway)
        self._recorder = Recorder(log, self._trace_changed, partial(self.notice, NoticeCode.TRACE))
        self._keeps_trace = not throwaway
        spec.redactor.on_late = self._recorder.mask
        self.enforcer = Enforcer(
            spec,
            ConfiguredRules(spec.repo, reload_config),
            self,
            earlier=last_run.grants if last_run else (),
            revoked=last_run.revoked if last_run else (),
        )
        self.sandbox = self.enforcer.sandbox
        self._executions = Executions(self.sandbox)
        self._server = Server(directory.socket, hooks.handle or self.handle, self._peer_left)

    # Its life

    async def __aenter__(self) -> Self:
        """Builds the sandbox. Raises UserError with the cause and the fix."""
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self.stop, _SIGNALLED)
        try:
            await self.enforcer.start()
        except BaseException:
            await self.__aexit__()
            raise
        self._notices |= dict.fromkeys(self.sandbox.notices, NoticeCode.SANDBOX)
        self._notices |= dict.fromkeys(self.sandbox.spec.notices, NoticeCode.CREDENTIALS)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.enforcer.stop()
        if self._keeps_trace:
            await self._let_the_search_end()
        self._recorder.close()
        if self.last_status:
            self._set_status(replace(self._with_notices(self.last_status), grants=self.enforcer.grants))
        self._status_writer.close()
        await self._server.close()

    async def _let_the_search_end(self) -> None:
        """What it finds has to be taken out of the trace."""
        deadline = time.monotonic() + _SEARCH_SECONDS
        while self.enforcer.has_files_to_search:
            if time.monotonic() > deadline:
                self.notice(NoticeCode.TRACE, _UNSEARCHED)
                return
            await asyncio.sleep(0.02)

    async def serve(self) -> None:
        """Opens the socket, once the program runs."""
        self._status_writer.start()
        await self._server.start()
        self.publish()
        announce_change()

    async def until_end(self, program: Ending, *, resumable: bool = False) -> Status:
        """Waits for the program to exit or be stopped, ends all else inside, and returns the last status.

        The status of a `resumable` program says whether a shutdown ended it.
        """
        exited = asyncio.ensure_future(program.wait())
        await asyncio.wait((exited, self._stop_reason), return_when=asyncio.FIRST_COMPLETED)
        reason = self.sandbox.exceeded_limit() if exited.done() else self._stop_reason.result()
        if resumable and reason in (None, _SIGNALLED):
            reason = await self._reason_from_outside(exited)
        last, blocked = self.status, self._blocked  # as it was, before the stop reaches its programs
        await self.enforcer.stop(asked_already=reason == _SHUT_DOWN)
        by_user = reason == STOPPED_BY_USER
        return replace(
            self.status.stopped(time.time(), reason),
            blocked=blocked if by_user else self._blocked,
            stopped_in=last.state,
            stopped_by_user=by_user,
            state=State.STOPPED if reason else State.EXITED,
            exit_code=await exited,
            boot=procfs.boot_id() if reason in (_SIGNALLED, _SHUT_DOWN) else None,
        )

    def stop(self, reason: str) -> None:
        self._hooks.stopping()
        if not self._stop_reason.done():
            self._stop_reason.set_result(reason)

    async def _reason_from_outside(self, exited: asyncio.Future[int]) -> str | None:
        """None if the program has ended by itself.

        A shutdown signals every process, in no fixed order. So the program can end before we are told.
        """
        if await asyncio.to_thread(self.sandbox.is_host_shutting_down):
            return _SHUT_DOWN
        if exited.done() and exited.result() - 128 in (signal.SIGTERM, signal.SIGHUP):
            await asyncio.wait([self._stop_reason], timeout=_SIGNAL_LAG_SECONDS)
        was_signalled = self._stop_reason.done() and self._stop_reason.result() == _SIGNALLED
        return _SIGNALLED if was_signalled else None

    # Its status and its trace

    @property
    def holds_a_call(self) -> bool:
        """Whether the sandbox has paused an operation until the user answers."""
        return any(request.held for request in self.enforcer.approvals.requests())

    def record(self, event: Event) -> None:
        self._recorder.record(event)
        self._hooks.recorded(event)
        if event.type is not EventType.EXEC and (self._blocked or event.verdict is not Verdict.ALLOWED):
            recent = (*self.enforcer.approvals.requests(), *self.status.requests)
            self._blocked = after_event(self._blocked, event, recent)

    def notice(self, code: NoticeCode, sentence: str) -> None:
        if sentence not in self._notices:
            self._notices = dict([*self._notices.items(), (sentence, code)][-_MAX_NOTICES:])
            self._hooks.noticed(sentence)
            self.changed()

    def retract(self, sentence: str) -> None:
        """Takes back a notice whose cause has passed."""
        if self._notices.pop(sentence, None):
            self.changed()

    def _with_notices(self, status: Status) -> Status:
        return replace(status, notices=tuple(self._notices), notice_codes=tuple(self._notices.values()))

    def changed(self) -> None:
        """Something that the status depends on has. Many calls lead to one look."""
        self._publishing.request()

    def publish(self) -> None:
        self._publishing.cancel()
        if not self._hooks.observe or self.status.state.ended or self.sandbox.ended:
            return
        status, enforcer = self._hooks.observe(), self.enforcer
        requests = sorted((*enforcer.approvals.requests(), *status.requests), key=lambda each: each.since)
        self._set_status(
            replace(
                self._with_notices(status),
                since=self.status.since if status.state is self.status.state else time.time(),
                runner_pid=os.getpid(),
                boot=procfs.boot_id(),
                sandbox_pid=self.sandbox.processes.init or status.sandbox_pid,
                requests=tuple(map(self._hooks.describe, requests)),
                blocked=self._blocked,
                grants=enforcer.grants if self.sandbox.confined else (),
                revoked=enforcer.revoked,
                ports=enforcer.network.ports,
            )
        )

    def _set_status(self, status: Status) -> None:
        previous, self.status = self.status, status
        if status == previous:
            return
        if replace(status, command=None) != replace(previous, command=None):
            self._publishing.limit.take_turn()
            self._status_writer.save(status)
        self._server.broadcast(control.StatusChanged(status))
        self._hooks.status_changed(previous)

    def _trace_changed(self) -> None:
        self._server.broadcast(control.TraceChanged())
        self.enforcer.catch_up()
        self.changed()

    # Its clients

    def handle(self, peer: Peer, message: Message) -> Reply | Awaitable[Reply]:
        match message:
            case control.Watch():
                self.publish()
                self._server.watchers.add(peer)
                peer.send(control.StatusChanged(self.status))
                peer.send(control.TraceChanged())  # it may have read the trace before this request arrived
            case control.Answer(request_id, allow, scope, target):
                if any(
                    each.id == request_id and each.kind is AccessKind.AGENT for each in self.status.requests
                ):
                    raise UserError(f"That is {self._name}'s own prompt. Answer it in its pane.")
                self.enforcer.approvals.answer(request_id, allow, scope, target)
                self.publish()
            case control.Allow(kind, target):
                return self._publish_after(self.enforcer.allow(kind, target))
            case control.AllowAndStore(kind, target, scope):
                return self._publish_after(self.enforcer.allow(kind, target, scope))
            case control.Revoke(kind, target):
                return self._publish_after(self.enforcer.revoke(kind, target))
            case control.Stop():
                self.stop(STOPPED_BY_USER)
            case control.BlockedSeen(until):
                self._blocked = tuple(mark for mark in self._blocked if mark.time > until)
                self.publish()
            case control.ExecutionMessage():
                return self._executions.handle(peer, message)
            case _:
                name = getattr(message, "name", type(message).__name__)
                raise UserError(f"{self._name} does not take this request ({name}).")
        return None

    async def _publish_after(self, change: Awaitable[None]) -> None:
        await change
        self.publish()

    def _peer_left(self, peer: Peer) -> None:
        self._executions.drop(peer)
        self._hooks.peer_left(peer)

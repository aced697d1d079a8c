"""A sandbox with all that attends it: trace, approvals, network, status and socket."""

import asyncio
import os
import signal
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from typing import Protocol

from msgspec.structs import replace

from agentdeck.api.agent import AgentRecord, Backend, Port, State, Status
from agentdeck.api.errors import UserError
from agentdeck.api.protocol import control
from agentdeck.api.protocol.base import Message
from agentdeck.api.requests import AccessKind, Grant, Scope
from agentdeck.api.trace import Event
from agentdeck.config.profile import Profile
from agentdeck.config.schema import Config
from agentdeck.profiles.state import model_hosts
from agentdeck.runner.credentials import Credentials
from agentdeck.runner.executions import Executions
from agentdeck.runner.recorder import Recorder
from agentdeck.runner.server import Peer, Reply, Server
from agentdeck.runner.spec import Blueprint
from agentdeck.runner.status.writer import StatusWriter
from agentdeck.security.approvals import ApprovalOptions, Approvals
from agentdeck.security.gate.file_policy import FilePolicy
from agentdeck.security.grants import GrantStore
from agentdeck.security.network.access import Network
from agentdeck.security.policy.hosts import normalise_target
from agentdeck.security.sandbox.backend import Sandbox
from agentdeck.security.sandbox.limits import Watchdog
from agentdeck.security.sandbox.linux.bubblewrap import Bubblewrap
from agentdeck.security.sandbox.unconfined import Unconfined
from agentdeck.store.agent_dir import AgentDir, announce_change
from agentdeck.store.event_log import EventLog
from agentdeck.system.linux import procfs
from agentdeck.system.throttle import RateLimit

_MAX_NOTICES = 10
_SIGNAL_LAG_SECONDS = 1
_SIGNALLED = "stopped by a signal"
_SHUT_DOWN = "stopped by a logout or a shutdown"


def _sandbox_class(backend: Backend) -> type[Sandbox]:
    if backend is Backend.PODMAN:
        from agentdeck.security.sandbox.podman.backend import Podman  # most runners never need it

        return Podman
    return Bubblewrap if backend is Backend.BWRAP else Unconfined


class Ending(Protocol):
    async def wait(self) -> int: ...


class Supervisor(ABC):
    """A subclass starts the program, and says what state it is in."""

    resumable = False

    def __init__(
        self,
        directory: AgentDir,
        record: AgentRecord,
        blueprint: Blueprint,
        config: Config,
        profile: Profile,
        *,
        reload_config: Callable[[], Config],
        ask: bool = True,
    ) -> None:
        self.directory = directory
        self.record = record
        self.status = Status(
            state=State.STARTING, since=time.time(), runner_pid=os.getpid(), boot=procfs.boot_id()
        )
        self._notices: list[str] = []
        self._ports: tuple[Port, ...] = ()
        self._publishing: asyncio.Handle | None = None
        self._pace = RateLimit(burst=30, gap=0.2)  # each change costs a write, and work in every dashboard
        self._stop_reason: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._status_keeper = StatusWriter(directory, self.notice, self.retract)
        spec = blueprint.spec
        log = EventLog(directory.events, throwaway=record.branch is None)
        self._recorder = Recorder(log, self._trace_changed, self.notice)
        self.sandbox = _sandbox_class(record.sandbox)(
            spec, self._recorder.record, self._warn, blueprint.redactor
        )
        self._standing = GrantStore(
            config,
            reload_config,
            boundaries=spec.boundaries,
            repo=spec.repo,
            workdir=spec.workdir,
            model_hosts=model_hosts(profile),
        )
        conduct = ApprovalOptions(
            ask=ask,
            timeout=config.sandbox.ask_timeout,
            own_program=os.path.basename(record.command[0]),
            background_hosts=list(map(normalise_target, profile.background_hosts)),
        )
        self.approvals = Approvals(self._standing, conduct, blueprint.redactor, self.decided, self.changed)
        self.network = Network(self.sandbox, self.approvals, config, directory, self._ports_changed)
        self._watchdog = Watchdog(self.sandbox, self.stop, self.notice, self.retract)
        self._credentials = Credentials(profile, blueprint, self.approvals, self.network, self.notice)
        self._executions = Executions(self.sandbox)
        self._server = Server(directory.socket, self.handle, self.peer_left)
        self._mounted_whole = set(filter(self._standing.policy.allows_all_of, spec.granted))
        self._standing.on_change = self._grants_changed

    @abstractmethod
    def observe(self) -> Status:
        """The program's state now. The supervisor adds what it knows itself."""

    async def open(self) -> None:
        """Builds the sandbox. Whether or not this succeeds, `close` has to follow."""
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self.stop, _SIGNALLED)
        self._watchdog.start()
        self.sandbox.tracer.start()
        await self.sandbox.start(FilePolicy(self.sandbox, self._standing, self.approvals), self.network.start)
        self._notices += self.sandbox.notices
        if self.sandbox.confined:
            self._credentials.start()

    async def serve(self) -> None:
        """Opens the socket, once the program runs."""
        self._status_keeper.start()
        await self._server.start()
        self.publish()
        announce_change()

    async def until_end(self, program: Ending) -> Status:
        """Waits for the program to exit or be stopped, ends all else inside, and returns the last status."""
        exited = asyncio.ensure_future(program.wait())
        await asyncio.wait((exited, self._stop_reason), return_when=asyncio.FIRST_COMPLETED)
        reason = self._watchdog.enforced() if exited.done() else self._stop_reason.result()
        if reason in (None, _SIGNALLED):
            reason = await self._reason_from_outside(exited)
        await self._end_sandbox(asked_already=reason == _SHUT_DOWN)
        return replace(
            self.status.stopped(time.time(), reason),
            state=State.STOPPED if reason else State.EXITED,
            exit_code=await exited,
            boot=procfs.boot_id() if reason in (_SIGNALLED, _SHUT_DOWN) else None,
        )

    async def _reason_from_outside(self, exited: asyncio.Future[int]) -> str | None:
        """None if the program has ended by itself.

        A shutdown signals every process, in no fixed order. So the program can end before we are told.
        """
        if not self.resumable:
            return None if exited.done() else _SIGNALLED
        if await asyncio.to_thread(self._watchdog.is_shutting_down):
            return _SHUT_DOWN
        if exited.done() and exited.result() - 128 in (signal.SIGTERM, signal.SIGHUP):
            await asyncio.wait([self._stop_reason], timeout=_SIGNAL_LAG_SECONDS)
        was_signalled = self._stop_reason.done() and self._stop_reason.result() == _SIGNALLED
        return _SIGNALLED if was_signalled else None

    async def close(self, last: Status | None) -> None:
        await self._end_sandbox()
        self._recorder.close()
        if last:
            self._set_status(replace(last, notices=tuple(self._notices), grants=self._standing.policy.grants))
        self._status_keeper.close()
        await self._server.close()

    def stop(self, reason: str) -> None:
        if not self._stop_reason.done():
            self._stop_reason.set_result(reason)

    def notice(self, sentence: str) -> None:
        if sentence not in self._notices:
            self._notices = [*self._notices, sentence][-_MAX_NOTICES:]
            self.changed()

    def _warn(self, sentence: str) -> None:
        """A notice, from any thread."""
        self._stop_reason.get_loop().call_soon_threadsafe(self.notice, sentence)

    def retract(self, sentence: str) -> None:
        """Takes back a notice whose cause has passed."""
        if sentence in self._notices:
            self._notices = [each for each in self._notices if each != sentence]
            self.changed()

    def changed(self) -> None:
        """Something that the status depends on has. Many calls lead to one look."""
        if not self._publishing:
            self._publishing = asyncio.get_running_loop().call_later(self._pace.delay(), self.publish)

    def publish(self) -> None:
        if self._publishing:
            self._publishing.cancel()
            self._publishing = None
        if self.status.state.ended or self.sandbox.ended:
            return
        status = self.observe()
        self._set_status(
            replace(
                status,
                since=self.status.since if status.state is self.status.state else time.time(),
                runner_pid=os.getpid(),
                boot=procfs.boot_id(),
                sandbox_pid=self.sandbox.processes.init or status.sandbox_pid,
                notices=tuple(self._notices),
                requests=tuple(
                    sorted((*self.approvals.requests(), *status.requests), key=lambda each: each.since)
                ),
                grants=self._standing.policy.grants if self.sandbox.confined else (),
                revoked=self._standing.revoked,
                ports=self._ports,
            )
        )

    def decided(self, event: Event) -> None:
        self._recorder.record(event)

    def status_changed(self, previous: Status) -> None:  # noqa: B027
        """For subclasses."""

    def handle(self, peer: Peer, message: Message) -> Reply | Awaitable[Reply]:
        match message:
            case control.Watch():
                self.publish()
                self._server.watchers.add(peer)
                peer.send(control.StatusChanged(self.status))
            case control.Answer(request_id, allow, scope, target):
                if any(
                    each.id == request_id and each.kind is AccessKind.AGENT for each in self.status.requests
                ):
                    raise UserError(f"That is {self.record.name}'s own prompt. Answer it in its pane.")
                self.approvals.answer(request_id, allow, scope, target)
                self.publish()
            case control.Allow(kind, target):
                return self._allow(kind, target)
            case control.Revoke(kind, target):
                return self._revoke(kind, target)
            case control.Stop():
                self.stop("stopped by the user")
            case control.ExecutionMessage():
                return self._executions.handle(peer, message)
            case _:
                name = getattr(message, "name", type(message).__name__)
                raise UserError(f"{self.record.name} does not take this request ({name}).")
        return None

    def peer_left(self, peer: Peer) -> None:
        self._executions.drop(peer)

    async def _end_sandbox(self, *, asked_already: bool = False) -> None:
        if not self.sandbox.ended:
            self.approvals.close()
            await self.sandbox.stop(asked_already=asked_already)
            self._watchdog.close()
            self._credentials.close()
            await self.network.close()

    async def _allow(self, kind: AccessKind, target: str) -> None:
        self._require_sandbox()
        if refusal := self._standing.policy.prohibition(kind, target):
            raise UserError(f"This cannot be allowed: {refusal.reason}.")
        if kind is not AccessKind.NETWORK:
            await asyncio.to_thread(self.sandbox.expose, kind, target)
        self._standing.add(Grant(kind, target, True, Scope.AGENT))
        self.publish()

    async def _revoke(self, kind: AccessKind, target: str) -> None:
        self._require_sandbox()
        self._standing.remove(kind, target)
        if kind is not AccessKind.NETWORK:
            await asyncio.to_thread(self.sandbox.withdraw, target, self._standing.policy.grants)
        self.publish()

    def _require_sandbox(self) -> None:
        if not self.sandbox.confined:
            raise UserError(f"{self.record.name} runs with no sandbox, so it has no grants.")

    def _set_status(self, status: Status) -> None:
        previous, self.status = self.status, status
        if status == previous:
            return
        if replace(status, command=None) != replace(previous, command=None):
            self._pace.take_turn()
            self._status_keeper.save(status)
        self._server.broadcast(control.StatusChanged(status))
        self.status_changed(previous)

    def _grants_changed(self) -> None:
        self._unmount_lapsed_grants()
        self.network.refresh()
        self.approvals.settle()
        self.changed()

    def _unmount_lapsed_grants(self) -> None:
        """A real mount knows nothing of the policy, so it has to go when its grant does."""
        policy = self._standing.policy
        lapsed = [grant for grant in self._mounted_whole if not policy.allows_all_of(grant)]
        self._mounted_whole -= set(lapsed)
        holding = [
            each for each in policy.grants if each.allowed and not policy.prohibition(each.kind, each.target)
        ]
        for grant in lapsed:
            asyncio.get_running_loop().run_in_executor(None, self.sandbox.withdraw, grant.target, holding)

    def _ports_changed(self, ports: tuple[Port, ...]) -> None:
        self._ports = ports
        self.changed()

    def _trace_changed(self) -> None:
        self._server.broadcast(control.TraceChanged())
        self.network.activity()
        self.sandbox.catch_up()
        self._standing.refresh()
        self.changed()

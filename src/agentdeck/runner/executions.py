"""Commands that clients run inside the sandbox, with their streams carried over the socket."""

import asyncio
import os
import signal
from collections.abc import Awaitable
from contextlib import suppress

from agentdeck.api.errors import UserError
from agentdeck.api.protocol import control
from agentdeck.link.pacing import LATE_SECONDS, Lateness, since_boot
from agentdeck.link.peer import Peer
from agentdeck.profiles.catalog import user_shell
from agentdeck.runner.server import Reply
from agentdeck.security.sandbox.backend import ProgramNotStarted, Sandbox
from agentdeck.system import tty

_CHUNK = 1 << 16
_MAX_CHUNKS_AFTER_EXIT = 64  # a process that it left behind may go on writing for ever


class _Execution:
    def __init__(self, sandbox: Sandbox, peer: Peer, request: control.Execute) -> None:
        self._peer = peer
        self._loop = asyncio.get_running_loop()
        self._has_terminal = request.size is not None
        self._lateness = Lateness()
        if request.sent_at is not None:
            self._lateness.of(request.sent_at, since_boot())
        if request.size:
            master, slave = sandbox.open_pty()
            tty.set_size(master, *request.size)
            theirs, self._input, self._outputs = (slave, slave, slave), os.dup(master), {master: 1}
        else:
            (stdin, self._input), (out, stdout), (err, stderr) = os.pipe(), os.pipe(), os.pipe()
            theirs, self._outputs = (stdin, stdout, stderr), {out: 1, err: 2}
        self._writable: asyncio.Future[None] | None = None
        try:
            self.child = sandbox.spawn(
                request.argv or [user_shell()],
                theirs,
                terminal=theirs[0] if request.size else None,
                environment={"TERM": request.term} if request.term else None,
                mounts=request.mounts,
                may_ask=request.ask,
            )
        except BaseException:
            self.close()
            raise
        finally:
            for descriptor in set(theirs):
                os.close(descriptor)
        for descriptor in (self._input, *self._outputs):
            os.set_blocking(descriptor, False)
        for descriptor in self._outputs:
            self._read_on(descriptor)
        self._ending = asyncio.create_task(self._report_exit())

    async def write(self, data: bytes, typed_at: float | None) -> None:
        """Returns once the program has room for it, which paces the client. Empty data ends the input."""
        if data and typed_at is not None and self._lateness.of(typed_at, since_boot()) > LATE_SECONDS:
            raise UserError("What you typed was held up on its way, so it was dropped.")
        if not data:
            self._close_input()
        while data and self._input >= 0:
            try:
                data = data[os.write(self._input, data) :]
            except BlockingIOError:
                self._writable = self._loop.create_future()
                self._loop.add_writer(self._input, self._wake_writer)
                await self._writable
            except OSError:
                self._close_input()

    def resize(self, columns: int, rows: int) -> None:
        if self._has_terminal and self._input >= 0:
            tty.set_size(self._input, columns, rows)

    def close(self) -> None:
        self._close_input()
        for descriptor in list(self._outputs):
            self._close_output(descriptor)

    def _wake_writer(self) -> None:
        self._loop.remove_writer(self._input)
        if self._writable and not self._writable.done():
            self._writable.set_result(None)

    def _close_input(self) -> None:
        if self._input >= 0:
            self._wake_writer()
            os.close(self._input)
            self._input = -1

    def _close_output(self, descriptor: int) -> None:
        self._loop.remove_reader(descriptor)
        del self._outputs[descriptor]
        os.close(descriptor)

    def _read_on(self, descriptor: int) -> None:
        if descriptor in self._outputs:
            self._loop.add_reader(descriptor, self._on_readable, descriptor)

    def _on_readable(self, descriptor: int) -> None:
        self._loop.remove_reader(descriptor)
        self._forward(descriptor)
        self._peer.when_ready(("output", descriptor), lambda: self._read_on(descriptor))

    def _forward(self, descriptor: int) -> bool:
        try:
            data = os.read(descriptor, _CHUNK)
        except BlockingIOError:
            return False
        except OSError:  # how a pty says that its other end has closed
            data = b""
        if data:
            self._peer.send(control.Output(self._outputs[descriptor], data))
        else:
            self._close_output(descriptor)
        return bool(data)

    async def _report_exit(self) -> None:
        code = await self.child.wait()
        for descriptor in list(self._outputs):
            for _ in range(_MAX_CHUNKS_AFTER_EXIT):
                if not self._forward(descriptor):
                    break
        self.close()
        self._peer.send(control.Exited(code))


class Executions:
    """One for each connection, which ends with it."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._by_peer: dict[Peer, _Execution] = {}

    def handle(self, peer: Peer, message: control.ExecutionMessage) -> Reply | Awaitable[Reply]:
        execution = self._by_peer.get(peer)
        match message:
            case control.Execute() if not execution:
                try:
                    self._by_peer[peer] = _Execution(self._sandbox, peer, message)
                except ProgramNotStarted as error:
                    peer.send(control.Output(2, f"agentdeck: {error}\n".encode()))
                    peer.send(control.Exited(error.exit_code))
            case control.Input(data, typed_at) if execution:
                return execution.write(data, typed_at)
            case control.Resize(columns, rows) if execution:
                execution.resize(columns, rows)
            case control.Execute():
                raise UserError("This connection runs a command already.")
        return None

    def drop(self, peer: Peer) -> None:
        if execution := self._by_peer.pop(peer, None):
            with suppress(PermissionError):
                execution.child.signal_group(signal.SIGHUP)
            execution.close()

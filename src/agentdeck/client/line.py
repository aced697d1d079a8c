"""The pipe to one `agentdeck serve --stdio`: starts its command, and notices when it is slow or gone."""

import atexit
import os
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import IO

from agentdeck.api.errors import ErrorCode, Problem, UserError
from agentdeck.api.fleet import Clock, Reach
from agentdeck.api.text import printable, shorten
from agentdeck.link import calls
from agentdeck.link.channels import SILENT_SECONDS, Channels

# The serving side speaks first. The number rises when a frame or a call changes its meaning.
GREETING = b"agentdeck serve 5\n"
_ANY_GREETING = b"agentdeck serve "
_MAX_CHATTER_LINES = 1000  # that a shell's start-up files may print before it
_SSH_FAILED = 255
_BEAT_SECONDS = 5.0
_LOST = "The connection to the machine was lost."
_SILENT = f"It has not answered for {SILENT_SECONDS:.0f} s."
_CLOCK_SLACK_SECONDS = 1.0


class Line:
    """`command` gives what to run, anew for each try. With `may_ask` it can use the user's terminal."""

    def __init__(
        self, command: Callable[[], list[str]], *, may_ask: bool = False, ahead: Clock | None = None
    ) -> None:
        self.reach = Reach.CONNECTING
        self.reason: str | None = None  # why it is down
        self.is_silent = False  # it is down because it did not answer, so asking again takes long
        self.connecting_seconds: float | None = None  # the last time that it succeeded
        self.ahead = ahead or Clock(0, 0)  # of our clocks
        self.listeners: set[Callable[[], None]] = set()  # called from any thread, when one of those changes
        self._command = command
        self._may_ask = may_ask
        self._channels: Channels | None = None
        self._pipe: _Pipe | None = None
        self._connecting = threading.Lock()

    def channel(self, *, perishable: bool = False) -> socket.socket:
        """Connects if need be. But whoever listens keeps it connected, so then this never waits."""
        channels = self._channels if self.listeners else self.connect()
        if not channels:
            raise Problem(ErrorCode.UNREACHABLE, self.reason or "It is not connected yet.").as_error()
        if perishable and self.reach is Reach.SLOW:
            raise Problem(ErrorCode.UNREACHABLE, "It is slow to answer, so nothing was typed.").as_error()
        return channels.open(perishable=perishable)

    def connect(self) -> Channels:
        with self._connecting:
            try:
                return self._channels or self._start()
            except UserError as error:
                self._become(Reach.DOWN, str(error))
                raise

    def close(self) -> None:
        """Ends the connection, or the try at one."""
        if self._pipe:
            self._pipe.end()

    def _start(self) -> Channels:
        began = time.monotonic()
        pipe = self._pipe = _Pipe(self._command(), self._may_ask)
        try:
            channels = pipe.greet(lambda is_overdue: self._become(Reach.SLOW if is_overdue else Reach.UP))
            self._read_clock(channels)
        except UserError:
            pipe.end()
            self.is_silent = pipe.is_silent
            raise
        self._channels, self.is_silent, self.connecting_seconds = channels, False, time.monotonic() - began
        self._become(Reach.UP)
        threading.Thread(target=self._keep, args=(pipe, channels), daemon=True).start()
        return channels

    def _keep(self, pipe: "_Pipe", channels: Channels) -> None:
        """Asking for the time also shows each side that the other is there."""
        reason = _LOST
        try:
            while not pipe.ended.wait(_BEAT_SECONDS):
                self._read_clock(channels)
        except UserError as error:
            reason = str(error)
        pipe.end()
        with self._connecting:
            self._channels, self.is_silent = None, pipe.is_silent
            self._become(Reach.DOWN, _SILENT if pipe.is_silent else reason)

    def _read_clock(self, channels: Channels) -> None:
        """Small drifts are left alone, since a moment that moves looks like news."""
        channel, asked = channels.open(), time.monotonic()
        channel.settimeout(SILENT_SECONDS)
        try:
            theirs: Clock = calls.call(channel, "clock")
        except TimeoutError:
            raise Problem(ErrorCode.UNREACHABLE, _SILENT).as_error() from None
        one_way = (time.monotonic() - asked) / 2
        measured = (theirs.time - time.time() + one_way, theirs.uptime - time.monotonic() + one_way)
        if not all(abs(each) < 1e12 for each in measured):
            raise Problem(ErrorCode.UNREACHABLE, "Its clock makes no sense.").as_error()
        ahead = Clock(
            *(
                round(new * 64) / 64
                if abs(new - old) > _CLOCK_SLACK_SECONDS + one_way
                else old  # adds exactly
                for new, old in zip(measured, self.ahead, strict=True)
            )
        )
        if ahead != self.ahead:
            self.ahead = ahead
            self._tell()

    def _become(self, reach: Reach, reason: str | None = None) -> None:
        if (reach, reason) != (self.reach, self.reason):
            self.reach, self.reason = reach, reason
            self._tell()

    def _tell(self) -> None:
        for listener in list(self.listeners):
            listener()


class _Pipe:
    def __init__(self, command: list[str], may_ask: bool) -> None:
        self.ended = threading.Event()
        self.is_silent = False
        self._may_ask = may_ask
        self._said = ""  # its last line that was no frame
        try:
            self._process = subprocess.Popen(
                command,
                bufsize=0,  # or frames would be read along with the greeting
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=not may_ask,
            )
        except OSError as error:
            text = f"{command[0]} cannot be run: {error.strerror}. Install it, or put it on PATH."
            raise Problem(ErrorCode.UNREACHABLE, text).as_error() from None
        atexit.register(self.end)  # one that is still connecting would not notice that we have gone
        assert self._process.stdout
        assert self._process.stdin
        self._incoming, self._outgoing = self._process.stdout, self._process.stdin
        self._complaints = threading.Thread(target=self._hear, args=[self._process.stderr], daemon=True)
        self._complaints.start()

    def greet(self, on_overdue: Callable[[bool], None]) -> Channels:
        line = b""
        deadline = threading.Timer(SILENT_SECONDS, self._give_up)
        deadline.daemon = True
        if not self._may_ask:
            deadline.start()
        for _ in range(_MAX_CHATTER_LINES):
            if not (line := self._incoming.readline(1000)) or _ANY_GREETING in line:
                break
            self._note(line)
        deadline.cancel()
        if not line.endswith(GREETING):
            self._close_streams()
            raise self._failure(line).as_error()
        channels = Channels(self._incoming.fileno(), self._outgoing.fileno(), on_overdue=on_overdue)
        threading.Thread(target=self._carry, args=[channels], daemon=True).start()
        return channels

    def end(self) -> None:
        if not self._may_ask and self._process.poll() is None:
            with suppress(OSError):  # a wrapper's children would keep the pipe open
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.wait()
        atexit.unregister(self.end)
        self.ended.set()

    def _give_up(self) -> None:
        self.is_silent = True
        self.end()

    def _close_streams(self) -> None:
        self._incoming.close()
        self._outgoing.close()

    def _failure(self, line: bytes) -> Problem:
        if self.is_silent:
            return Problem(ErrorCode.UNREACHABLE, _SILENT)
        if _ANY_GREETING in line:
            return Problem(
                ErrorCode.NOT_INSTALLED,
                "It has another release of agentdeck. `agentdeck machine add` can install this one.",
            )
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        self._complaints.join(1)
        words = printable(shorten(self._said, 200))
        if self._process.returncode == _SSH_FAILED and words:
            return Problem(ErrorCode.UNREACHABLE, f"{words.removesuffix('.')}.")
        said = f'said "{words}"' if words else "ended without a word"
        # A shell's status for a missing program, and click's for a missing command.
        code = ErrorCode.NOT_INSTALLED if self._process.returncode in (127, 2) else ErrorCode.UNREACHABLE
        return Problem(code, f"The command that should run `agentdeck serve --stdio` {said}.")

    def _carry(self, channels: Channels) -> None:
        channels.run()
        self.is_silent = channels.fell_silent
        self._close_streams()
        self.end()

    def _hear(self, errors: IO[bytes]) -> None:
        with errors:
            while line := errors.readline(1000):
                self._note(line)

    def _note(self, line: bytes) -> None:
        self._said = line.decode(errors="replace").strip() or self._said

"""The pipe to one `agentdeck serve --stdio`: starts its command, and notices when it is slow or gone."""

import os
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
from agentdeck.link.channels import Channels

# The serving side speaks first. The number rises when a frame or a call changes its meaning.
GREETING = b"agentdeck serve 2\n"
_ANY_GREETING = b"agentdeck serve "
_MAX_CHATTER_LINES = 1000  # that a shell's start-up files may print before it
_BEAT_SECONDS, _SLOW_SECONDS, _DEAD_SECONDS = 5.0, 2.0, 30.0
_CLOCK_SLACK_SECONDS = 1.0


class Line:
    """`command` gives what to run, anew for each try. With `may_ask` it can use the user's terminal."""

    def __init__(
        self, command: Callable[[], list[str]], *, may_ask: bool = False, ahead: Clock | None = None
    ) -> None:
        self.reach = Reach.CONNECTING
        self.reason: str | None = None  # why it is down
        self.ahead = ahead or Clock(0, 0)  # of our clocks
        self.listeners: set[Callable[[], None]] = set()  # called from any thread, when one of those changes
        self._command = command
        self._may_ask = may_ask
        self._channels: Channels | None = None
        self._connecting = threading.Lock()

    def channel(self) -> socket.socket:
        """Connects if need be. But whoever listens keeps it connected, so then this never waits."""
        channels = self._channels if self.listeners else self.connect()
        if not channels:
            raise Problem(ErrorCode.UNREACHABLE, self.reason or "It is not connected yet.").as_error()
        return channels.open()

    def connect(self) -> Channels:
        with self._connecting:
            try:
                return self._channels or self._start()
            except UserError as error:
                self._become(Reach.DOWN, str(error))
                raise

    def _start(self) -> Channels:
        pipe = _Pipe(self._command(), self._may_ask)
        try:
            channels = pipe.greet()
            self._read_clock(channels)
        except UserError:
            pipe.end()
            raise
        self._channels = channels
        self._become(Reach.UP)
        threading.Thread(target=self._keep, args=(pipe, channels), daemon=True).start()
        return channels

    def _keep(self, pipe: "_Pipe", channels: Channels) -> None:
        reason = None
        while not reason and not pipe.ended.wait(_BEAT_SECONDS):
            overdue = threading.Timer(_SLOW_SECONDS, self._become, [Reach.SLOW])
            overdue.daemon = True
            overdue.start()
            try:
                self._read_clock(channels)
            except UserError as error:
                reason = str(error)
            overdue.cancel()
            overdue.join()
            if not reason:
                self._become(Reach.UP)
        pipe.end()
        with self._connecting:
            self._channels = None
            self._become(Reach.DOWN, reason or "The connection to the machine was lost.")

    def _read_clock(self, channels: Channels) -> None:
        """Small drifts are left alone, since a moment that moves looks like news."""
        channel, asked = channels.open(), time.monotonic()
        channel.settimeout(_DEAD_SECONDS)
        try:
            theirs: Clock = calls.call(channel, "clock")
        except TimeoutError:
            silent = f"It has not answered for {_DEAD_SECONDS:.0f} s."
            raise Problem(ErrorCode.UNREACHABLE, silent).as_error() from None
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
        self._may_ask = may_ask
        self._said = ""  # its last line that was no frame
        try:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=not may_ask,
            )
        except OSError as error:
            text = f"{command[0]} cannot be run: {error.strerror}. Install it, or put it on PATH."
            raise Problem(ErrorCode.UNREACHABLE, text).as_error() from None
        self._complaints = threading.Thread(
            target=self._hear, args=[_reader(self._process.stderr)], daemon=True
        )
        self._complaints.start()

    def greet(self) -> Channels:
        assert self._process.stdin
        incoming, line = _reader(self._process.stdout), b""
        deadline = threading.Timer(_DEAD_SECONDS, self.end)
        deadline.daemon = True
        if not self._may_ask:
            deadline.start()
        for _ in range(_MAX_CHATTER_LINES):
            if not (line := incoming.readline(1000)) or _ANY_GREETING in line:
                break
            self._note(line)
        deadline.cancel()
        if not line.endswith(GREETING):
            incoming.close()
            raise self._failure(line).as_error()
        channels = Channels(incoming, os.dup(self._process.stdin.fileno()))
        threading.Thread(target=self._carry, args=(channels, incoming), daemon=True).start()
        return channels

    def end(self) -> None:
        self._process.kill()
        with self._process, suppress(OSError):
            self.ended.set()

    def _failure(self, line: bytes) -> Problem:
        if _ANY_GREETING in line:
            return Problem(ErrorCode.NOT_INSTALLED, "It has another release of agentdeck.")
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        self._complaints.join(1)
        said = f'said "{printable(shorten(self._said, 200))}"' if self._said else "ended without a word"
        # A shell's status for a missing program, and click's for a missing command.
        code = ErrorCode.NOT_INSTALLED if self._process.returncode in (127, 2) else ErrorCode.UNREACHABLE
        return Problem(code, f"The command that should run `agentdeck serve --stdio` {said}.")

    def _carry(self, channels: Channels, incoming: IO[bytes]) -> None:
        with incoming:
            channels.run()
        self.end()
        channels.close()

    def _hear(self, errors: IO[bytes]) -> None:
        with errors:
            while line := errors.readline(1000):
                self._note(line)

    def _note(self, line: bytes) -> None:
        self._said = line.decode(errors="replace").strip() or self._said


def _reader(stream: IO[bytes] | None) -> IO[bytes]:
    """A copy, since closing a buffer waits for the thread that reads it."""
    assert stream
    return open(os.dup(stream.fileno()), "rb")

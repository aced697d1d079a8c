"""Gives a foreground command this process's standard streams, without giving it the files behind them.

A descriptor for a file can be opened again through /proc, for writing too, and one for the user's terminal
could be read long after the command's turn. So those go through a pipe, or a terminal of the sandbox's own.
"""

import os
import select
import stat
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress

from agentdeck.system import tty
from agentdeck.system.files import write_all

_CHUNK = 1 << 16


class Streams:
    def __init__(self, open_pty: Callable[[], tuple[int, int]]) -> None:
        self.terminal: int | None = None  # the slave, if any of the three is a terminal
        self.lost_output: list[OSError] = []
        self._master: int | None = None
        self._cleanup = ExitStack()
        self._theirs: list[int] = []
        self._output_threads: list[threading.Thread] = []
        self._terminals = [number for number in (1, 2, 0) if os.isatty(number)]
        if self._terminals:
            self._master, self.terminal = open_pty()
            self._theirs.append(self.terminal)
            self._join_terminals(self._master)
        stdin, stdout = self._stream(0), self._stream(1)
        # One pipe for `>log 2>&1`, to keep the order of the lines.
        self.stdio = (stdin, stdout, stdout if os.path.sameopenfile(1, 2) else self._stream(2))

    def handed_over(self) -> None:
        """The command has its copies, or has failed to start."""
        while self._theirs:
            os.close(self._theirs.pop())

    def resize(self) -> None:
        if self._master is not None:
            with suppress(OSError):
                tty.set_size(self._master, *tty.get_size(self._terminals[0]))

    def close(self) -> None:
        """Call once nothing runs in the sandbox. Returns when all output is passed on."""
        self.handed_over()
        for thread in self._output_threads:
            thread.join()
        self._cleanup.close()

    def _stream(self, number: int) -> int:
        if self.terminal is not None and number in self._terminals:
            return self.terminal
        status = os.fstat(number)
        is_null = stat.S_ISCHR(status.st_mode) and status.st_rdev == os.stat(os.devnull).st_rdev
        if is_null or stat.S_ISFIFO(status.st_mode) or stat.S_ISSOCK(status.st_mode):
            return number
        out, into = os.pipe()
        self._theirs.append(into if number else out)
        if number:
            self._output_threads.append(_copy(out, number, close=out, failures=self.lost_output))
        else:
            self._feed_from_file(into, out)
        return self._theirs[-1]

    def _feed_from_file(self, into: int, out: int) -> None:
        """What the command leaves unread is put back, as `while read ...; done <list` expects."""
        ended = threading.Event()

        def put_back(pipe: int) -> None:
            ended.set()
            with open(pipe, "rb") as unread:
                count = len(unread.read())
            os.lseek(0, -min(count, os.lseek(0, 0, os.SEEK_CUR)), os.SEEK_CUR)

        if stat.S_ISREG(os.fstat(0).st_mode):
            self._cleanup.callback(put_back, os.dup(out))
        _copy(0, into, close=into, until=ended)

    def _join_terminals(self, master: int) -> None:
        self.resize()
        shown_on = self._terminals[0]
        in_foreground = False
        with suppress(OSError):
            in_foreground = 0 in self._terminals and os.tcgetpgrp(0) == os.getpgrp()
        if in_foreground and shown_on == 1:
            self._cleanup.enter_context(tty.raw_mode(0))
        else:  # others in the pipeline use the terminal too, so it keeps its modes
            tty.pass_through(master)
        if in_foreground:
            _copy(0, master, on_end=b"\x04")
        self._output_threads.append(_copy(master, shown_on))


def _copy(
    source: int,
    destination: int,
    *,
    close: int | None = None,
    on_end: bytes = b"",
    until: threading.Event | None = None,
    failures: list[OSError] | None = None,
) -> threading.Thread:
    def copy() -> None:
        try:
            while (
                not (until and until.is_set())
                and select.select([source], [], [])
                and (data := os.read(source, _CHUNK))
            ):
                write_all(destination, data)
            write_all(destination, on_end)
        except OSError as error:
            if failures is not None:
                failures.append(error)
        if close is not None:
            os.close(close)

    thread = threading.Thread(target=copy, daemon=True)
    thread.start()
    return thread

"""Pseudo-terminals and terminal modes."""

import fcntl
import os
import struct
import termios
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_UNLOCK, _GET_PEER = 0x40045431, 0x5441  # TIOCSPTLCK, TIOCGPTPEER
_OPEN_FLAGS = os.O_RDWR | os.O_NOCTTY | os.O_CLOEXEC
_IUTF8 = 0x4000
_WINDOW_SIZE = struct.Struct("HHHH")


def open_pty(multiplexer: str = "/dev/ptmx") -> tuple[int, int]:
    """(master, slave), in the /dev/pts that `multiplexer` belongs to."""
    master = os.open(multiplexer, _OPEN_FLAGS)
    fcntl.ioctl(master, _UNLOCK, bytes(4))
    slave = fcntl.ioctl(master, _GET_PEER, _OPEN_FLAGS)
    modes = termios.tcgetattr(slave)
    modes[tty.IFLAG] |= _IUTF8
    termios.tcsetattr(slave, termios.TCSANOW, modes)
    return master, slave


def get_size(terminal: int) -> tuple[int, int]:
    """(columns, rows)"""
    columns, rows = os.get_terminal_size(terminal)
    return columns or 80, rows or 24


def set_size(terminal: int, columns: int, rows: int, cell_pixels: tuple[int, int] = (0, 0)) -> None:
    width, height = cell_pixels
    fcntl.ioctl(
        terminal, termios.TIOCSWINSZ, _WINDOW_SIZE.pack(rows, columns, columns * width, rows * height)
    )


def has_unread_input(master: int) -> bool:
    with suppress(OSError), open(fcntl.ioctl(master, _GET_PEER, _OPEN_FLAGS), "rb", buffering=0) as slave:
        return any(fcntl.ioctl(slave, termios.FIONREAD, bytes(4)))
    return False


def reads_lines(terminal: int) -> bool:
    """Whether it is in canonical mode. Full-screen programs and line editors switch that off."""
    with suppress(termios.error):
        return bool(termios.tcgetattr(terminal)[tty.LFLAG] & termios.ICANON)
    return False


def pass_through(terminal: int) -> None:
    """For a terminal that is copied to and from another, which already echoes and translates."""
    modes = termios.tcgetattr(terminal)
    modes[tty.LFLAG] &= ~termios.ECHO
    modes[tty.OFLAG] &= ~termios.OPOST
    termios.tcsetattr(terminal, termios.TCSANOW, modes)


@contextmanager
def raw_mode(terminal: int) -> Iterator[None]:
    before = termios.tcgetattr(terminal)
    tty.setraw(terminal, termios.TCSADRAIN)
    try:
        yield
    finally:
        with suppress(termios.error):  # it may have hung up
            termios.tcsetattr(terminal, termios.TCSADRAIN, before)

"""Pastes and mouse events, in the form that the program has asked for."""

from agentdeck.terminal.emulator import ALTERNATE_SCROLL, BRACKETED_PASTE, Emulator

PASTE_START, PASTE_END = b"\x1b[200~", b"\x1b[201~"
_UTF8_MOUSE, _SGR_MOUSE, _URXVT_MOUSE = 1005, 1006, 1015
_BUTTON_BITS, _NO_BUTTON, _MODIFIER_BITS, _MOTION = 3, 3, 28, 32
_WHEEL_ARROWS = {64: b"A", 65: b"B"}
_LINES_PER_NOTCH = 3


def encode_paste(emulator: Emulator, data: bytes) -> bytes:
    if not emulator.mode(BRACKETED_PASTE):
        return data
    # An end marker in the text would let the rest of it pass for typed keys.
    return PASTE_START + data.replace(PASTE_END, b" " + PASTE_END[1:]) + PASTE_END


def encode_mouse(emulator: Emulator, code: int, x: int, y: int, released: bool) -> bytes:
    """Empty if the program does not want this event."""
    modes = emulator.modes()
    if not modes.mouse:
        if code in _WHEEL_ARROWS and modes.alternate_screen and emulator.mode(ALTERNATE_SCROLL):
            prefix = b"\x1bO" if modes.application_cursor else b"\x1b["
            return (prefix + _WHEEL_ARROWS[code]) * _LINES_PER_NOTCH
        return b""
    if code & _MOTION and modes.mouse < (1003 if code & _BUTTON_BITS == _NO_BUTTON else 1002):
        return b""
    if modes.mouse == 9:
        if released:
            return b""
        code &= ~_MODIFIER_BITS
    cols, rows = emulator.size
    x, y = min(max(x, 0), cols - 1) + 1, min(max(y, 0), rows - 1) + 1
    if emulator.mode(_SGR_MOUSE):
        return b"\x1b[<%d;%d;%d%s" % (code, x, y, b"m" if released else b"M")
    if released:
        code |= _NO_BUTTON
    if emulator.mode(_URXVT_MOUSE):
        return b"\x1b[%d;%d;%dM" % (code + 32, x, y)
    report = "".join(chr(value + 32) for value in (code, x, y))
    if emulator.mode(_UTF8_MOUSE):
        return b"\x1b[M" + report.encode()
    return b"\x1b[M" + report.encode("latin-1") if max(code, x, y) + 32 < 256 else b""

"""Splits the outer terminal's input into events, and loses no byte on the way.

Textual's own parser cannot serve: it folds different keys into one, and holds Esc back for 100 ms.
"""

import re

from agentdeck.tui.engine import events
from agentdeck.tui.engine.events import InputEvent, Key
from agentdeck.tui.engine.key_names import name_character, name_sequence

MAX_PASTE_BYTES = 8 << 20
_PASTE_START, _PASTE_END = b"\x1b[200~", b"\x1b[201~"
_MODIFIER_BITS, _OLD_RELEASE = 28, 3
_LONGEST_KEY, _MAX_KNOWN = 8, 1024
_SEQUENCE_PATIENCE, _PASTE_PATIENCE = 0.05, 5.0

_TOKEN = re.compile(
    rb"""
      \x1b\[<(?P<button>\d{1,3});(?P<x>\d{1,5});(?P<y>\d{1,5})(?P<state>[Mm])
    | \x1b\[M(?P<old_mouse>(?s:.{3}))
    | \x1b[\[O](?P<parameters>[0-?]{0,64})[ -/]{0,2}(?P<final>[@-~])
    | \x1b\](?P<slot>1[01]|4;\d{1,3});(?P<color>[^\x07\x1b]{0,64})(?:\x07|\x1b\\)
    | (?P<alt>\x1b)?(?P<character>[^\x1b\x80-\xff]|[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}
                                  |[\xf0-\xf4][\x80-\xbf]{3})
    | (?s:.)
    """,
    re.VERBOSE,
)
# A lone Esc is not here: terminals write a sequence at once, so it is the key.
_UNFINISHED = re.compile(
    rb"""(?:
      \x1b[\[O][0-?]{0,64}[ -/]{0,2}
    | \x1b\[M(?s:.{0,2})
    | \x1b\](?:1[01]?|4|(?:1[01]|4);[^\x07\x1b]{0,70}\x1b?)?
    | \x1b?(?:[\xc2-\xdf]|[\xe0-\xef][\x80-\xbf]?|[\xf0-\xf4][\x80-\xbf]{0,2})
    )\Z""",
    re.VERBOSE,
)
_RGB = re.compile(rb"rgba?:" + rb"/".join([rb"([0-9a-fA-F]{2})[0-9a-fA-F]{0,2}"] * 3))


class InputParser:
    def __init__(self) -> None:
        self._pending = b""
        self._paste: bytearray | None = None
        self._known: dict[bytes, list[InputEvent]] = {}  # people press the same few keys

    @property
    def patience(self) -> float | None:
        """How long to wait for the rest of something before calling `give_up`."""
        if self._paste is not None:
            return _PASTE_PATIENCE
        return _SEQUENCE_PATIENCE if self._pending else None

    def give_up(self) -> list[InputEvent]:
        return self.feed(_PASTE_END) if self._paste is not None else self._parse(b"", wait=False)

    def feed(self, data: bytes) -> list[InputEvent]:
        if self._pending or self._paste is not None:
            return self._parse(data, wait=True)
        if data in self._known:
            return self._known[data]
        found = self._parse(data, wait=True)
        if len(data) <= _LONGEST_KEY and self.patience is None and len(self._known) < _MAX_KNOWN:
            self._known[data] = found
        return found

    def _parse(self, data: bytes, wait: bool) -> list[InputEvent]:
        data, self._pending = self._pending + data, b""
        found: list[InputEvent] = []
        position = 0
        while position < len(data):
            if self._paste is not None:
                end = data.find(_PASTE_END, position)
                stop = end if end >= 0 else max(position, len(data) - len(_PASTE_END) + 1)
                if len(self._paste) <= MAX_PASTE_BYTES:
                    self._paste += data[position:stop]
                if end < 0:
                    self._pending = data[stop:]
                    break
                found.append(
                    events.Pasted(bytes(self._paste) if len(self._paste) <= MAX_PASTE_BYTES else None)
                )
                self._paste, position = None, end + len(_PASTE_END)
            elif wait and _UNFINISHED.match(data, position):
                self._pending = data[position:]
                break
            elif token := _TOKEN.match(data, position):
                position = token.end()
                if token[0] == _PASTE_START:
                    self._paste = bytearray()
                elif (event := _event(token)) is not None:
                    found.append(event)
        return found


def _event(token: re.Match[bytes]) -> InputEvent | None:
    raw = token[0]
    if token["character"]:
        character = token["character"].decode(errors="ignore")
        return Key(raw, name_character(character, bool(token["alt"])) if character else "")
    if token["button"]:
        x, y = (max(int(token[axis]) - 1, 0) for axis in "xy")
        return events.Pointer(int(token["button"]), x, y, token["state"] == b"m")
    if token["old_mouse"]:
        # It wraps round: terminals send a NUL for every column past the 223rd.
        code, x, y = ((byte - least) % 256 for byte, least in zip(token["old_mouse"], b" !!", strict=True))
        return events.Pointer(code, x, y, released=code & ~_MODIFIER_BITS == _OLD_RELEASE)
    if token["slot"]:
        slots = {b"10": events.FOREGROUND, b"11": events.BACKGROUND}
        slot = slots.get(token["slot"]) or int(token["slot"][2:])
        rgb = _RGB.match(token["color"])
        return events.ColorReport(slot, int(b"".join(rgb.groups()), 16)) if rgb else None
    if raw in (b"\x1b[I", b"\x1b[O"):
        return events.WindowFocus(raw == b"\x1b[I")
    if raw.startswith(b"\x1b[?997;"):
        return events.SchemeChanged()
    if token["final"]:
        return Key(raw, name_sequence(token["parameters"].decode(), token["final"].decode()))
    return Key(raw, "escape" if raw == b"\x1b" else "")

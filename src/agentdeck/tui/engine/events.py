"""What the outer terminal sends."""

from typing import NamedTuple

WHEEL_UP, WHEEL_DOWN = 64, 65
_MODIFIER_BITS, _MOTION = 28, 32


class Key(NamedTuple):
    raw: bytes  # exactly as it arrived; this is what a program in a pane gets
    name: str = ""  # as in the configuration; empty for a release, a lone modifier or the unknown

    @property
    def text(self) -> str:
        return " " if self.name == "space" else self.name if len(self.name) == 1 else ""


class Pasted(NamedTuple):
    data: bytes | None  # None if it was over the limit


class Pointer(NamedTuple):
    code: int
    x: int
    y: int
    released: bool

    @property
    def moved(self) -> bool:
        return bool(self.code & _MOTION)

    @property
    def wheel(self) -> int:
        """-1 for up, 1 for down, else 0."""
        return {WHEEL_UP: -1, WHEEL_DOWN: 1}.get(self.code & ~_MODIFIER_BITS, 0)

    @property
    def pressed(self) -> bool:
        return self.code < WHEEL_UP and not self.moved and not self.released

    @property
    def clicked(self) -> bool:
        """The first button went down."""
        return self.pressed and self.code & ~_MODIFIER_BITS == 0


class WindowFocus(NamedTuple):
    gained: bool


class ColorReport(NamedTuple):
    slot: int  # a palette index, FOREGROUND or BACKGROUND
    rgb: int


class SchemeChanged(NamedTuple):
    """The terminal went from light to dark, or back."""


FOREGROUND, BACKGROUND = -1, -2
InputEvent = Key | Pasted | Pointer | WindowFocus | ColorReport | SchemeChanged

"""What a terminal shows. It holds no escape sequence, so nothing can pass through it to another terminal."""

from collections.abc import Iterable
from enum import IntFlag

from msgspec import Struct

# A colour is DEFAULT_COLOR, a palette index from 0 to 255, or RGB | 0xRRGGBB.
DEFAULT_COLOR = -1
RGB = 1 << 24


class Attribute(IntFlag):
    BOLD = 1
    ITALIC = 2
    FAINT = 4
    BLINK = 8
    INVERSE = 16
    INVISIBLE = 32
    STRIKETHROUGH = 64
    OVERLINE = 128


class Pen(Struct, frozen=True, array_like=True, gc=False, cache_hash=True):
    foreground: int = DEFAULT_COLOR
    background: int = DEFAULT_COLOR
    attributes: int = 0
    underline: int = 0  # none, single, double, curly, dotted, dashed
    underline_color: int = DEFAULT_COLOR
    link: str = ""


PLAIN = Pen()


class Run(Struct, frozen=True, array_like=True, gc=False):
    """Either characters of one cell each, or a single wide or combined character of `cluster` cells."""

    text: str
    pen: Pen = PLAIN
    cluster: int = 0

    @property
    def width(self) -> int:
        return self.cluster or len(self.text)


class Row(Struct, frozen=True, array_like=True, gc=False):
    runs: tuple[Run, ...] = ()  # cells that were never written are left off the end
    wrapped: bool = False  # the line goes on in the next row

    @property
    def text(self) -> str:
        return "".join([run.text for run in self.runs])


class Cursor(Struct, frozen=True, array_like=True):
    x: int = 0
    y: int = 0
    visible: bool = False
    shape: int = 0  # as in DECSCUSR; 0 is the user's own


class Modes(Struct, frozen=True, omit_defaults=True):
    """What the program has asked of the keyboard and the mouse."""

    kitty_keyboard: int = 0
    modify_other_keys: int = 0
    application_cursor: bool = False
    application_keypad: bool = False
    mouse: int = 0  # the tracking mode: 9, 1000, 1002 or 1003
    alternate_screen: bool = False


class Colors(Struct, frozen=True):
    """What a program is told when it asks, each as 0xRRGGBB."""

    foreground: int = 0xD0D0D0
    background: int = 0x000000
    palette: tuple[int, ...] = ()  # the first 16, where they are known

    @property
    def dark(self) -> bool:
        red, green, blue = self.background.to_bytes(3)
        return 0.299 * red + 0.587 * green + 0.114 * blue < 128


def rows_as_text(rows: Iterable[Row], *, unwrap: bool) -> str:
    text = "".join(row.text if unwrap and row.wrapped else row.text + "\n" for row in rows)
    return "\n".join(line.rstrip(" ") for line in text.split("\n")).rstrip("\n")


class LastScreen(Struct, frozen=True):
    cols: int = 0
    screen: tuple[Row, ...] = ()
    scrollback: tuple[Row, ...] = ()

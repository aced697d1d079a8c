"""Turns pens into the codes that draw them, with as many colours as the outer terminal has."""

import os
import re
from collections.abc import Sequence

from msgspec.structs import replace
from rich.color import Color, ColorSystem
from rich.style import Style

from agentdeck.api.screen import DEFAULT_COLOR, RGB, Attribute, Pen

_ATTRIBUTE_CODES = dict(zip(Attribute, ("1", "3", "2", "5", "7", "8", "9", "53"), strict=True))
_RICH_ATTRIBUTES = dict(
    zip(
        Attribute, ("bold", "italic", "dim", "blink", "reverse", "conceal", "strike", "overline"), strict=True
    )
)
# Other schemes would let a click on an agent's link start a program on the host.
_SAFE_LINK = re.compile(r"(?:https?://|mailto:)[!-~]+")
_MAX_CACHED_PENS = 8192


def _color_system() -> ColorSystem:
    """Nearly every terminal has true colour, though few say so over ssh. These are known not to."""
    if os.environ.get("COLORTERM") in ("truecolor", "24bit"):
        return ColorSystem.TRUECOLOR
    if os.environ.get("TERM") == "linux":
        return ColorSystem.STANDARD
    limited = os.environ.get("TERM_PROGRAM") == "Apple_Terminal" or os.environ.get("STY")
    return ColorSystem.EIGHT_BIT if limited else ColorSystem.TRUECOLOR


def with_attribute(pen: Pen, attribute: Attribute) -> Pen:
    return replace(pen, attributes=pen.attributes | attribute.value)


def bold(pen: Pen) -> Pen:
    return with_attribute(pen, Attribute.BOLD)


def pill(pen: Pen) -> Pen:
    return with_attribute(pen, Attribute.BOLD | Attribute.INVERSE)


def safe_link(pen: Pen) -> str | None:
    return pen.link if pen.link and _SAFE_LINK.fullmatch(pen.link) else None


class PenEncoder:
    def __init__(self, foreground: int, background: int, palette: Sequence[int]) -> None:
        """These stand in for the terminal's default colours, and for the first of its palette."""
        self.colorless = bool(os.environ.get("NO_COLOR"))
        self._foreground = foreground
        self._background = background
        self._palette = palette
        self._system = _color_system()
        self._codes: dict[Pen, str] = {}
        self._styles: dict[Pen, Style] = {}

    @property
    def has_own_background(self) -> bool:
        return self._background != DEFAULT_COLOR

    def _resolve(self, color: int, default: int) -> int:
        color = default if color < 0 else color
        if self.colorless or color < 0:
            return DEFAULT_COLOR
        return self._palette[color] if color < len(self._palette) else color

    def _rich(self, color: int, default: int) -> Color | None:
        color = self._resolve(color, default)
        if color < 0:
            return None
        return (
            Color.from_rgb(*(color & 0xFFFFFF).to_bytes(3)) if color >= RGB else Color.from_ansi(color & 0xFF)
        )

    def _color_code(self, color: int, default: int, foreground: bool) -> Sequence[str]:
        if color >= RGB and self._system is ColorSystem.TRUECOLOR and not self.colorless:
            # A gradient has a pen for every cell, and Rich is too slow for that.
            return [f"{38 if foreground else 48};2;{color >> 16 & 255};{color >> 8 & 255};{color & 255}"]
        rich = self._rich(color, default)
        return rich.downgrade(self._system).get_ansi_codes(foreground) if rich else ()

    def code(self, pen: Pen) -> str:
        """The sequence that changes to this pen, from any other."""
        code = self._codes.get(pen)
        if code is None:
            parts = ["0"]
            if pen.attributes:
                parts += [number for flag, number in _ATTRIBUTE_CODES.items() if pen.attributes & flag.value]
            parts += self._color_code(pen.foreground, self._foreground, foreground=True)
            parts += self._color_code(pen.background, self._background, foreground=False)
            if pen.underline:
                parts += ["4"] if pen.underline == 1 else ["4", f"4:{pen.underline}"]
                if color := self._rich(pen.underline_color, DEFAULT_COLOR):
                    rgb = color.triplet
                    parts.append(f"58:2::{rgb.red}:{rgb.green}:{rgb.blue}" if rgb else f"58:5:{color.number}")
            if len(self._codes) > _MAX_CACHED_PENS:
                self._codes.clear()
            code = self._codes[pen] = f"\x1b[{';'.join(parts)}m"
        return code

    def rich_style(self, pen: Pen) -> Style:
        style = self._styles.get(pen)
        if style is None:
            flags = {name: True for flag, name in _RICH_ATTRIBUTES.items() if pen.attributes & flag.value}
            style = Style(
                color=self._rich(pen.foreground, self._foreground),
                bgcolor=self._rich(pen.background, self._background),
                underline=bool(pen.underline) or None,
                link=safe_link(pen),
                **flags,  # type: ignore[arg-type]
            )
            # Textual writes a style's cached codes. Ours keep what Rich has no word for, such as curls.
            style._ansi = self.code(pen)[2:-1]
            if len(self._styles) > _MAX_CACHED_PENS:
                self._styles.clear()
            self._styles[pen] = style
        return style

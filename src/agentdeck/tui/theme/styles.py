"""The pen for each role of a theme, and which theme is in use."""

from collections.abc import Mapping

from agentdeck.api.screen import PLAIN, RGB, Attribute, Colors, Pen
from agentdeck.tui.engine.events import BACKGROUND, FOREGROUND
from agentdeck.tui.engine.pens import PenEncoder, bold
from agentdeck.tui.theme.files import Theme


def mix(base: int, added: int, share: float) -> int:
    """The colour `base`, moved that share of the way to `added`."""
    pairs = zip(base.to_bytes(3), added.to_bytes(3), strict=True)
    return RGB | int.from_bytes(bytes(round(low + (high - low) * share) for low, high in pairs))


class Styles(PenEncoder):
    """A theme, made real for one outer terminal."""

    def __init__(self, theme: Theme, reported: Mapping[int, int]) -> None:
        """`reported` holds the colours that the outer terminal has told of."""
        foreground, background = int(theme.colors["foreground"]), int(theme.colors["background"])
        super().__init__(foreground, background, theme.palette)
        self.theme = theme
        self._ends = self._rgb(background, BACKGROUND, reported), self._rgb(foreground, FOREGROUND, reported)
        self.pane_colors = self._pane_colors(reported)

        self.text = PLAIN
        self.strong = bold(PLAIN)
        self.muted = self._pen("muted")
        self.border = self._pen("border")
        self.accent = self._pen("accent")
        self.working = self._pen("working")
        self.waiting = self._pen("waiting")
        self.done = self._pen("done")
        self.error = self._pen("error")
        # These two are backgrounds.
        self.surface = self._pen("surface").foreground
        self.selection = self._pen("selection").foreground

    def _pane_colors(self, reported: Mapping[int, int]) -> Colors | None:
        """What a program in a pane is told when it asks for its terminal's colours."""
        background, foreground = self._ends
        if background is None or foreground is None:
            return None
        palette = [self._rgb(index, index, reported) for index in range(16)]
        return Colors(foreground, background, () if None in palette else tuple(rgb or 0 for rgb in palette))

    def _rgb(self, color: int, default_slot: int, reported: Mapping[int, int]) -> int | None:
        if 0 <= color < len(self.theme.palette):
            color = self.theme.palette[color]
        return color - RGB if color >= RGB else reported.get(default_slot if color < 0 else color)

    def _pen(self, role: str) -> Pen:
        color = self.theme.colors[role]
        if self.colorless and role in ("muted", "border"):
            return Pen(attributes=Attribute.FAINT.value)
        if isinstance(color, int):
            return Pen(color)
        background, foreground = self._ends
        if background is None or foreground is None:
            return Pen(attributes=Attribute.FAINT.value)
        return Pen(mix(background, foreground, color))


class Themes:
    """Holds the styles in use: those of the chosen theme, or of one that is being previewed."""

    def __init__(self, theme: Theme) -> None:
        self._reported: dict[int, int] = {}
        self._outdated = False
        self.styles = Styles(theme, self._reported)

    def color_reported(self, slot: int, rgb: int) -> None:
        if self._reported.get(slot) != rgb:
            self._reported[slot], self._outdated = rgb, True

    def apply(self, theme: Theme) -> None:
        if theme != self.styles.theme or self._outdated:
            self.styles, self._outdated = Styles(theme, self._reported), False

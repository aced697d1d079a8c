"""Decides what the dashboard wears: the chosen theme, or one being tried on."""

from agentdeck.store.pane_colors import recall_colors, remember_colors
from agentdeck.tui.look import Look
from agentdeck.tui.themes import Theme


class Wardrobe:
    def __init__(self, theme: Theme) -> None:
        self._reported: dict[int, int] = {}
        self._outdated = False
        self._remembered = recall_colors()
        self.look = Look(theme, self._reported)

    def color_reported(self, slot: int, rgb: int) -> None:
        if self._reported.get(slot) != rgb:
            self._reported[slot], self._outdated = rgb, True

    def wear(self, theme: Theme, for_good: bool) -> None:
        if theme != self.look.theme or self._outdated:
            self.look, self._outdated = Look(theme, self._reported), False
        colors = self.look.pane_colors
        if for_good and colors and colors != self._remembered:
            self._remembered = colors
            remember_colors(colors)

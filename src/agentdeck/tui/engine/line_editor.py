"""A field of one row, with the editing keys of a shell."""

import re

from rich.cells import cell_len

from agentdeck.api.text import printable
from agentdeck.tui.engine.events import Key


class LineEditor:
    def __init__(self, text: str = "") -> None:
        self.text = text
        self._at = len(text)

    def press(self, key: Key) -> None:
        word_start = len(re.sub(r"^\s*\S*", "", self.text[: self._at][::-1]))
        line_start, line_end = self._line_bounds()
        match key.name:
            case "left":
                self._at = max(self._at - 1, 0)
            case "right":
                self._at = min(self._at + 1, len(self.text))
            case "home" | "ctrl+a":
                self._at = line_start
            case "end" | "ctrl+e":
                self._at = line_end
            case "ctrl+left" | "alt+b":
                self._at = word_start
            case "ctrl+right" | "alt+f":
                self._at = len(self.text) - len(re.sub(r"^\s*\S*", "", self.text[self._at :]))
            case "backspace" | "ctrl+h":
                self._delete(max(self._at - 1, 0), self._at)
            case "delete":
                self._delete(self._at, self._at + 1)
            case "ctrl+w" | "alt+backspace":
                self._delete(word_start, self._at)
            case "ctrl+u":
                self._delete(line_start, self._at)
            case "ctrl+k":
                self._delete(self._at, max(line_end, self._at + 1))
            case _:
                self.insert(key.text)

    def insert(self, text: str) -> None:
        text = re.sub(r"\r\n?", "\n", text)
        self.text = self.text[: self._at] + text + self.text[self._at :]
        self._at += len(text)

    def replace(self, text: str) -> None:
        self.text, self._at = text, len(text)

    def view(self, width: int) -> tuple[str, int]:
        """The part that fits, and the column of the cursor in it."""
        start = max(0, self._at - width)
        while start < self._at and cell_len(_shown(self.text[start : self._at])) >= width:
            start += 1
        return _shown(self.text[start : start + width + 1]), cell_len(_shown(self.text[start : self._at]))

    def _line_bounds(self) -> tuple[int, int]:
        return 0, len(self.text)

    def _delete(self, start: int, end: int) -> None:
        self.text, self._at = self.text[:start] + self.text[end:], start


def _shown(text: str) -> str:
    return printable(text.replace("\n", "↵"))

"""Places on the screen, in cells."""

from enum import StrEnum
from typing import NamedTuple


class Axis(StrEnum):
    ACROSS = "across"
    DOWN = "down"


class Rect(NamedTuple):
    x: int
    y: int
    width: int
    height: int

    def span(self, axis: Axis) -> tuple[int, int]:
        """Start and length."""
        return (self.x, self.width) if axis is Axis.ACROSS else (self.y, self.height)

    def contains(self, x: int, y: int) -> bool:
        return self.x <= x < self.x + self.width and self.y <= y < self.y + self.height


NOWHERE = Rect(0, 0, 0, 0)

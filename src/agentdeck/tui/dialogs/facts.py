"""Something shown in full, as named values."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from agentdeck.tui.dialogs.base import ReadingDialog
from agentdeck.tui.drawing import Line, wrap

if TYPE_CHECKING:
    from agentdeck.tui.app import Dashboard


class FactsDialog(ReadingDialog):
    WIDTH = 92

    def __init__(self, deck: "Dashboard", heading: str, facts: Sequence[tuple[str, str | None]]) -> None:
        super().__init__(deck, heading)
        self._facts = [(name, value) for name, value in facts if value]
        self._wrapped: tuple[int, list[tuple[str, Line]]] = 0, []

    def text(self, width: int) -> Sequence[Line]:
        margin = max(len(name) for name, _ in self._facts) + 2
        if self._wrapped[0] != width:  # a command line may be megabytes long
            self._wrapped = (
                width,
                [
                    ("" if number else name, line)
                    for name, value in self._facts
                    for number, line in enumerate(
                        line
                        for part in value.split("\n")
                        for line in wrap(part, self.look.text, width - margin)
                    )
                ],
            )
        return [[(name.ljust(margin), self.look.muted), *line] for name, line in self._wrapped[1]]

"""A pane with no agent in it."""

from collections.abc import Sequence

from agentdeck.tui.drawing import Line
from agentdeck.tui.look import bold
from agentdeck.tui.widgets.pane import Labels, PaneWidget


class EmptyPane(PaneWidget):
    def top_labels(self) -> Labels:
        return (), ()

    def _step(self, action: str, words: str) -> Line:
        key = self.deck.settings.keymap.show(action)
        return [(f"{key:<6} ", bold(self.look.accent)), (words, self.look.text)] if key else []

    def body(self, width: int, height: int) -> Sequence[Line]:
        new_task = self._step("new_task", "start a new task")
        if self.deck.roster.agents:
            steps = [
                self._step("choose_view", "choose what to show here"),
                new_task,
                self._step("close_pane", "close this pane"),
            ]
            return self.explain(("Empty pane", self.look.strong), hints=steps)
        return self.explain(
            ("No agents yet", self.look.strong),
            "Each task gets its own worktree, branch and sandbox. To look around first, with no API key, "
            "run: agentdeck demo",
            [new_task, self._step("help", "see all keys"), self._step("detach", "leave")],
        )

"""Shows what an agent has added to its memory, for the user to keep or drop."""

from collections.abc import Callable, Sequence
from functools import partial

from agentdeck.api.agent import Agent
from agentdeck.api.home import Learned
from agentdeck.tui.context import Context
from agentdeck.tui.dialogs.base import ReadingDialog
from agentdeck.tui.dialogs.picker import Item, Picker
from agentdeck.tui.engine.drawing import Line, wrap
from agentdeck.tui.theme import labels


class MemoryDialog(ReadingDialog):
    WIDTH = 92

    def __init__(self, ctx: Context, agent: Agent, learned: list[Learned], then: Callable[[], None]) -> None:
        super().__init__(ctx, f"Memory of {agent.record.name}")
        self._agent, self._learned, self._then = agent, learned, then
        self._changes = [(each.path, each.changed_lines()) for each in learned]

    def key_hints(self) -> Sequence[Line]:
        return [self.accept_hint("keep or drop"), self.hint("cancel")]

    def text(self, width: int) -> Sequence[Line]:
        styles = self.styles
        lines: list[Line] = []
        for path, changed in self._changes:
            lines += wrap(labels.home_relative(path), styles.strong, width)
            for line in changed:
                lines += wrap(line, styles.done if line.startswith("+") else styles.error, width)
            lines.append(())
        return lines[:-1]

    def do_accept(self) -> None:
        if self.has_unread:
            self.read_on()
            return
        items = [
            Item("Keep it", "your own agent follows it in later tasks", partial(self._settle, keep=True)),
            Item("Drop it", "only this agent remembers it", partial(self._settle, keep=False)),
        ]
        self.ctx.close_dialog()
        self.ctx.open_dialog(Picker(self.ctx, "Add this to your memory?", items))

    def _settle(self, *, keep: bool) -> None:
        settle = partial(self.ctx.machine.settle_memory, self._agent, keep=keep, seen=self._learned)
        self.ctx.jobs.run(settle, lambda _: self._then())

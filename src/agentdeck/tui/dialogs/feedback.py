"""Shows a pull request's failed checks and new comments, and sends the agent those that were read."""

from collections.abc import Sequence
from functools import partial

from agentdeck.api.agent import Agent
from agentdeck.api.pull_requests import Feedback
from agentdeck.tui.context import Context
from agentdeck.tui.dialogs.base import ReadingDialog
from agentdeck.tui.engine.drawing import Line, wrap
from agentdeck.tui.keys.actions import Group
from agentdeck.tui.theme import badges


class FeedbackDialog(ReadingDialog):
    """It opens at once, so that it never takes the keyboard from a user who has gone on typing."""

    WIDTH = 100

    def __init__(self, ctx: Context, agent: Agent) -> None:
        super().__init__(ctx, f"Feedback for {agent.record.name}")
        self._agent = agent
        self._found: Feedback | None = None
        self._problem = ""
        self._selected = 0
        self._skipped: set[int] = set()
        self._starts: list[int] = []  # the first line of each remark
        ctx.jobs.run(partial(ctx.machine.show_feedback, agent), self._take, self._failed, may_abandon=True)

    def _take(self, found: Feedback) -> None:
        self._found, self._unread = found, 0

    def _failed(self, problem: str) -> None:
        self._problem = problem

    @property
    def _count(self) -> int:
        return len(self._found.remarks) if self._found else 0

    def text(self, width: int) -> Sequence[Line]:
        styles, found = self.styles, self._found
        if not found:
            return wrap(
                self._problem or "Asking the forge…", styles.error if self._problem else styles.muted, width
            )
        lines: list[Line] = [badges.pull_request(found.pull_request, styles, in_full=True)]
        lines += [*wrap(found.pull_request.url, styles.muted, width), ()]
        if not found.remarks:
            return [*lines, [("There is nothing new.", styles.text)]]
        lines += wrap("Other people wrote this. Read it before the agent gets it.", styles.waiting, width)
        self._starts = []
        for number, remark in enumerate(found.remarks):
            is_skipped = number in self._skipped
            mark = "▌" if number == self._selected else " ", styles.accent
            self._starts.append(len(lines) + 1)
            heading = wrap(f"[{' ' if is_skipped else 'x'}] {remark.heading}", styles.strong, width - 1)
            lines += [(), *([mark, *line] for line in heading)]
            for part in remark.text.split("\n"):
                wrapped = wrap(part, styles.muted if is_skipped else styles.text, width - 4)
                lines += [[("  │ ", styles.border), *line] for line in wrapped]
        if found.more:
            lines += [(), [(f"{found.more} more come after these.", styles.muted)]]
        return lines

    def key_hints(self) -> Sequence[Line]:
        if not self._count:
            return super().key_hints()
        return [
            self.accept_hint(f"send {self._count - len(self._skipped)}"),
            self.hint("next_item"),
            self.hint("leave_out"),
            self.hint("cancel"),
        ]

    def footer_actions(self) -> Sequence[str]:
        return ("accept", "next_item", "leave_out", "cancel") if self._count else ("cancel",)

    @property
    def key_groups(self) -> tuple[Group, ...]:
        return Group.FEEDBACK, *super().key_groups

    def _select(self, step: int) -> None:
        if self._starts:
            self._selected = (self._selected + step) % len(self._starts)
            self._top = self._starts[self._selected] if self._selected else 0

    def do_next_item(self) -> None:
        self._select(1)

    def do_previous_item(self) -> None:
        self._select(-1)

    def do_leave_out(self) -> None:
        if self._count:
            self._skipped ^= {self._selected}

    def do_accept(self) -> None:
        ctx, name = self.ctx, self._agent.record.name
        if not self._found or not self._count:
            if self._found or self._problem:
                self.do_cancel()
        elif self.has_unread:
            self.read_on()
        else:
            skipped = [number + 1 for number in self._skipped]
            ctx.close_dialog()
            ctx.jobs.run(
                partial(ctx.machine.send_feedback, self._agent, list(self._found.remarks), skipped),
                lambda count: ctx.inform(
                    f"{name} gets it once it is at rest." if count else "None was sent."
                ),
            )

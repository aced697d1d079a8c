"""What all panes share: a border with a title, and a content."""

from collections.abc import Collection, Sequence
from typing import Protocol

from agentdeck.api.agent import Agent
from agentdeck.api.screen import Pen
from agentdeck.tui.context import Context, Widget
from agentdeck.tui.engine.drawing import Line, Span, box, centered, fit, joined, padded, width_of, wrap
from agentdeck.tui.engine.geometry import Rect
from agentdeck.tui.engine.pens import bold, pill
from agentdeck.tui.state.layout import Content, PaneKind

Labels = tuple[Line, Line]  # left and right


class PaneHost(Protocol):
    """What a pane may know of the layout around it, and do to it."""

    kinds_shown: set[PaneKind]
    area: Rect  # of all panes together

    @property
    def zoomed(self) -> bool: ...
    @property
    def focused(self) -> "PaneWidget": ...
    @property
    def current_agent(self) -> Agent | None: ...
    def show_here(self, content: Content) -> None: ...
    def close(self, widget: "PaneWidget") -> None: ...


class PaneWidget(Widget):
    def __init__(self, ctx: Context, host: PaneHost, content: Content) -> None:
        super().__init__(ctx)
        self.host = host
        self.content = content

    @property
    def agent(self) -> Agent | None:
        return self.ctx.roster.get(self.content.agent) or self.host.current_agent

    @property
    def border_pen(self) -> Pen:
        return self.styles.accent if self.has_keyboard else self.styles.border

    @property
    def title_pen(self) -> Pen:
        return bold(self.styles.accent) if self.has_keyboard else self.styles.strong

    @property
    def needs_whole_area(self) -> bool:
        """Whether, for as long as it has the focus, the other panes should give way to it."""
        return False

    def depends_on(self, keys: Collection[str]) -> bool:
        """Whether a change in the status of these agents can show here."""
        return True

    def trace_changed(self, key: str) -> None:
        """That agent's trace has grown."""

    def work_touched(self, key: str) -> None:
        """That agent's worktree may have changed. See `Roster.watch_work`."""

    def catch_up(self) -> None:
        """Called before each redraw, on screen or not."""

    def release(self) -> None:
        """The pane is going away."""

    def body(self, width: int, height: int) -> Sequence[Line]:
        raise NotImplementedError

    def top_labels(self) -> Labels:
        raise NotImplementedError

    def bottom_labels(self) -> Labels:
        return (), ()

    def draw(self, width: int, height: int) -> Sequence[Line]:
        body = self.body(width - 2, height - 2)
        left, right = self.top_labels()
        if self.host.zoomed:
            right = joined([right, [(" zoom ", pill(self.styles.accent))]], (" ", self.styles.text))
        return box(body, width, height, self.border_pen, (left, right), self.bottom_labels())

    def explain(self, heading: Span, text: str = "", hints: Sequence[Line] = ()) -> list[Line]:
        """The body of a pane that has nothing to show, saying what to do next."""
        width, height = self.box.width - 2, self.box.height - 2
        hints = [hint for hint in hints if hint]
        widest = max(map(width_of, hints), default=0)
        paragraph = wrap(text, self.styles.muted, min(width - 2, 60)) if text else []
        steps = [fit(hint, widest) for hint in hints]
        lines: list[Line] = [[heading], *paragraph, *([(), *steps] if steps else [])]
        if len(lines) > height:
            lines = [[heading], *(steps or paragraph)]
        return [*padded([], (height - len(lines)) // 2), *(centered(line, width) for line in lines)]


class EmptyPane(PaneWidget):
    """One with no agent in it."""

    def top_labels(self) -> Labels:
        return (), ()

    def _step(self, action: str, words: str) -> Line:
        key = self.ctx.settings.keymap.show(action)
        return [(f"{key:<6} ", bold(self.styles.accent)), (words, self.styles.text)] if key else []

    def body(self, width: int, height: int) -> Sequence[Line]:
        new_task = self._step("new_task", "start a new task")
        if self.ctx.roster.agents:
            steps = [
                self._step("choose_view", "choose what to show here"),
                new_task,
                self._step("close_pane", "close this pane"),
            ]
            return self.explain(("Empty pane", self.styles.strong), hints=steps)
        return self.explain(
            ("No agents yet", self.styles.strong),
            "Each task gets its own worktree, branch and sandbox. To look around first, with no API key, "
            "run: agentdeck demo",
            [new_task, self._step("help", "see all keys"), self._step("detach", "leave")],
        )

"""A pane that shows an agent's terminal, or a shell in its sandbox."""

import time
from collections.abc import Callable, Collection, Sequence
from functools import partial

from agentdeck.api.agent import Agent, State, Status
from agentdeck.api.attention import describe_action
from agentdeck.api.protocol import terminal as messages
from agentdeck.api.requests import AccessKind
from agentdeck.api.screen import Cursor, LastScreen, Modes, Pen, Row
from agentdeck.tui.context import Context
from agentdeck.tui.engine.drawing import Line, width_of
from agentdeck.tui.engine.events import Key, Pointer
from agentdeck.tui.engine.rows import RowCanvas
from agentdeck.tui.keys.actions import Group
from agentdeck.tui.panes.base import Labels, PaneHost, PaneWidget
from agentdeck.tui.panes.terminal import copy_mode
from agentdeck.tui.panes.terminal.copy_mode import CopyMode
from agentdeck.tui.panes.terminal.link import TerminalLink
from agentdeck.tui.panes.terminal.reflow import reflow
from agentdeck.tui.state.layout import Content, PaneKind
from agentdeck.tui.theme import badges, labels

_TITLE_TRIM, _LABEL_GAP = 6, 3


class TerminalPane(PaneWidget, RowCanvas):
    def __init__(
        self, ctx: Context, host: PaneHost, content: Content, offer_copy: Callable[[Agent, str], None]
    ) -> None:
        super().__init__(ctx, host, content)
        self._offer_copy = offer_copy
        self._key = content.agent or ""
        self.link = TerminalLink(ctx.machine, self._key, content.terminal, self)
        self.copy_mode: CopyMode | None = None
        self._gone_at: Status | None = None  # no use in connecting again until the status has changed
        self._saved = LastScreen()
        self._saved_at: Status | None = None
        self._side_pen: Pen | None = None
        self._first_row = 0
        self._last_click = (0.0, 0, 0)

    @property
    def agent(self) -> Agent | None:
        return self.ctx.roster.get(self._key)

    @property
    def is_shell(self) -> bool:
        return self.content.view is PaneKind.SHELL

    @property
    def takes_raw_input(self) -> bool:
        return self.link.connected and not self.copy_mode

    @property
    def wanted_modes(self) -> Modes:
        return self.link.modes if not self.copy_mode or self.copy_mode.casual else Modes()

    def depends_on(self, keys: Collection[str]) -> bool:
        return self._key in keys

    def catch_up(self) -> None:
        agent = self.agent
        if not agent or not self.on_screen:
            self.link.close()
            self._history_ended()
        elif agent.stale:
            self.link.interrupt()
            self._history_ended()
        elif self.link.connected or (
            self.ctx.roster.is_connected(self._key) and agent.status != self._gone_at
        ):
            in_view = self.ctx.input.window_focused
            focused = in_view and self.host.focused is self
            size = self.box.width - 2, self.box.height - 2
            self.link.view(messages.View(*size, focused, in_view, self.styles.pane_colors))
        elif (
            agent.status.state.ended
            and not agent.status.runner_pid
            and (agent.status != self._saved_at or self.link.is_interrupted)
        ):
            self._saved_at, self.link.is_interrupted = agent.status, False
            self.ctx.jobs.run(partial(self.ctx.machine.last_screen, agent), self._keep)

    def _keep(self, saved: LastScreen) -> None:
        self._saved = saved

    def release(self) -> None:
        self.link.close()

    def _history_ended(self) -> None:
        if self.copy_mode and self.copy_mode.loading:
            self.copy_mode.add_page([], older=True, more=False)

    # What the link reports.

    def frame_arrived(self) -> None:
        if not self.shown_rows:
            self.ctx.update_soon()
        elif not self.copy_mode:
            self.show_rows_at_once(self._live_rows(), self.ctx.display)
            self.ctx.settle_cursor()

    def clipboard_offered(self, text: str) -> None:
        if agent := self.agent:
            self._offer_copy(agent, text)

    def input_refused(self, reason: str) -> None:
        self.ctx.complain(reason)

    def link_changed(self) -> None:
        if self.link.is_interrupted:
            self._history_ended()
        self.ctx.update_soon()

    def terminal_gone(self) -> None:
        self._gone_at = self.agent.status if self.agent else None
        self._history_ended()
        if self.is_shell:
            self.host.close(self)
        self.ctx.update_soon()

    # Drawing.

    def _live_rows(self) -> Sequence[Row]:
        """Another dashboard may have made the terminal taller than this pane; the cursor stays in view."""
        self._first_row = max(0, self.link.cursor.y - (self.box.height - 2) + 1)
        self._place_caret()
        return self.link.rows[self._first_row :]

    def _place_caret(self) -> None:
        cursor = self.link.cursor
        if cursor.x < self.box.width - 2:
            self.caret = Cursor(cursor.x + 1, cursor.y - self._first_row + 1, cursor.visible, cursor.shape)
        else:
            self.caret = None

    def _last_rows(self) -> list[Row]:
        rows = reflow(self._saved.screen, self.box.width - 2) or list(self.link.rows)
        while rows and not rows[-1].text.strip():
            rows.pop()
        return rows

    def body(self, width: int, height: int) -> Sequence[Line]:
        if self._side_pen != self.border_pen:
            self._side_pen = self.border_pen
            self.repaint(range(height + 2))
        if self.copy_mode:
            self.show_rows(self.copy_mode.rows())
            self.caret = self.copy_mode.caret()
        elif self.link.connected:
            self.show_rows(self._live_rows())
        elif rows := self._last_rows():
            self.show_rows(rows[-height:])
        else:
            self.show_rows(None)
            return self._explanation()
        return ()

    def _explanation(self) -> list[Line]:
        agent = self.agent
        if not agent:
            return []
        if agent.stale:
            heading, reason = labels.out_of_reach(self.ctx.roster.machine_of(agent))
            return self.explain((heading, self.styles.strong), reason)
        heading = f"{agent.record.name} is {agent.status.state.value}"
        if agent.status.state is State.EXITED:
            heading = f"{agent.record.name} has exited, and left nothing on its screen"
        starting = "Its worktree and sandbox are being made." if agent.status.state is State.STARTING else ""
        return self.explain((heading, self.styles.strong), agent.status.message or starting)

    def top_labels(self) -> Labels:
        agent = self.agent
        if not agent:
            return (), ()
        styles, record = self.styles, agent.record
        position = self.copy_mode.position_label() if self.copy_mode else []
        room = self.box.width - _TITLE_TRIM
        if self.is_shell:
            whose = labels.marked_name(agent, styles, styles.text, room - len("Shell · "))
            return [("Shell", self.title_pen), (" · ", styles.muted), *whose], position
        shape = labels.shape(agent, styles)
        state = position or [(f"{shape[0]} {labels.state_words(agent, self.ctx.now())}", shape[1])]
        title = labels.marked_name(agent, styles, self.title_pen)
        spare = room - width_of(title) - width_of(state) - _LABEL_GAP
        if spare < 0:
            return [
                shape,
                (" ", styles.text),
                *labels.marked_name(agent, styles, self.title_pen, room - 2),
            ], ()
        details = [[(f" · {part}", styles.muted)] for part in (record.program, record.branch) if part]
        if agent.pull_request:  # the sidebar may be folded
            details.insert(0, [(" · ", styles.muted), *badges.pull_request(agent.pull_request, styles)])
        for detail in details:
            spare -= width_of(detail)
            if spare >= 0:
                title += detail
        return title, state

    def bottom_labels(self) -> Labels:
        if self.copy_mode:
            return self.copy_mode.search_label(), ()
        agent = self.agent
        if not agent:
            return (), ()
        styles, status = self.styles, agent.status
        if agent.stale:
            heading, _ = labels.out_of_reach(self.ctx.roster.machine_of(agent))
            return [(f"{heading}: keys are dropped", styles.waiting)], ()
        asked = [each for each in status.requests if each.kind is not AccessKind.AGENT and each.held]
        if asked and PaneKind.INBOX not in self.host.kinds_shown:
            words = f"◆ {describe_action(asked[0])} {labels.home_relative(asked[0].target)}"
            if len(asked) > 1:
                words += f" and {len(asked) - 1} more"
            return [(words, styles.waiting)], self.hint("inbox", "answer")
        if status.blocked and not self.is_shell:
            more = f" and {len(status.blocked) - 1} more" if status.blocked[1:] else ""
            return [(labels.blocked_words(status.blocked[-1]) + more, styles.waiting)], self.hint("unblock")
        if status.state.ended and agent.record.branch:
            pen = styles.muted if status.stopped_by_user else styles.error
            return [(status.message, pen)] if status.message else (), self.hint("resume_agent")
        if status.message and (status.state.ended or status.state is State.ERROR):
            return [(status.message, styles.error)], ()
        if status.notices and not self.is_shell:
            return [("! ", styles.waiting), (status.notices[-1], styles.muted)], self.hint("access", "more")
        ports = " ".join(f":{port.inside}→:{port.host}" for port in status.ports)
        return (), [(ports, styles.muted)] if ports else ()

    # Input.

    @property
    def key_groups(self) -> tuple[Group, ...]:
        return super().key_groups or (copy_mode.GROUPS if self.copy_mode else ())

    def footer_actions(self) -> Sequence[str]:
        if self.copy_mode and not self.copy_mode.casual and not self.editor:
            return "search_up", "next_match", "select", "select_lines", "copy", "leave"
        return super().footer_actions()

    def handler_owner(self) -> object:
        return self.copy_mode

    def type_bytes(self, data: bytes) -> None:
        self.link.type_input(messages.Keys(data))

    def press(self, key: Key) -> None:
        if self.copy_mode and self.copy_mode.casual and self.link.connected:
            if not key.name:
                return  # a lone modifier, or a release
            self.copy_mode.do_leave()
            if key.name == "escape":
                return  # it would interrupt the agent
        if not self.copy_mode:
            self.type_bytes(key.raw)
        elif not self.copy_mode.holds(key):
            super().press(key)

    def paste(self, data: bytes) -> None:
        if self.editor:
            super().paste(data)
        elif self.link.connected or self.link.is_interrupted:
            if self.copy_mode:
                self.copy_mode.do_leave()
            self.link.paste(data)
        else:
            self.ctx.complain("The agent is not running, so nothing was pasted.")

    def enter_copy_mode(self, casual: bool) -> CopyMode:
        if mode := self.copy_mode:
            mode.casual &= casual
        elif self.link.connected:
            mode = self.copy_mode = CopyMode(self, self.link.rows, casual, self._copy_mode_left)
            mode.text.top = self._first_row
            mode.text.move_to(*mode.text.at(self.link.cursor.y, self.link.cursor.x))
            self.link.read_history(mode.add_page)
        else:
            mode = self.copy_mode = CopyMode(self, self._last_rows(), casual, self._copy_mode_left)
            mode.add_page(reflow(self._saved.scrollback, self.box.width - 2), older=True, more=False)
        return mode

    def _copy_mode_left(self) -> None:
        self.copy_mode = self.editor = None

    def point(self, pointer: Pointer) -> None:
        pointer = pointer._replace(x=pointer.x - 1, y=pointer.y - 1)
        modes = self.link.modes
        if not self.copy_mode and (modes.mouse or (pointer.wheel and modes.alternate_screen)):
            self.link.type_input(
                messages.Mouse(pointer.code, pointer.x, pointer.y + self._first_row, pointer.released)
            )
        elif self.copy_mode or pointer.clicked or pointer.wheel < 0:
            self.enter_copy_mode(casual=True).point(pointer, self._last_click)
            if pointer.clicked:
                self._last_click = time.monotonic(), pointer.x, pointer.y
            self.ctx.update_soon()

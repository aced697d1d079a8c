"""The lines above and below the panes."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from agentdeck.api.agent import State
from agentdeck.api.attention import jump_order, waiting_since
from agentdeck.api.fleet import Reach
from agentdeck.api.text import format_duration, shorten
from agentdeck.api.usage import describe_total
from agentdeck.tui.chrome.sidebar import Sidebar
from agentdeck.tui.chrome.tabs import tabs
from agentdeck.tui.context import Context, Widget
from agentdeck.tui.engine.drawing import Line, Span, fit, tint, width_of, wrap
from agentdeck.tui.engine.events import Pointer
from agentdeck.tui.engine.pens import bold, pill
from agentdeck.tui.keys.actions import ACTIONS, Action
from agentdeck.tui.keys.keymap import show_key
from agentdeck.tui.navigator import Navigator
from agentdeck.tui.theme import labels

_SPINNER = "◐◓◑◒"
_EVERYDAY = (
    "new_task",
    "jump",
    "next_agent",
    "inbox",
    "trace",
    "review",
    "detach",
    "split_right",
    "zoom",
    "shell",
    "palette",
)
_BESIDE_A_PANES_KEYS = ("jump", "back", "close_pane")
_MAX_BANNER_LINES = 3


class Button(NamedTuple):
    line: Line
    on_click: Callable[[], None] | None = None


class Bar(Widget):
    def __init__(self, ctx: Context, navigator: Navigator) -> None:
        super().__init__(ctx)
        self._navigator = navigator
        self._spots: list[tuple[range, Callable[[], None]]] = []

    def lay_out(self, left: Sequence[Button], right: Sequence[Button], width: int) -> list[Line]:
        """Buttons on the left that do not fit are left out whole."""
        self._spots = []
        limit = width - sum(width_of(line) for line, _ in right)
        sides: list[list[Span]] = []
        for buttons, begin, end in ((left, 0, limit), (right, limit, width)):
            x = begin
            sides.append([])
            for line, on_click in buttons:
                start, x = x, x + width_of(line)
                if x > end and (sides[-1] or on_click):
                    break
                sides[-1] += line
                if on_click:
                    self._spots.append((range(start, x), on_click))
        return [tint(fit(sides[0], width, sides[1]), self.styles.surface)]

    def point(self, pointer: Pointer) -> None:
        for columns, on_click in self._spots:
            if pointer.clicked and pointer.x in columns:
                on_click()


class Header(Bar):
    def __init__(self, ctx: Context, navigator: Navigator, sidebar: Sidebar) -> None:
        super().__init__(ctx, navigator)
        self._sidebar = sidebar

    def _tabs(self, room: int) -> list[Button]:
        return [
            Button(line, partial(self._navigator.go_to, agent.key))
            for line, agent in tabs(self.ctx.roster.agents, self._navigator.current_agent, self.styles, room)
        ]

    def _counts(self) -> list[Button]:
        styles, agents = self.styles, self.ctx.roster.agents
        counts: list[Button] = [Button([(f"  {labels.counted(len(agents), 'agent')}", styles.text)])]
        if blocked := list(filter(labels.rests_blocked, agents)):
            counts.append(Button([("   ◇", styles.waiting), (f" {len(blocked)} blocked", styles.muted)]))
        for state in (State.WORKING, State.DONE, State.ERROR):
            members = [
                each for each in agents if each.status.state is state and not (each.stale or each in blocked)
            ]
            if members:
                shape = f"   {labels.SHAPES[state]}", labels.state_pen(members[0], styles)
                counts.append(Button([shape, (f" {len(members)} {state}", styles.muted)]))
        if total := describe_total([agent.status.usage for agent in agents]):
            counts.append(Button([(f"   {total}", styles.muted)]))
        return counts

    def _unreachable(self) -> list[Button]:
        """The sidebar may be folded, or scrolled."""
        machines = [each for each in self.ctx.roster.machines if each.reach in (Reach.SLOW, Reach.DOWN)]
        if not machines:
            return []
        more = f" +{len(machines) - 1}" if machines[1:] else ""
        words, pen = labels.reach(machines[0], self.styles)
        return [Button([(f" @{machines[0].name} {words}{more} ", pen)])]

    def _card(self) -> list[Button]:
        """Nothing waits for a set-up card, so it shows nowhere else outside the inbox."""
        if not any(agent.status.card for agent in self.ctx.roster.agents):
            return []
        line = [(" ◇ set-up ", self.styles.waiting), *self.hint("inbox", "inbox ")]
        return [Button(line, self._open_inbox)]

    def _open_inbox(self) -> None:
        self._navigator.open_inbox()

    def _attention(self, roomy: bool) -> list[Button]:
        styles, order = self.styles, jump_order(self.ctx.roster.agents)
        since = waiting_since(order[0].status) if order else None
        if since is None:
            return self._card()
        longest = format_duration(self.ctx.now() - since)
        words = "waiting, longest" if roomy else "waiting"
        line = [(f" ◆ {len(order)} {words} {longest} ", pill(styles.waiting))]
        if roomy:
            line += [(" ", styles.text), *self.hint("jump", "jump ")]
        return [Button(line, self._navigator.jump)]

    def draw(self, width: int, height: int) -> Sequence[Line]:
        styles, folded = self.styles, not self._sidebar.docked and bool(self.ctx.roster.agents)
        right = [*self._unreachable(), *self._attention(roomy=not folded and width >= 90)]
        if self.ctx.jobs.shown:
            progress = self.ctx.jobs.shown[-1]
            turn = _SPINNER[int(self.ctx.now() * 4) % len(_SPINNER)]
            words = f"{progress.label}… {shorten(progress.detail, width // 3)}".rstrip()
            right.insert(0, Button([(f" {turn} ", styles.working), (f"{words} ", styles.text)]))
        if folded:
            return self.lay_out(self._tabs(width - sum(width_of(line) for line, _ in right)), right, width)
        return self.lay_out([Button([(" agentdeck ", pill(styles.accent))]), *self._counts()], right, width)


class Footer(Bar):
    def __init__(
        self, ctx: Context, navigator: Navigator, header: Header, perform: Callable[[Action], None]
    ) -> None:
        super().__init__(ctx, navigator)
        self._header = header
        self._perform = perform

    def _button(self, action: str, *, with_prefix: bool = False) -> Button:
        hint = self.hint(action, with_prefix=with_prefix)
        return Button(
            [("  ", self.styles.text), *hint] if hint else [], partial(self._perform, ACTIONS[action])
        )

    def draw(self, width: int, height: int) -> Sequence[Line]:
        """First the keys of whatever has the keyboard, then those that work everywhere."""
        own = () if self.ctx.input.prefix else self.ctx.keyboard_owner.footer_actions()
        buttons = [self._button(action) for action in own]
        if self.ctx.dialog:
            return self.lay_out(buttons, [], width)
        return self.lay_out([*buttons, *self._everyday(after_own=bool(own))], self._corner(bool(own)), width)

    def _everyday(self, after_own: bool) -> list[Button]:
        styles, keymap = self.styles, self.ctx.settings.keymap
        actions = _BESIDE_A_PANES_KEYS if after_own else _EVERYDAY
        chords = [self._button(action) for action in actions if not keymap.follows_prefix(action)]
        following = [self._button(action) for action in actions if keymap.follows_prefix(action)]
        gap = "   " if after_own or chords else ""
        pen = styles.waiting if self.ctx.input.prefix else styles.accent
        prefix = [(gap, styles.text), (f" {show_key(keymap.prefix)} ", pill(pen))]
        if after_own and following:  # where room is short, the prefix goes too: alone it would say nothing
            first, *rest = following
            return [*chords, Button([*prefix, *first.line], first.on_click), *rest]
        return [*chords, Button(prefix), *following]

    def _corner(self, after_own: bool) -> list[Button]:
        buttons = [self._button("help", with_prefix=after_own), Button([(" ", self.styles.text)])]
        if not self._header.on_screen:  # the count would show nowhere else
            waiting = sum(agent.status.state is State.WAITING for agent in self.ctx.roster.agents)
            if waiting:
                buttons.append(Button([(f"◆{waiting}", bold(self.styles.waiting))], self._navigator.jump))
        return buttons


class Banner(Widget):
    """A problem that lasts until the user mends it, such as a broken configuration."""

    def message(self, width: int) -> list[list[Span]]:
        problems = [*filter(None, [self.ctx.settings.problem]), *self.ctx.roster.problems]
        if not problems:
            return []
        more = f" (and {len(problems) - 1} more)" if len(problems) > 1 else ""
        return wrap(labels.home_relative(problems[0]) + more, self.styles.error, width - 4)[
            :_MAX_BANNER_LINES
        ]

    def draw(self, width: int, height: int) -> Sequence[Line]:
        return [
            [("   " if y else " ▲ ", self.styles.error), *line] for y, line in enumerate(self.message(width))
        ]

"""The lines above and below the panes."""

from collections.abc import Callable, Sequence
from functools import partial

from agentdeck.api.agent import Agent, State
from agentdeck.api.attention import jump_order, waiting_since
from agentdeck.api.text import format_duration, shorten
from agentdeck.api.usage import describe_total
from agentdeck.tui.chrome.sidebar import Sidebar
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

Button = tuple[Line, Callable[[], None] | None]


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

    def _tab(self, agent: Agent, number: int, *, named: bool, current: bool) -> Button:
        styles = self.styles
        line = [(f" {number}", styles.muted), labels.shape(agent, styles)]
        if named or current:
            line += [
                (" ", styles.text),
                *labels.marked_name(agent, styles, styles.strong if current else styles.text),
            ]
        line.append((" ", styles.text))
        return tint(line, styles.selection) if current else line, partial(self._navigator.go_to, agent.key)

    def _tabs(self, room: int) -> list[Button]:
        """With names if all fit. Of too many, those around the current one."""
        agents, current = self.ctx.roster.agents, self._navigator.current_agent
        place = next((index for index, agent in enumerate(agents) if agent is current), 0)
        for named in (True, False):
            tabs: dict[int, Button] = {}
            free = room
            for index in sorted(range(len(agents)), key=lambda index: abs(index - place)):
                tab = self._tab(agents[index], index + 1, named=named, current=agents[index] is current)
                if (free := free - width_of(tab[0])) < 0 and tabs:
                    break
                tabs[index] = tab
            if free >= 0:
                break
        return [tabs[index] for index in sorted(tabs)]

    def _counts(self) -> list[Button]:
        styles, agents = self.styles, self.ctx.roster.agents
        counts: list[Button] = [([(f"  {labels.counted(len(agents), 'agent')}", styles.text)], None)]
        for state in (State.WORKING, State.DONE, State.ERROR):
            if members := [agent for agent in agents if agent.status.state is state]:
                shape = f"   {labels.SHAPES[state]}", labels.state_pen(members[0], styles)
                counts.append(([shape, (f" {len(members)} {state}", styles.muted)], None))
        if total := describe_total([agent.status.usage for agent in agents]):
            counts.append(([(f"   {total}", styles.muted)], None))
        return counts

    def _attention(self, roomy: bool) -> list[Button]:
        styles, order = self.styles, jump_order(self.ctx.roster.agents)
        since = waiting_since(order[0].status) if order else None
        if since is None:
            return []
        longest = format_duration(self.ctx.now() - since)
        line = [(f" ◆ {len(order)} waiting{', longest' * roomy} {longest} ", pill(styles.waiting))]
        if roomy:
            line += [(" ", styles.text), *self.hint("jump", "jump ")]
        return [(line, self._navigator.jump)]

    def draw(self, width: int, height: int) -> Sequence[Line]:
        styles, folded = self.styles, not self._sidebar.docked and bool(self.ctx.roster.agents)
        right = self._attention(roomy=not folded and width >= 90)
        for progress in self.ctx.jobs.shown[-1:]:
            turn = _SPINNER[int(self.ctx.now() * 4) % len(_SPINNER)]
            words = f"{progress.label}… {shorten(progress.detail, width // 3)}".rstrip()
            right.insert(0, ([(f" {turn} ", styles.working), (f"{words} ", styles.text)], None))
        if folded:
            return self.lay_out(self._tabs(width - sum(width_of(line) for line, _ in right)), right, width)
        return self.lay_out([([(" agentdeck ", pill(styles.accent))], None), *self._counts()], right, width)


class Footer(Bar):
    def __init__(
        self, ctx: Context, navigator: Navigator, header: Header, perform: Callable[[Action], None]
    ) -> None:
        super().__init__(ctx, navigator)
        self._header = header
        self._perform = perform

    def _button(self, action: str) -> Button:
        hint = self.hint(action, with_prefix=False)
        return [("  ", self.styles.text), *hint] if hint else [], partial(self._perform, ACTIONS[action])

    def draw(self, width: int, height: int) -> Sequence[Line]:
        styles, ctx, keymap = self.styles, self.ctx, self.ctx.settings.keymap
        pending = ctx.input.prefix is not None
        own = () if pending else ctx.keyboard_owner.footer_actions()
        left = [self._button(action) for action in own]
        if ctx.dialog:
            return self.lay_out(left, [], width)
        everyday = _BESIDE_A_PANES_KEYS if own else _EVERYDAY
        left += [self._button(action) for action in everyday if not keymap.follows_prefix(action)]
        prefix = f" {show_key(keymap.prefix)} ", pill(styles.waiting if pending else styles.accent)
        lead: Line = [("   " if left else "", styles.text), prefix]
        following = [self._button(action) for action in everyday if keymap.follows_prefix(action)]
        if own and following:  # where room is short, the prefix goes too: alone it would say nothing
            left += [([*lead, *following[0][0]], following[0][1]), *following[1:]]
        else:
            left += [(lead, None), *following]
        right: list[Button] = [self._button("help"), ([(" ", styles.text)], None)]
        if own:
            right = [([("  ", styles.text), *self.hint("help"), (" ", styles.text)], right[0][1])]
        if not self._header.on_screen:  # the count would show nowhere else
            waiting = sum(agent.status.state is State.WAITING for agent in ctx.roster.agents)
            right += [([(f"◆{waiting}", bold(styles.waiting))], self._navigator.jump)] if waiting else []
        return self.lay_out(left, right, width)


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

"""The lines above and below the panes."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from agentdeck.api.agent import Agent, State
from agentdeck.api.attention import jump_order, waiting_since
from agentdeck.api.text import format_duration, shorten
from agentdeck.api.usage import describe_total
from agentdeck.tui.engine.canvas import Canvas
from agentdeck.tui.engine.drawing import Line, Span, fit, tint, width_of, wrap
from agentdeck.tui.engine.events import Pointer
from agentdeck.tui.keys.actions import ACTIONS
from agentdeck.tui.keys.keymap import show_key
from agentdeck.tui.theme import labels
from agentdeck.tui.theme.styles import bold, pill

if TYPE_CHECKING:
    from agentdeck.tui.app import Dashboard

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


class Bar(Canvas):
    def __init__(self, deck: "Dashboard") -> None:
        super().__init__(deck)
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
        return [tint(fit(sides[0], width, sides[1]), self.look.surface)]

    def point(self, pointer: Pointer) -> None:
        for columns, on_click in self._spots:
            if pointer.clicked and pointer.x in columns:
                on_click()


class Header(Bar):
    def _tab(self, agent: Agent, number: int, *, named: bool, current: bool) -> Button:
        look = self.look
        line = [(f" {number}", look.muted), labels.shape(agent, look)]
        if named or current:
            line += [
                (" ", look.text),
                *labels.marked_name(agent, look, look.strong if current else look.text),
            ]
        line.append((" ", look.text))
        return tint(line, look.selection) if current else line, partial(self.deck.navigator.go_to, agent.key)

    def _tabs(self, room: int) -> list[Button]:
        """With names if all fit. Of too many, those around the current one."""
        agents, current = self.deck.roster.agents, self.deck.workspace.current_agent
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
        look, agents = self.look, self.deck.roster.agents
        counts: list[Button] = [([(f"  {labels.counted(len(agents), 'agent')}", look.text)], None)]
        for state in (State.WORKING, State.DONE, State.ERROR):
            if members := [agent for agent in agents if agent.status.state is state]:
                shape = f"   {labels.SHAPES[state]}", labels.state_pen(members[0], look)
                counts.append(([shape, (f" {len(members)} {state}", look.muted)], None))
        if total := describe_total([agent.status.usage for agent in agents]):
            counts.append(([(f"   {total}", look.muted)], None))
        return counts

    def _attention(self, roomy: bool) -> list[Button]:
        look, order = self.look, jump_order(self.deck.roster.agents)
        since = waiting_since(order[0].status) if order else None
        if since is None:
            return []
        longest = format_duration(self.deck.now() - since)
        line = [(f" ◆ {len(order)} waiting{', longest' * roomy} {longest} ", pill(look.waiting))]
        if roomy:
            line += [(" ", look.text), *self.hint("jump", "jump ")]
        return [(line, self.deck.commands.do_jump)]

    def draw(self, width: int, height: int) -> Sequence[Line]:
        look, folded = self.look, not self.deck.painter.sidebar_docked and bool(self.deck.roster.agents)
        right = self._attention(roomy=not folded and width >= 90)
        for progress in self.deck.jobs.shown[-1:]:
            turn = _SPINNER[int(self.deck.now() * 4) % len(_SPINNER)]
            words = f"{progress.label}… {shorten(progress.detail, width // 3)}".rstrip()
            right.insert(0, ([(f" {turn} ", look.working), (f"{words} ", look.text)], None))
        if folded:
            return self.lay_out(self._tabs(width - sum(width_of(line) for line, _ in right)), right, width)
        return self.lay_out([([(" agentdeck ", pill(look.accent))], None), *self._counts()], right, width)


class Footer(Bar):
    def _button(self, action: str) -> Button:
        hint = self.hint(action, with_prefix=False)
        return [("  ", self.look.text), *hint] if hint else [], partial(
            self.deck.router.perform, ACTIONS[action]
        )

    def draw(self, width: int, height: int) -> Sequence[Line]:
        look, deck, keymap = self.look, self.deck, self.deck.settings.keymap
        pending = deck.router.prefix_pending
        own = () if pending else deck.keyboard_owner.footer_actions()
        left = [self._button(action) for action in own]
        if deck.dialog:
            return self.lay_out(left, [], width)
        everyday = _BESIDE_A_PANES_KEYS if own else _EVERYDAY
        left += [self._button(action) for action in everyday if not keymap.follows_prefix(action)]
        prefix = f" {show_key(keymap.prefix)} ", pill(look.waiting if pending else look.accent)
        lead: Line = [("   " if left else "", look.text), prefix]
        following = [self._button(action) for action in everyday if keymap.follows_prefix(action)]
        if own and following:  # where room is short, the prefix goes too: alone it would say nothing
            left += [([*lead, *following[0][0]], following[0][1]), *following[1:]]
        else:
            left += [(lead, None), *following]
        right: list[Button] = [self._button("help"), ([(" ", look.text)], None)]
        if own:
            right = [([("  ", look.text), *self.hint("help"), (" ", look.text)], right[0][1])]
        if not deck.header.on_screen:  # the count would show nowhere else
            waiting = sum(agent.status.state is State.WAITING for agent in deck.roster.agents)
            right += [([(f"◆{waiting}", bold(look.waiting))], deck.commands.do_jump)] if waiting else []
        return self.lay_out(left, right, width)


class Banner(Canvas):
    """A problem that lasts until the user mends it, such as a broken configuration."""

    def message(self, width: int) -> list[list[Span]]:
        problems = [*filter(None, [self.deck.settings.problem]), *self.deck.roster.problems]
        if not problems:
            return []
        more = f" (and {len(problems) - 1} more)" if len(problems) > 1 else ""
        return wrap(labels.home_relative(problems[0]) + more, self.look.error, width - 4)[:_MAX_BANNER_LINES]

    def draw(self, width: int, height: int) -> Sequence[Line]:
        return [
            [("   " if y else " ▲ ", self.look.error), *line] for y, line in enumerate(self.message(width))
        ]

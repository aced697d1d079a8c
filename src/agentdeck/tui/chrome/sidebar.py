"""The list of agents, by machine and repository."""

from collections.abc import Sequence
from itertools import groupby

from agentdeck.api.agent import Agent, State
from agentdeck.api.clashes import clashes_of
from agentdeck.api.fleet import MachineState
from agentdeck.api.groups import group_title, groups
from agentdeck.api.usage import Usage
from agentdeck.tui.chrome.sidebar_entries import Density, Entry
from agentdeck.tui.context import WHEEL_LINES, Context, Widget
from agentdeck.tui.engine.drawing import Line, fit, scrolled, tint, wrap
from agentdeck.tui.engine.events import Pointer
from agentdeck.tui.engine.line_editor import LineEditor
from agentdeck.tui.engine.pens import bold
from agentdeck.tui.navigator import Navigator
from agentdeck.tui.state.load import LoadMeter
from agentdeck.tui.theme import badges, labels
from agentdeck.tui.theme.badges import Clashes

_Row = tuple[Agent | None, Line | None]  # an agent's line is None until it comes into view


class _ClashCache:
    """Finding one agent's clashes looks at all the others, and only a commit changes them."""

    def __init__(self) -> None:
        self._agents: Sequence[Agent] = ()
        self._commits: list[object] = []
        self._found: dict[str, Clashes] = {}

    def follow(self, agents: Sequence[Agent]) -> None:
        commits: list[object] = [
            (agent.key, work.heads, work.landed, work.clashes)
            for agent in agents
            if (work := agent.status.work)
        ]
        self._agents = agents
        if commits != self._commits:
            self._commits, self._found = commits, {}

    def of(self, agent: Agent) -> Clashes:
        if agent.key not in self._found:
            self._found[agent.key] = clashes_of(agent, self._agents)
        return self._found[agent.key]


class Sidebar(Widget):
    LAYER = "sidebar"

    def __init__(self, ctx: Context, navigator: Navigator, meter: LoadMeter) -> None:
        super().__init__(ctx)
        self.docked = False  # otherwise it shows only while it is filtered, over the panes
        self._navigator = navigator
        self._meter = meter
        self._filter = LineEditor()
        self._picked = 0
        self._top = 0
        self._followed: str | None = None
        self._agent_at_line: list[Agent | None] = []
        self._clashes = _ClashCache()
        self._drawn: dict[str, tuple[Entry, list[Line]]] = {}
        self._group_of: dict[str, list[Agent]] = {}  # for those that are shown with others of their task
        self.metered: list[Agent] = []  # those whose load has a place

    @property
    def matching(self) -> list[Agent]:
        words = self._filter.text.lower().split()
        agents = self.ctx.roster.agents
        return (
            [each for each in agents if all(word in _searchable(each) for word in words)] if words else agents
        )

    def _highlighted(self) -> Agent | None:
        if not self.editor:
            return self._navigator.current_agent
        agents = self.matching
        return agents[self._picked % len(agents)] if agents else None

    # Drawing.

    def _density(self, agents: Sequence[Agent], height: int) -> Density:
        """The most detail at which all agents fit. The highlighted one is always shown in full."""
        if 2 * len(agents) > height:
            return Density.SINGLE
        height -= 2 * len({(agent.machine, agent.record.repo) for agent in agents})
        height -= sum(len(self._machine_rows(machine)) for machine in self.ctx.roster.machines)
        height -= len({members[0].key for members in self._group_of.values()})
        height -= sum(bool(agent.status.ports) for agent in agents)
        details = sum(agent.status.usage != Usage() for agent in agents)
        details += sum(
            len(badges.detail_lines(agent, self._clashes.of(agent), self.styles)) for agent in agents
        )
        heights = {
            Density.ROOMY: 4 * len(agents) + details,
            Density.FULL: 3 * len(agents) + details,
            Density.BRIEF: 2 * len(agents),
        }
        return next((density for density, lines in heights.items() if lines <= height), Density.SINGLE)

    def _lines_of(self, agent: Agent, density: Density, chosen: bool = False) -> list[Line]:
        entry = Entry(
            agent,
            labels.state_words(agent, self.ctx.now()),
            self._meter.load_of(agent),
            self._clashes.of(agent),
            chosen,
            agent.key in self._group_of,
            density,
            self.box.width,
            self.styles,
        )
        if agent.key not in self._drawn or self._drawn[agent.key][0] != entry:
            self._drawn[agent.key] = entry, entry.lines()
        return self._drawn[agent.key][1]

    def _plain(self, line: Line) -> Line:
        return tint(fit(line, self.box.width), self.styles.surface)

    def _task_line(self, group: Sequence[Agent]) -> Line:
        title = [(f"╭ {group_title(group)}", self.styles.muted)]
        key = self.ctx.settings.keymap.show("compare")
        return self._plain(fit(title, self.box.width, [(f" {key} ", self.styles.accent)]))

    def _machine_rows(self, machine: MachineState) -> list[_Row]:
        styles, width = self.styles, self.box.width
        name = [(f" @{machine.name} ", bold(styles.accent))]
        state = [(" ", styles.text), labels.reach(machine, styles), (" ", styles.text)]
        lines = [fit(name, width, state, ("━", styles.border))]
        if machine.reason:
            lines += [
                [("  ", styles.text), *line] for line in wrap(machine.reason, styles.muted, width - 3)[:2]
            ]
        return [(None, self._plain(line)) for line in lines]

    def _rows(self, highlighted: Agent | None, height: int) -> list[_Row]:
        agents = self.matching
        self._group_of = {agent.key: group for group in groups(agents) if len(group) > 1 for agent in group}
        density = self._density(agents, height)
        self.metered = []
        by_machine = {name: list(its) for name, its in groupby(agents, lambda agent: agent.machine)}
        rows = self._repository_rows(by_machine.get(None, []), highlighted, density)
        for machine in self.ctx.roster.machines:
            if machine.name in by_machine or not self._filter.text:
                rows += self._machine_rows(machine)
                rows += self._repository_rows(by_machine.get(machine.name, []), highlighted, density)
        return rows or [(None, self._plain([(" No agent matches.", self.styles.muted)]))]

    def _repository_rows(
        self, agents: list[Agent], highlighted: Agent | None, density: Density
    ) -> list[_Row]:
        styles = self.styles
        rows: list[_Row] = []
        for _, grouped in groupby(agents, lambda agent: agent.record.repo):
            members = list(grouped)
            heading = [(f" {members[0].record.repo_name} ", bold(styles.muted))]
            count = [(f" {len(members)} ", styles.muted)]
            rows.append((None, self._plain(fit(heading, self.box.width, count, ("─", styles.border)))))
            for agent in members:
                group = self._group_of.get(agent.key, [])
                if group and agent is group[0]:
                    rows.append((None, self._task_line(group)))
                chosen = agent is highlighted
                own = min(density, Density.FULL) if chosen else density
                if own is Density.SINGLE:
                    rows.append((agent, None))
                else:
                    self.metered.append(agent)
                    rows += [(agent, line) for line in self._lines_of(agent, own, chosen)]
                if density is Density.ROOMY:
                    goes_on = group and agent is not group[-1]
                    rows.append((None, self._plain([("│", styles.muted)] if goes_on else ())))
        return rows

    def _out_of_view(self, arrow: str, rows: Sequence[_Row]) -> _Row:
        agents = {agent.key: agent for agent, _ in rows if agent}.values()
        waiting = sum(agent.status.state is State.WAITING for agent in agents)
        line = [(f"   {arrow} {len(agents)} more", self.styles.muted)]
        if waiting:
            line.append((f"  ◆ {waiting} waiting", self.styles.waiting))
        return None, self._plain(line)

    def _window(self, rows: list[_Row], highlighted: Agent | None, height: int) -> list[_Row]:
        """The first and last line say what lies beyond, so the highlighted agent keeps clear of them."""
        while rows[-1][0] is None and len(rows) > max(height, 1):
            rows.pop()
        if highlighted and highlighted.key != self._followed:
            self._followed = highlighted.key
            lines = [number for number, (agent, _) in enumerate(rows) if agent is highlighted]
            for line in (lines[-1] + 1, lines[0] - 1) if lines else ():
                self._top = scrolled(self._top, line, height, len(rows))
        self._top = top = max(0, min(self._top, len(rows) - height))
        shown = rows[top : top + height]
        if top and height > 2:
            shown[0] = self._out_of_view("↑", rows[: top + 1])
        if top + height < len(rows) and height > 2:
            shown[-1] = self._out_of_view("↓", rows[top + height - 1 :])
        return shown

    def draw(self, width: int, height: int) -> Sequence[Line]:
        styles, agents, highlighted = self.styles, self.ctx.roster.agents, self._highlighted()
        self._clashes.follow(agents)
        for key in self._drawn.keys() - {agent.key for agent in agents}:
            del self._drawn[key]
        rows: list[_Row] = []
        if self.editor or self._filter.text:
            count = f" {len(self.matching)}/{len(agents)} "
            entry = self.field(self._filter, 3, 0, width - 3 - len(count), "name, state, branch…")
            rows = [(None, self._plain([(" / ", bold(styles.accent)), *entry, (count, styles.muted)]))]
        room = height - len(rows)
        rows += self._window(self._rows(highlighted, room), highlighted, room)
        self._agent_at_line = [agent for agent, _ in rows]
        lines = [
            self._lines_of(agent, Density.SINGLE)[0] if agent and not line else line or ()
            for agent, line in rows
        ]
        return lines + [self._plain(())] * (height - len(lines))

    # Input.

    def begin_filter(self) -> None:
        self.editor, self._picked = self._filter, 0

    def edited(self) -> None:
        self._picked = 0

    def do_next_item(self) -> None:
        self._picked += 1

    def do_previous_item(self) -> None:
        self._picked -= 1

    def do_accept(self) -> None:
        agent = self._highlighted()
        if not agent:
            self._filter = LineEditor()
        self.editor = None
        if agent:
            self._navigator.go_to(agent.key)

    def do_cancel(self) -> None:
        self.editor, self._filter = None, LineEditor()

    def point(self, pointer: Pointer) -> None:
        if pointer.wheel:
            self._top += pointer.wheel * WHEEL_LINES
        elif pointer.clicked and pointer.y < len(self._agent_at_line):
            agent = self._agent_at_line[pointer.y]
            if agent:
                self.editor = None
                self._navigator.go_to(agent.key)


def _searchable(agent: Agent) -> str:
    record = agent.record
    parts = agent.label, record.repo_name, record.branch or "", record.program, agent.status.state
    return " ".join(parts).lower()

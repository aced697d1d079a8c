"""The list of agents, by repository."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from agentdeck.model.agent import Agent, State
from agentdeck.model.attention import describe_wish
from agentdeck.model.requests import Kind
from agentdeck.model.usage import Usage, describe_figures
from agentdeck.tui import labels
from agentdeck.tui.drawing import Line, Span, fit, joined, scrolled, tint, width_of
from agentdeck.tui.line_editor import LineEditor
from agentdeck.tui.look import bold
from agentdeck.tui.outer.events import Pointer
from agentdeck.tui.review import badges
from agentdeck.tui.widgets.canvas import WHEEL_LINES, Canvas

if TYPE_CHECKING:
    from agentdeck.tui.app import Dashboard

_INDENT = " " * 4
_ROOMY, _FULL, _BRIEF, _SINGLE = range(4)


class Sidebar(Canvas):
    def __init__(self, deck: "Dashboard") -> None:
        super().__init__(deck)
        self._filter = LineEditor()
        self._picked = 0
        self._top = 0
        self._followed: str | None = None
        self._agent_at_line: list[Agent | None] = []

    @property
    def matching(self) -> list[Agent]:
        words = self._filter.text.lower().split()
        return [
            agent for agent in self.deck.roster.agents if all(word in _searchable(agent) for word in words)
        ]

    def _highlighted(self) -> Agent | None:
        if not self.editor:
            return self.deck.workspace.current_agent
        agents = self.matching
        return agents[self._picked % len(agents)] if agents else None

    # Drawing.

    def _activity(self, agent: Agent) -> list[Span]:
        look, status = self.look, agent.status
        if request := next((request for request in status.requests if request.held), None):
            verb = "" if request.kind is Kind.AGENT else describe_wish(request).split()[2] + " "
            return [(verb + labels.home_relative(request.target), look.waiting)]
        if status.command and not status.state.ended:
            return [("$ ", look.muted), (status.command, look.text)]
        if status.message:
            failed = status.state in (State.ERROR, State.STOPPED)
            return [(status.message, look.error if failed else look.muted)]
        return [((agent.record.prompt or agent.record.program).split("\n")[0], look.muted)]

    def _entry(self, agent: Agent, number: int, width: int, density: int) -> list[Line]:
        look, status = self.look, agent.status
        words = labels.state_words(agent, self.deck.now())
        if status.state is State.WAITING:
            words = words.removeprefix("waiting").strip()
        state = [(" !", look.waiting)] * bool(status.notices) + [(f" {words}", labels.state_pen(agent, look))]
        state = [*badges.flags(agent, self.deck.roster.agents, look), *state]
        name = labels.marked_name(agent, look, width=width - 4 - width_of(state))
        digit = f"{number} " if number < 10 else "  "
        lines: list[Line] = [
            fit(
                [(digit, look.muted), labels.shape(agent, look), (" ", look.text), *name],
                width,
                state,
            )
        ]
        indent = _INDENT, look.text
        measured = self.deck.meter.loads.get(agent.key)
        load = (
            [(f" {measured.cpu_percent}% {labels.size_words(measured.memory)}", look.muted)]
            if measured
            else []
        )
        if density == _BRIEF:
            changes = badges.summary(status.work, look) if status.work else []
            aside = [(" ", look.text), *changes] if changes else load
            lines.append(fit([indent, *self._activity(agent)], width, aside))
        if density <= _FULL:
            lines.append(fit([indent, *self._activity(agent)], width))
            lines.append(fit([indent, (agent.record.branch or "no branch", look.muted)], width, load))
        if density <= _FULL and status.usage != Usage():
            figures = f" {describe_figures(status.usage)}", look.muted
            model = (status.usage.model or "?").removeprefix(f"{agent.record.program}-")
            lines.append(fit([indent, (model, look.muted)], width, [figures]))
        if density <= _FULL:
            lines += [[indent, *line] for line in badges.detail_lines(agent, self.deck.roster.agents, look)]
        if density <= _BRIEF and status.ports:
            ports = ([(f":{port.inside}→:{port.host}", look.working)] for port in status.ports)
            lines.append([indent, *joined(ports, (" ", look.text))])
        return lines

    def _density(self, agents: Sequence[Agent], height: int) -> int:
        """The most detail at which all agents fit. The highlighted one is always shown in full."""
        extra = 2 * len({agent.record.repo for agent in agents}) + sum(
            bool(agent.status.ports) for agent in agents
        )
        metered = sum(agent.status.usage != Usage() for agent in agents)
        metered += sum(len(badges.detail_lines(agent, agents, self.look)) for agent in agents)
        heights = {
            _ROOMY: 4 * len(agents) + metered,
            _FULL: 3 * len(agents) + metered,
            _BRIEF: 2 * len(agents),
        }
        return next((density for density, lines in heights.items() if lines + extra <= height), _SINGLE)

    def _list(self, width: int, height: int) -> list[tuple[Agent | None, Line]]:
        look, agents, highlighted = self.look, self.matching, self._highlighted()
        numbers = {agent.key: number for number, agent in enumerate(self.deck.roster.agents, 1)}
        counts = Counter(agent.record.repo for agent in agents)
        density = self._density(agents, height)
        rows: list[tuple[Agent | None, Line]] = []
        for repo, grouped in groupby(agents, lambda agent: agent.record.repo):
            members = list(grouped)
            heading = [(f" {members[0].record.repo_name} ", bold(look.muted))]
            rows.append((None, fit(heading, width, [(f" {counts[repo]} ", look.muted)], ("─", look.border))))
            for agent in members:
                chosen = agent is highlighted
                for line in self._entry(
                    agent, numbers[agent.key], width - 2, min(density, _FULL) if chosen else density
                ):
                    marked = fit([("▌" if chosen else " ", look.accent), *line], width)
                    rows.append((agent, tint(marked, look.selection) if chosen else marked))
                if density == _ROOMY:
                    rows.append((None, ()))
        return rows

    def draw(self, width: int, height: int) -> Sequence[Line]:
        look = self.look
        head: list[Line] = []
        if self.editor or self._filter.text:
            count = f" {len(self.matching)}/{len(self.deck.roster.agents)} "
            entry = self.field(self._filter, 3, 0, width - 3 - len(count), "name, state, branch…")
            head = [[(" / ", bold(look.accent)), *entry, (count, look.muted)]]
        height -= len(head)
        rows = self._list(width, height) or [(None, [(" No agent matches.", look.muted)])]
        highlighted = self._highlighted()
        if highlighted and highlighted.key != self._followed:
            self._followed = highlighted.key
            lines = [number for number, (agent, _) in enumerate(rows) if agent is highlighted]
            for line in (lines[-1], lines[0] - 1) if lines else ():
                self._top = scrolled(self._top, line, height, len(rows))
        self._top = max(0, min(self._top, len(rows) - height))
        shown = rows[self._top : self._top + height]
        if below := {
            agent.key
            for agent, _ in rows[self._top + height - 1 :]
            if agent and len(rows) > self._top + height
        }:
            shown[-1:] = [(None, [(f"   ↓ {len(below)} more", look.muted)])]
        self._agent_at_line = [*[None] * len(head), *(agent for agent, _ in shown)]
        body = [*head, *(line for _, line in shown), *[()] * (height - len(shown))]
        return [tint(fit(line, width), look.surface) for line in body]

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
            self.deck.navigator.go_to(agent.key)

    def do_cancel(self) -> None:
        self.editor, self._filter = None, LineEditor()

    def point(self, pointer: Pointer) -> None:
        if pointer.wheel:
            self._top += pointer.wheel * WHEEL_LINES
        elif (
            pointer.clicked
            and pointer.y < len(self._agent_at_line)
            and (agent := self._agent_at_line[pointer.y])
        ):
            self.editor = None
            self.deck.navigator.go_to(agent.key)


def _searchable(agent: Agent) -> str:
    record = agent.record
    parts = record.name, record.repo_name, record.branch or "", record.program, agent.status.state
    return " ".join(parts).lower()

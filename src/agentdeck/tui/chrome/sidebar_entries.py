"""How an agent reads in the sidebar."""

from enum import IntEnum
from typing import NamedTuple

from agentdeck.api.agent import Agent, State
from agentdeck.api.attention import describe_wish
from agentdeck.api.requests import AccessKind
from agentdeck.api.usage import Usage, describe_figures
from agentdeck.tui.engine.drawing import Line, Span, fit, joined, tint, width_of
from agentdeck.tui.state.load import Load
from agentdeck.tui.theme import badges, labels
from agentdeck.tui.theme.styles import Styles

_INDENT = " " * 4


class Density(IntEnum):
    ROOMY = 0
    FULL = 1
    BRIEF = 2
    SINGLE = 3


class Entry(NamedTuple):
    """All that its lines depend on, so that they can be kept for as long as it stays equal."""

    agent: Agent
    number: int
    state_words: str
    load: Load | None
    clashes: badges.Clashes
    chosen: bool
    density: Density
    width: int
    look: Styles

    def lines(self) -> list[Line]:
        look, width = self.look, self.width
        lines = [self._heading(width - 2), *self._details(width - 2)]
        marked = [fit([("▌" if self.chosen else " ", look.accent), *line], width) for line in lines]
        return [tint(line, look.selection if self.chosen else look.surface) for line in marked]

    def _heading(self, width: int) -> Line:
        agent, look, words = self.agent, self.look, self.state_words
        if agent.status.state is State.WAITING:
            words = words.removeprefix("waiting").strip()
        state = [
            *badges.flags(agent, self.clashes, look),
            *[(" !", look.waiting)] * bool(agent.status.notices),
            (f" {words}", labels.state_pen(agent, look)),
        ]
        name = labels.marked_name(agent, look, width=width - 4 - width_of(state))
        digit = f"{self.number} " if self.number < 10 else "  "
        return fit([(digit, look.muted), labels.shape(agent, look), (" ", look.text), *name], width, state)

    def _details(self, width: int) -> list[Line]:
        agent, look, status = self.agent, self.look, self.agent.status
        if self.density is Density.SINGLE:
            return []
        indent, load = (_INDENT, look.text), list[Span]()
        if self.load:
            load = [(f" {self.load.cpu_percent}% {labels.size_words(self.load.memory)}", look.muted)]
        lines: list[Line]
        if self.density is Density.BRIEF:
            changes = badges.summary(status.work, look) if status.work else []
            lines = [
                fit([indent, *self._activity()], width, [(" ", look.text), *changes] if changes else load)
            ]
        else:
            lines = [
                fit([indent, *self._activity()], width),
                fit([indent, (agent.record.branch or "no branch", look.muted)], width, load),
            ]
            if status.usage != Usage():
                figures = f" {describe_figures(status.usage)}", look.muted
                model = (status.usage.model or "?").removeprefix(f"{agent.record.program}-")
                lines.append(fit([indent, (model, look.muted)], width, [figures]))
            lines += [[indent, *line] for line in badges.detail_lines(agent, self.clashes, look)]
        if status.ports:
            ports = ([(f":{port.inside}→:{port.host}", look.working)] for port in status.ports)
            lines.append([indent, *joined(ports, (" ", look.text))])
        return lines

    def _activity(self) -> list[Span]:
        agent, look, status = self.agent, self.look, self.agent.status
        if request := next((request for request in status.requests if request.held), None):
            verb = "" if request.kind is AccessKind.AGENT else describe_wish(request).split()[2] + " "
            return [(verb + labels.home_relative(request.target), look.waiting)]
        if status.command and not status.state.ended:
            return [("$ ", look.muted), (status.command, look.text)]
        if status.message:
            failed = status.state in (State.ERROR, State.STOPPED)
            return [(status.message, look.error if failed else look.muted)]
        return [((agent.record.prompt or agent.record.program).split("\n")[0], look.muted)]

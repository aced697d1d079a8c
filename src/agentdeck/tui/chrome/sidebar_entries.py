"""How an agent reads in the sidebar."""

from enum import IntEnum
from typing import NamedTuple

from agentdeck.api.agent import Agent, State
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
    state_words: str
    load: Load | None
    clashes: badges.Clashes
    chosen: bool
    shares_task: bool
    density: Density
    width: int
    styles: Styles

    def lines(self) -> list[Line]:
        styles, width = self.styles, self.width
        lines = [self._heading(width - 2), *self._details(width - 2)]
        edge = ("▌", styles.accent) if self.chosen else ("│" if self.shares_task else " ", styles.muted)
        marked = [fit([edge, *line], width) for line in lines]
        return [tint(line, styles.selection if self.chosen else styles.surface) for line in marked]

    def _heading(self, width: int) -> Line:
        agent, styles, words = self.agent, self.styles, self.state_words
        if agent.status.state is State.WAITING and not agent.stale:
            words = words.removeprefix("waiting").strip()
        state = badges.flags(agent, self.clashes, styles)
        if agent.status.queued:
            state.append((f" +{agent.status.queued}✉", styles.muted))
        if agent.status.notices:
            state.append((" !", styles.waiting))
        state.append((f" {words}", labels.state_pen(agent, styles)))
        name = labels.marked_name(agent, styles, width=width - 4 - width_of(state), with_machine=False)
        digit = f"{agent.number} " if agent.number < 10 else "  "
        return fit(
            [(digit, styles.muted), labels.shape(agent, styles), (" ", styles.text), *name], width, state
        )

    def _details(self, width: int) -> list[Line]:
        agent, styles, status = self.agent, self.styles, self.agent.status
        if self.density is Density.SINGLE:
            return []
        indent, load = (_INDENT, styles.text), list[Span]()
        if self.load:
            load = [(f" {self.load.cpu_percent}% {labels.size_words(self.load.memory)}", styles.muted)]
        lines: list[Line]
        if self.density is Density.BRIEF:
            changes = badges.summary(status.work, styles) if status.work else []
            lines = [
                fit([indent, *self._activity()], width, [(" ", styles.text), *changes] if changes else load)
            ]
        else:
            lines = [
                fit([indent, *self._activity()], width),
                fit([indent, (agent.record.branch or "no branch", styles.muted)], width, load),
            ]
            if status.usage != Usage():
                figures = f" {describe_figures(status.usage)}", styles.muted
                model = (status.usage.model or "?").removeprefix(f"{agent.record.program}-")
                lines.append(fit([indent, (model, styles.muted)], width, [figures]))
            lines += [[indent, *line] for line in badges.detail_lines(agent, self.clashes, styles)]
        if status.ports:
            ports = ([(f":{port.inside}→:{port.host}", styles.working)] for port in status.ports)
            lines.append([indent, *joined(ports, (" ", styles.text))])
        return lines

    def _activity(self) -> list[Span]:
        agent, styles, status = self.agent, self.styles, self.agent.status
        if request := next((request for request in status.requests if request.held), None):
            has_own_verb = request.kind in (AccessKind.AGENT, AccessKind.CREDENTIAL)
            verb = "" if has_own_verb else f"{labels.access_verb(request.kind)} "
            return [(verb + labels.home_relative(request.target), styles.waiting)]
        if status.blocked:
            return [(labels.blocked_words(status.blocked[-1]), styles.waiting)]
        if status.command and not status.state.ended:
            return [("$ ", styles.muted), (status.command, styles.text)]
        if status.message and not status.stopped_by_user:
            failed = status.state in (State.ERROR, State.STOPPED)
            return [(status.message, styles.error if failed else styles.muted)]
        return [((agent.record.prompt or agent.record.program).split("\n")[0], styles.muted)]

"""The row of tabs that the sidebar folds into."""

from collections.abc import Sequence
from typing import NamedTuple

from agentdeck.api.agent import Agent, Backend, State
from agentdeck.tui.engine.drawing import Line, tint, width_of
from agentdeck.tui.theme import labels
from agentdeck.tui.theme.styles import Styles

_NAME_LENGTHS = (40, 20, 16, 12, 10, 8, 7)  # the first at which all fit is taken


class Tab(NamedTuple):
    line: Line
    agent: Agent  # that a click leads to


def tabs(agents: Sequence[Agent], current: Agent | None, styles: Styles, room: int) -> list[Tab]:
    """Each has a name. Of too many, those around the current one show, and each end counts the rest."""
    for length in _NAME_LENGTHS:
        every = [_tab(agent, agent is current, length, styles) for agent in agents]
        if _width(every) <= room:
            return every
    place = next((index for index, agent in enumerate(agents) if agent is current), 0)
    shown, first, last = [every[place]], place, place
    for index in sorted(range(len(agents)), key=lambda index: abs(index - place)):
        first, last = min(first, index), max(last, index)
        before, after = _rest("‹", agents[:first][::-1], styles), _rest("›", agents[last + 1 :], styles)
        wider = [*before, *every[first : last + 1], *after]
        if _width(wider) > room:
            break
        shown = wider
    return shown if _width(shown) <= room else [_tab(agents[place], False, length, styles)]


def _width(row: Sequence[Tab]) -> int:
    return sum(width_of(tab.line) for tab in row)


def _tab(agent: Agent, is_current: bool, length: int, styles: Styles) -> Tab:
    length = max(length, 20) if is_current else length
    name = agent.label if len(agent.label) <= length else _shortened(agent.record.name, length)
    marks = labels.marks(agent, styles) if is_current or agent.record.sandbox is Backend.NONE else []
    line = [
        (f" {agent.number}", styles.muted),
        labels.shape(agent, styles),
        (f" {name}", styles.strong if is_current else styles.text),
        *marks,
    ]
    return Tab(tint([*line, (" ", styles.text)], styles.selection) if is_current else line, agent)


def _shortened(name: str, length: int) -> str:
    """The end stays, since it is what tells apart the agents of one task."""
    end = length // 3
    return name if len(name) <= length else f"{name[: length - end - 1]}…{name[-end:]}"


def _rest(arrow: str, agents: Sequence[Agent], styles: Styles) -> list[Tab]:
    """For the agents beyond one end, nearest first."""
    if not agents:
        return []
    waits = any(agent.status.state is State.WAITING for agent in agents)
    words = f" ‹+{len(agents)} " if arrow == "‹" else f" +{len(agents)}› "
    return [Tab([(words, styles.waiting if waits else styles.muted)], agents[0])]

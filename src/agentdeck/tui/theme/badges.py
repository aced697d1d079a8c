"""An agent's changes in a few cells, for the sidebar and the pane's title."""

from collections.abc import Mapping, Sequence

from agentdeck.api.agent import Agent
from agentdeck.api.clashes import clashes_of
from agentdeck.api.work import Work, name_list
from agentdeck.tui.engine.drawing import Line, Span, joined
from agentdeck.tui.theme.styles import Styles, bold

Clashes = Mapping[str, tuple[str, ...]]  # files, by the other agent's name


class ClashCache:
    """Finding one agent's clashes looks at all the others, and only a commit changes them."""

    def __init__(self) -> None:
        self._agents: Sequence[Agent] = ()
        self._commits: list[object] = []
        self._found: dict[str, Clashes] = {}

    def follow(self, agents: Sequence[Agent]) -> None:
        commits: list[object] = [
            (agent.key, work.head, work.landed, work.clashes)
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


def line_counts(added: int, removed: int, look: Styles) -> list[Span]:
    parts = [(f"+{added:,}", look.done)] * bool(added), [(f"−{removed:,}", look.error)] * bool(removed)
    return joined(parts, (" ", look.text))


def summary(work: Work, look: Styles) -> list[Span]:
    if work.landed:
        return [("✓ landed", look.done)]
    commits = " ".join(f"{arrow}{count}" for arrow, count in (("↑", work.ahead), ("↓", work.behind)) if count)
    counts = line_counts(work.added, work.removed, look) or [("±0", look.muted)] * bool(work.files)
    return joined((counts, [(commits, look.muted)] * bool(commits)), (" ", look.text))


def flags(agent: Agent, clashes: Clashes, look: Styles) -> list[Span]:
    """For the line that shows however little room there is. Each begins with a space."""
    work = agent.status.work
    if not work or work.landed:
        return []
    conflicts = work.conflicts or clashes
    return [(" ⚑", bold(look.error))] * bool(work.risky) + [(" ≠", bold(look.waiting))] * bool(conflicts)


def detail_lines(agent: Agent, clashes: Clashes, look: Styles) -> list[Line]:
    if not (work := agent.status.work):
        return []
    lines: list[Line] = [summary(work, look), [(work.problem, look.error)] if work.problem else []]
    if not work.landed:
        clashes = {"base": work.conflicts, **clashes}
        lines.append([(f"⚑ risky: {name_list(work.risky)}", look.error)] if work.risky else [])
        worst = [(name, files) for name, files in clashes.items() if files][:2]
        lines += [[(f"≠ {name}: {name_list(files)}", look.waiting)] for name, files in worst]
    return [line for line in lines if line]

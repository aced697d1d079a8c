"""An agent's changes in a few cells, for the sidebar and the pane's title."""

from collections.abc import Mapping, Sequence

from agentdeck.api.agent import Agent
from agentdeck.api.clashes import clashes_of
from agentdeck.api.work import Work, name_list
from agentdeck.tui.engine.drawing import Line, Span, joined
from agentdeck.tui.engine.pens import bold
from agentdeck.tui.theme.styles import Styles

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


def line_counts(added: int, removed: int, styles: Styles) -> list[Span]:
    parts = [(f"+{added:,}", styles.done)] * bool(added), [(f"−{removed:,}", styles.error)] * bool(removed)
    return joined(parts, (" ", styles.text))


def summary(work: Work, styles: Styles) -> list[Span]:
    if work.landed:
        return [("✓ landed", styles.done)]
    commits = " ".join(f"{arrow}{count}" for arrow, count in (("↑", work.ahead), ("↓", work.behind)) if count)
    counts = line_counts(work.added, work.removed, styles) or [("±0", styles.muted)] * bool(work.files)
    return joined((counts, [(commits, styles.muted)] * bool(commits)), (" ", styles.text))


def flags(agent: Agent, clashes: Clashes, styles: Styles) -> list[Span]:
    """For the line that shows however little room there is. Each begins with a space."""
    work = agent.status.work
    if not work or work.landed:
        return []
    conflicts = work.conflicts or clashes
    return [(" ⚑", bold(styles.error))] * bool(work.risky) + [(" ≠", bold(styles.waiting))] * bool(conflicts)


def detail_lines(agent: Agent, clashes: Clashes, styles: Styles) -> list[Line]:
    if not (work := agent.status.work):
        return []
    lines: list[Line] = [summary(work, styles), [(work.problem, styles.error)] if work.problem else []]
    if not work.landed:
        clashes = {"base": work.conflicts, **clashes}
        lines.append([(f"⚑ risky: {name_list(work.risky)}", styles.error)] if work.risky else [])
        worst = [(name, files) for name, files in clashes.items() if files][:2]
        lines += [[(f"≠ {name}: {name_list(files)}", styles.waiting)] for name, files in worst]
    return [line for line in lines if line]

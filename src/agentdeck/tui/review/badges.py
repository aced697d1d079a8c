"""An agent's changes in a few cells, for the sidebar and the pane's title."""

from collections.abc import Sequence

from agentdeck.model.agent import Agent
from agentdeck.model.clashes import clashes_of
from agentdeck.model.work import Work, name_list
from agentdeck.tui.drawing import Line, Span, joined
from agentdeck.tui.look import Look, bold


def line_counts(added: int, removed: int, look: Look) -> list[Span]:
    parts = [(f"+{added:,}", look.done)] * bool(added), [(f"−{removed:,}", look.error)] * bool(removed)
    return joined(parts, (" ", look.text))


def summary(work: Work, look: Look) -> list[Span]:
    if work.landed:
        return [("✓ landed", look.done)]
    commits = " ".join(f"{arrow}{count}" for arrow, count in (("↑", work.ahead), ("↓", work.behind)) if count)
    counts = line_counts(work.added, work.removed, look) or [("±0", look.muted)] * bool(work.files)
    return joined((counts, [(commits, look.muted)] * bool(commits)), (" ", look.text))


def flags(agent: Agent, agents: Sequence[Agent], look: Look) -> list[Span]:
    """For the line that shows however little room there is. Each begins with a space."""
    work = agent.status.work
    if not work or work.landed:
        return []
    conflicts = work.conflicts or clashes_of(agent, agents)
    return [(" ⚑", bold(look.error))] * bool(work.risky) + [(" ≠", bold(look.waiting))] * bool(conflicts)


def detail_lines(agent: Agent, agents: Sequence[Agent], look: Look) -> list[Line]:
    if not (work := agent.status.work):
        return []
    lines: list[Line] = [summary(work, look), [(work.problem, look.error)] if work.problem else []]
    if not work.landed:
        clashes = {"base": work.conflicts, **clashes_of(agent, agents)}
        lines.append([(f"⚑ risky: {name_list(work.risky)}", look.error)] if work.risky else [])
        lines += [
            [(f"≠ {name}: {name_list(files)}", look.waiting)] for name, files in clashes.items() if files
        ][:2]
    return [line for line in lines if line]

"""An agent's changes in a few cells, for the sidebar and the pane's title."""

from collections.abc import Mapping

from agentdeck.api.agent import Agent
from agentdeck.api.work import Work, name_list
from agentdeck.tui.engine.drawing import Line, Span, joined
from agentdeck.tui.engine.pens import bold
from agentdeck.tui.theme.styles import Styles

Clashes = Mapping[str, tuple[str, ...]]  # files, by the other agent's name

_MAX_CONFLICT_LINES = 2


def line_counts(added: int, removed: int, styles: Styles) -> list[Span]:
    parts: list[Line] = []
    if added:
        parts.append([(f"+{added:,}", styles.done)])
    if removed:
        parts.append([(f"−{removed:,}", styles.error)])
    return joined(parts, (" ", styles.text))


def summary(work: Work, styles: Styles) -> list[Span]:
    if work.landed:
        return [("✓ landed", styles.done)]
    counts = line_counts(work.added, work.removed, styles)
    if work.files and not counts:
        counts = [("±0", styles.muted)]
    commits = " ".join(f"{arrow}{count}" for arrow, count in (("↑", work.ahead), ("↓", work.behind)) if count)
    return joined([counts, [(commits, styles.muted)]], (" ", styles.text)) if commits else counts


def flags(agent: Agent, clashes: Clashes, styles: Styles) -> list[Span]:
    """For the line that shows however little room there is. Each begins with a space."""
    work = agent.status.work
    if not work or work.landed:
        return []
    shown = []
    if work.risky:
        shown.append((" ⚑", bold(styles.error)))
    if work.conflicts or clashes:
        shown.append((" ≠", bold(styles.waiting)))
    return shown


def detail_lines(agent: Agent, clashes: Clashes, styles: Styles) -> list[Line]:
    work = agent.status.work
    if not work:
        return []
    lines: list[Line] = []
    if counts := summary(work, styles):
        lines.append(counts)
    if work.problem:
        lines.append([(work.problem, styles.error)])
    if work.landed:
        return lines
    if work.risky:
        lines.append([(f"⚑ risky: {name_list(work.risky)}", styles.error)])
    conflicts = [(name, files) for name, files in {"base": work.conflicts, **clashes}.items() if files]
    for name, files in conflicts[:_MAX_CONFLICT_LINES]:
        lines.append([(f"≠ {name}: {name_list(files)}", styles.waiting)])
    return lines

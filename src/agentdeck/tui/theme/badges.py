"""An agent's changes in a few cells, for the sidebar and the pane's title."""

from collections.abc import Mapping

from agentdeck.api.agent import Agent
from agentdeck.api.pull_requests import Approval, Checks, PullRequest, PullState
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
    if work.reverted and not work.files:
        return [("reverted", styles.waiting)]
    counts = line_counts(work.added, work.removed, styles)
    if work.files and not counts:
        counts = [("±0", styles.muted)]
    commits = " ".join(f"{arrow}{count}" for arrow, count in (("↑", work.ahead), ("↓", work.behind)) if count)
    return joined([counts, [(commits, styles.muted)]], (" ", styles.text)) if commits else counts


def flags(agent: Agent, clashes: Clashes, styles: Styles) -> list[Span]:
    """For the line that shows however little room there is. Each begins with a space."""
    work, request = agent.status.work, agent.pull_request
    shown = []
    if request and request.needs_work:
        shown.append((f" {request.label[0]}✗", bold(styles.error)))
    if not work or work.landed:
        return shown
    if work.risky:
        shown.append((" ⚑", bold(styles.error)))
    if work.conflicts or clashes:
        shown.append((" ≠", bold(styles.waiting)))
    return shown


def pull_request(request: PullRequest, styles: Styles, *, in_full: bool = False) -> list[Span]:
    """Such as `#12 ✓ checks ✗ review`."""
    if not request.is_open:
        return [
            (
                f"{request.label} {request.state}",
                styles.done if request.state is PullState.MERGED else styles.muted,
            )
        ]
    good, bad, open_ = ("✓", styles.done), ("✗", styles.error), ("◌", styles.muted)
    spans = [(request.label + ("?" if request.problem else ""), styles.text)]
    if request.draft or not (request.checks or request.review):
        spans.append((" draft" if request.draft else " open", styles.muted))
    if request.checks:
        shape, pen = {Checks.PASSED: good, Checks.FAILED: bad}.get(request.checks, open_)
        spans.append((f" {shape} checks" + (f" {request.checks}" if in_full else ""), pen))
    if request.review:
        shape, pen = {Approval.APPROVED: good, Approval.CHANGES_REQUESTED: bad}.get(request.review, open_)
        spans.append((f" {shape} {request.review.words if in_full else 'review'}", pen))
    return spans


def detail_lines(agent: Agent, clashes: Clashes, styles: Styles) -> list[Line]:
    work = agent.status.work
    lines: list[Line] = [pull_request(agent.pull_request, styles)] if agent.pull_request else []
    if not work:
        return lines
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

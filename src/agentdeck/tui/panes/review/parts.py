"""The lines of the review pane's parts: the files, the evidence and the diff."""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.cells import cell_len

from agentdeck.api.evidence import Evidence, describe_end
from agentdeck.api.screen import RGB, Pen
from agentdeck.api.work import FileChange
from agentdeck.tui.engine.drawing import Line, Span, fit, tint, width_of, wrap
from agentdeck.tui.engine.pens import bold
from agentdeck.tui.panes.review.diff_rows import HUNK, NOTE
from agentdeck.tui.theme import labels
from agentdeck.tui.theme.badges import line_counts
from agentdeck.tui.theme.styles import Styles, mix

if TYPE_CHECKING:
    from agentdeck.tui.panes.review.syntax import Highlighted

_WASH = 0.13


def clock(moment: float) -> str:
    return time.strftime("%H:%M", time.localtime(moment))


def heading(text: str, width: int, styles: Styles, aside: str = "") -> Line:
    right = [(f" {aside} ", styles.muted)] if aside else []
    return fit([(f" {text} ", bold(styles.muted))], width, right, ("─", styles.border))


def file_line(
    change: FileChange, width: int, styles: Styles, *, chosen: bool, viewed: bool, comments: int
) -> Line:
    pens = {
        "added": styles.done,
        "deleted": styles.error,
        "renamed": styles.working,
        "modified": styles.waiting,
    }
    counts = (
        [("large" if change.large else "bin", styles.muted)]
        if change.added is None
        else line_counts(change.added, change.removed or 0, styles)
    )
    right = []
    if comments:
        right.append((f" ✎{comments}", styles.accent))
    if change.risks():
        right.append((" ⚑", bold(styles.error)))
    right += [(" ", styles.text), *counts, (" ", styles.text)]
    path, room = change.path, max(width - 6 - width_of(right), 2)
    if cell_len(path) > room:  # its end says the most
        path = "…" + path[1 - room :]
    directory, slash, name = path.rpartition("/")
    left = [
        ("▌" if chosen else " ", styles.accent),
        ("✓ " if viewed else "  ", styles.done),
        ("H", styles.muted) if change.only_in_history else (change.status[0].upper(), pens[change.status]),
        ("* " if change.uncommitted else "  ", styles.muted),
        (directory + slash, styles.muted),
        (name, styles.muted if viewed else styles.strong if chosen else styles.text),
    ]
    line = fit(left, width, right)
    return tint(line, styles.selection) if chosen else line


def file_title(change: FileChange, width: int, styles: Styles) -> list[Line]:
    """A risk that would crowd out the name goes below it."""
    moved = [(f"{change.old_path} → ", styles.muted)] if change.old_path else []
    name = [(" ", styles.text), *moved, (change.path, styles.strong)]
    status = "only in history" if change.only_in_history else change.status
    state = f" {status}, uncommitted " if change.uncommitted else f" {status} ", styles.muted
    risk = f" ⚑ {change.risks()}" if change.risks() else "", bold(styles.error)
    if not change.risks() or width_of([*name, risk, state]) <= width:
        lines = [fit(name, width, [risk, state])]
    else:
        below = wrap(risk[0].lstrip(), risk[1], width - 2)
        lines = [fit(name, width, [state]), *(fit([(" ", styles.text), *line], width) for line in below)]
    return [tint(line, styles.surface) for line in lines]


def outcome_mark(exit_code: int | None, ended: bool, changed: int, styles: Styles) -> Span:
    """A pass counts only for the files that it saw."""
    if not ended:
        return "… ", styles.muted
    if exit_code is None:
        return "? ", styles.muted
    if exit_code:
        return "✗ ", styles.error
    return ("~ ", styles.waiting) if changed else ("✓ ", styles.done)


def evidence_items(evidence: Evidence, styles: Styles) -> list[tuple[Span, str, str]]:
    """A mark, a command and how it ended. The user's own check comes first."""
    items = [(run.title, run.exit_code, run.ended, run.time, run.changed_since) for run in evidence.runs]
    if check := evidence.check:
        items.insert(
            0, (f"check: {check.command}", check.exit_code, True, check.time, evidence.changed_since_check)
        )
    return [
        (
            outcome_mark(code, ended, changed, styles),
            command,
            describe_end(code, ended, clock(moment), changed),
        )
        for command, code, ended, moment, changed in items
    ]


def evidence_lines(evidence: Evidence, width: int, styles: Styles, check_hint: Line) -> list[Line]:
    space, indent = (" ", styles.text), ("   ", styles.text)
    blocks: list[list[Line]] = [
        [
            [space, mark, (command, styles.text)],
            *([indent, *line] for line in wrap(end, styles.muted, width - 3)),
        ]
        for mark, command, end in evidence_items(evidence, styles)
    ]
    own = blocks.pop(0) if evidence.check else [[space, *check_hint]]
    reach = [("reached", evidence.hosts), ("granted", [short_grant(path) for path in evidence.paths])]
    return [
        heading("Your check", width, styles),
        *own,
        heading("Observed", width, styles, "can be faked"),
        *(
            [
                [space, (f"{verb} ", styles.muted), (", ".join(what), styles.text)]
                for verb, what in reach
                if what
            ]
        ),
        *(
            [line for block in blocks for line in block]
            or [[space, ("No test, lint or build ran.", styles.muted)]]
        ),
    ]


def short_grant(grant: str) -> str:
    kind, _, path = grant.partition(" ")
    return f"{kind} {labels.home_relative(path)}"


def diff_line(
    diff: "Highlighted", index: int, width: int, shift: int, styles: Styles, *, chosen: bool
) -> Line:
    row = diff.rows[index]
    pen = {"+": styles.done, "-": styles.error}.get(row.sign)
    gutter = (
        ("▌" if chosen else " ", styles.accent),
        (f"{row.number or '':>{diff.number_width}} ", pen or styles.muted),
    )
    wash = _washed(pen, styles) if pen else None
    if row.sign in (HUNK, NOTE):
        text = [(row.text, styles.working if row.sign == HUNK else styles.muted)]
    else:
        # With no background to tell the sides apart, the text has to.
        spans = (
            [(row.text, pen)]
            if pen and wash is None
            else [(part, getattr(styles, role)) for part, role in diff.tokens(index)]
        )
        text = [(f"{row.sign} ", bold(pen or styles.text)), *_shifted(spans, shift)]
    line = fit([*gutter, *text], width)
    background = styles.selection if chosen else wash
    return line if background is None else tint(line, background)


def comment_lines(text: str, width: int, styles: Styles, indent: int) -> Sequence[Line]:
    lead = " " * indent + "✎ ", styles.accent
    return [
        tint(fit([lead, *line], width), styles.surface)
        for line in wrap(text, styles.accent, width - indent - 3)
    ]


def _shifted(spans: Sequence[Span], count: int) -> list[Span]:
    kept = []
    for text, pen in spans:
        kept.append((text[count:], pen))
        count = max(count - len(text), 0)
    return kept


def _washed(pen: Pen, styles: Styles) -> int | None:
    """The background with a little of the pen's colour, if both are known."""
    colors, color = styles.pane_colors, pen.foreground
    if not colors or not (color >= RGB or 0 <= color < len(colors.palette)):
        return None
    rgb = color - RGB if color >= RGB else colors.palette[color]
    return mix(colors.background, rgb, _WASH)

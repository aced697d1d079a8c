"""The lines of the review pane's parts: the files, the evidence and the diff."""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.cells import cell_len

from agentdeck.api.evidence import Evidence, describe_end
from agentdeck.api.screen import RGB, Pen
from agentdeck.api.work import FileChange
from agentdeck.tui.engine.drawing import Line, Span, fit, tint, width_of, wrap
from agentdeck.tui.panes.review.diff_rows import HUNK, NOTE
from agentdeck.tui.theme import labels
from agentdeck.tui.theme.badges import line_counts
from agentdeck.tui.theme.styles import Styles, bold

if TYPE_CHECKING:
    from agentdeck.tui.panes.review.syntax import Highlighted

_WASH = 0.13


def clock(moment: float) -> str:
    return time.strftime("%H:%M", time.localtime(moment))


def heading(text: str, width: int, look: Styles, aside: str = "") -> Line:
    right = [(f" {aside} ", look.muted)] if aside else []
    return fit([(f" {text} ", bold(look.muted))], width, right, ("─", look.border))


def file_line(
    change: FileChange, width: int, look: Styles, *, chosen: bool, viewed: bool, comments: int
) -> Line:
    pens = {"added": look.done, "deleted": look.error, "renamed": look.working, "modified": look.waiting}
    counts = (
        [("large" if change.large else "bin", look.muted)]
        if change.added is None
        else line_counts(change.added, change.removed or 0, look)
    )
    right = [
        *[(f" ✎{comments}", look.accent)] * bool(comments),
        *[(" ⚑", bold(look.error))] * bool(change.risks()),
        (" ", look.text),
        *counts,
        (" ", look.text),
    ]
    path, room = change.path, max(width - 6 - width_of(right), 2)
    if cell_len(path) > room:  # its end says the most
        path = "…" + path[1 - room :]
    directory, slash, name = path.rpartition("/")
    left = [
        ("▌" if chosen else " ", look.accent),
        ("✓ " if viewed else "  ", look.done),
        ("H", look.muted) if change.only_in_history else (change.status[0].upper(), pens[change.status]),
        ("* " if change.uncommitted else "  ", look.muted),
        (directory + slash, look.muted),
        (name, look.muted if viewed else look.strong if chosen else look.text),
    ]
    line = fit(left, width, right)
    return tint(line, look.selection) if chosen else line


def file_title(change: FileChange, width: int, look: Styles) -> list[Line]:
    """A risk that would crowd out the name goes below it."""
    moved = [(f"{change.old_path} → ", look.muted)] if change.old_path else []
    name = [(" ", look.text), *moved, (change.path, look.strong)]
    status = "only in history" if change.only_in_history else change.status
    state = f" {status}{', uncommitted' * change.uncommitted} ", look.muted
    risk = f" ⚑ {change.risks()}" if change.risks() else "", bold(look.error)
    if not change.risks() or width_of([*name, risk, state]) <= width:
        lines = [fit(name, width, [risk, state])]
    else:
        below = wrap(risk[0].lstrip(), risk[1], width - 2)
        lines = [fit(name, width, [state]), *(fit([(" ", look.text), *line], width) for line in below)]
    return [tint(line, look.surface) for line in lines]


def outcome_mark(exit_code: int | None, ended: bool, changed: int, look: Styles) -> Span:
    """A pass counts only for the files that it saw."""
    if not ended or exit_code is None:
        return "… " if not ended else "? ", look.muted
    return ("✗ ", look.error) if exit_code else ("~ ", look.waiting) if changed else ("✓ ", look.done)


def evidence_items(evidence: Evidence, look: Styles) -> list[tuple[Span, str, str]]:
    """A mark, a command and how it ended. The user's own check comes first."""
    items = [(run.title, run.exit_code, run.ended, run.time, run.changed_since) for run in evidence.runs]
    if check := evidence.check:
        items.insert(
            0, (f"check: {check.command}", check.exit_code, True, check.time, evidence.changed_since_check)
        )
    return [
        (outcome_mark(code, ended, changed, look), command, describe_end(code, ended, clock(moment), changed))
        for command, code, ended, moment, changed in items
    ]


def evidence_lines(evidence: Evidence, width: int, look: Styles, check_hint: Line) -> list[Line]:
    space, indent = (" ", look.text), ("   ", look.text)
    blocks: list[list[Line]] = [
        [[space, mark, (command, look.text)], *([indent, *line] for line in wrap(end, look.muted, width - 3))]
        for mark, command, end in evidence_items(evidence, look)
    ]
    own = blocks.pop(0) if evidence.check else [[space, *check_hint]]
    reach = [("reached", evidence.hosts), ("granted", [_short_grant(path) for path in evidence.paths])]
    return [
        heading("Your check", width, look),
        *own,
        heading("Observed", width, look, "can be faked"),
        *([[space, (f"{verb} ", look.muted), (", ".join(what), look.text)] for verb, what in reach if what]),
        *(
            [line for block in blocks for line in block]
            or [[space, ("No test, lint or build ran.", look.muted)]]
        ),
    ]


def _short_grant(grant: str) -> str:
    kind, _, path = grant.partition(" ")
    return f"{kind} {labels.home_relative(path)}"


def diff_line(diff: "Highlighted", index: int, width: int, shift: int, look: Styles, *, chosen: bool) -> Line:
    row = diff.rows[index]
    pen = {"+": look.done, "-": look.error}.get(row.sign)
    gutter = (
        ("▌" if chosen else " ", look.accent),
        (f"{row.number or '':>{diff.number_width}} ", pen or look.muted),
    )
    wash = _washed(pen, look) if pen else None
    if row.sign in (HUNK, NOTE):
        text = [(row.text, look.working if row.sign == HUNK else look.muted)]
    else:
        # With no background to tell the sides apart, the text has to.
        spans = (
            [(row.text, pen)]
            if pen and wash is None
            else [(part, getattr(look, role)) for part, role in diff.tokens(index)]
        )
        text = [(f"{row.sign} ", bold(pen or look.text)), *_shifted(spans, shift)]
    line = fit([*gutter, *text], width)
    background = look.selection if chosen else wash
    return line if background is None else tint(line, background)


def comment_lines(text: str, width: int, look: Styles, indent: int) -> Sequence[Line]:
    lead = " " * indent + "✎ ", look.accent
    return [
        tint(fit([lead, *line], width), look.surface) for line in wrap(text, look.accent, width - indent - 3)
    ]


def _shifted(spans: Sequence[Span], count: int) -> list[Span]:
    kept = []
    for text, pen in spans:
        kept.append((text[count:], pen))
        count = max(count - len(text), 0)
    return kept


def _washed(pen: Pen, look: Styles) -> int | None:
    """The background with a little of the pen's colour, if both are known."""
    colors, color = look.pane_colors, pen.foreground
    if not colors or not (color >= RGB or 0 <= color < len(colors.palette)):
        return None
    rgb = color - RGB if color >= RGB else colors.palette[color]
    pairs = zip(colors.background.to_bytes(3), rgb.to_bytes(3), strict=True)
    return RGB | int.from_bytes(bytes(round(low + (high - low) * _WASH) for low, high in pairs))

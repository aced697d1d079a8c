"""The lines of an agent's column: who it is, what it changed, what ran on that, and its diff."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.cells import cell_len, chop_cells

from agentdeck.api.text import printable
from agentdeck.api.usage import Usage, describe_figures
from agentdeck.api.work import name_list
from agentdeck.tui.engine.drawing import Line, Span, fit, joined, padded, tint, wrap
from agentdeck.tui.engine.pens import bold
from agentdeck.tui.panes.compare.session import Column
from agentdeck.tui.panes.review import parts
from agentdeck.tui.theme import badges, labels
from agentdeck.tui.theme.styles import Styles

if TYPE_CHECKING:
    from agentdeck.tui.panes.review.syntax import Highlighted


def title(column: Column, width: int, styles: Styles, now: float, *, chosen: bool) -> Line:
    agent = column.agent
    state = f" {labels.state_words(agent, now)} ", labels.state_pen(agent, styles)
    name = labels.marked_name(
        agent, styles, bold(styles.accent) if chosen else None, width - 3 - len(state[0])
    )
    line = fit(
        [("▌" if chosen else " ", styles.accent), labels.shape(agent, styles), (" ", styles.text), *name],
        width,
        [state],
    )
    return tint(line, styles.selection if chosen else styles.surface)


def facts(columns: Sequence[Column], width: int, height: int, styles: Styles) -> list[list[Line]]:
    """Lines for each column. Like stands beside like, and the last kinds give way first."""
    kinds = [
        [_work(column, width - 1, styles) for column in columns],
        [_evidence(column, styles) for column in columns],
        [_answer(column, width - 1, styles) for column in columns],
    ]
    found: list[list[Line]] = [[] for _ in columns]
    for number, blocks in enumerate(kinds):
        kept_for_later = sum(any(later) for later in kinds[number + 1 :])
        room = min(
            max(map(len, blocks)), max(height - len(found[0]) - kept_for_later, height > len(found[0]))
        )
        for lines, block in zip(found, blocks, strict=True):
            shown = [[(" ", styles.text), *line] for line in block[:room]]
            if room and len(block) > room:
                shown[-1] = fit(shown[-1], width, [(f" +{len(block) - room} more ", styles.muted)])
            lines.extend(padded(shown, room))
    return found


def _work(column: Column, width: int, styles: Styles) -> list[Line]:
    record, usage, review = column.agent.record, column.agent.status.usage, column.review
    who = " ".join(
        filter(None, (record.program, (usage.model or record.model or "").removeprefix(f"{record.program}-")))
    )
    spent = [(f" {describe_figures(usage)} ", styles.muted)] if usage != Usage() else []
    lines: list[Line] = [fit([(who, styles.muted)], width, spent)]
    if not review:
        return [
            *lines,
            *wrap(column.failure or "Reading…", styles.error if column.failure else styles.muted, width),
        ]
    work = review.in_brief()
    counts = [(labels.counted(work.files, "file"), styles.text)], badges.summary(work, styles)
    risky = [(f"⚑ {len(work.risky)} risky", styles.error)] if work.risky else []
    lines.append(joined((*counts, risky), (" ", styles.text)))
    if work.problem:
        lines.append([(work.problem, styles.error)])
    if work.conflicts:
        lines.append([(f"≠ base: {name_list(work.conflicts)}", styles.waiting)])
    return lines


def _evidence(column: Column, styles: Styles) -> list[Line]:
    evidence = column.evidence
    lines: list[Line] = [
        [mark, (command, styles.text)] for mark, command, _ in parts.evidence_items(evidence, styles)
    ]
    if column.review and not lines:
        lines.append([("No test, lint or build ran.", styles.muted)])
    for verb, what in (("reached", evidence.hosts), ("granted", [*map(parts.short_grant, evidence.paths)])):
        if what:
            lines.append([(f"{verb} ", styles.muted), (", ".join(what), styles.text)])
    return lines


def _answer(column: Column, width: int, styles: Styles) -> list[Line]:
    answer = " ".join((column.agent.status.last_answer or "").split())
    return (
        [[("│ ", styles.border), *line] for line in wrap(answer, styles.muted, width - 3)] if answer else []
    )


def diff_lines(diff: "Highlighted", top: int, width: int, height: int, styles: Styles) -> list[Line]:
    lines: list[Line] = []
    for index in range(top, len(diff.rows)):
        lines += _folded(diff, index, width, styles)
        if len(lines) >= height:
            break
    return lines


def last_top(diff: "Highlighted", width: int, height: int, styles: Styles) -> int:
    """The first row to show, when the last one is to be in view."""
    for index in reversed(range(len(diff.rows))):
        height -= len(_folded(diff, index, width, styles))
        if height < 0:
            return min(index + 1, len(diff.rows) - 1)
    return 0


def _folded(diff: "Highlighted", index: int, width: int, styles: Styles) -> list[Line]:
    """A column is narrow, and what differs is often at the end of a line."""
    gutter = diff.number_width + 4
    whole_width = gutter + cell_len(printable(diff.rows[index].text))
    whole = parts.diff_line(diff, index, max(whole_width, width), 0, styles, chosen=False)
    if whole_width <= width or width < gutter + 4:
        return [whole]
    blank = whole[-1][1]
    lines: list[list[Span]] = [[]]
    room = width
    for text, pen in whole:
        rest = text
        while rest:
            piece = chop_cells(rest, room)[0] if room and cell_len(rest[0]) <= room else ""
            lines[-1].append((piece, pen))
            rest, room = rest[len(piece) :], room - cell_len(piece)
            if rest:
                lines.append([(" " * gutter, blank)])
                room = width - gutter
    return [fit(line, width, fill=(" ", blank)) for line in lines]

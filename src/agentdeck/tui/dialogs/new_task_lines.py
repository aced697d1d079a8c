"""How the options and the preview of the new-task form read."""

from collections.abc import Mapping

from agentdeck.api.agent import Backend
from agentdeck.api.tasks import Version
from agentdeck.tui.engine.drawing import Line, Span, clip, width_of, wrap
from agentdeck.tui.engine.pens import bold, pill
from agentdeck.tui.state.draft import Draft, Option, Preview
from agentdeck.tui.theme.styles import Styles

MARGIN = 14  # for the labels
_MAX_PREVIEW_CHARACTERS = 4000  # of one line, which may hold a long task

Versions = Mapping[str, Version | None]  # by profile


def option_line(draft: Draft, name: str, versions: Versions, styles: Styles, width: int) -> Line:
    options, picked = draft.options(name), draft.value(name)
    for brief in (False, True):
        spans = [_option(draft, name, option, versions, styles, brief=brief) for option in options]
        if width_of(spans) <= width + 1:
            return spans
    chosen = next((number for number, option in enumerate(options) if option.value == picked), 0)
    room = width - len(" +9 ")
    start = next((start for start in range(chosen) if width_of(spans[start : chosen + 1]) <= room), chosen)
    end = next(
        (end for end in range(len(spans), chosen, -1) if width_of(spans[start:end]) <= room), chosen + 1
    )
    return [*spans[start:end], (f" +{len(spans) - end + start}", styles.muted)]


def _option(
    draft: Draft, name: str, option: Option, versions: Versions, styles: Styles, *, brief: bool
) -> Span:
    label, picked = option.label, option.value == draft.value(name)
    pen = styles.text if option.available else styles.muted
    version = versions.get(option.value) if name == "agent" else None
    if version and version.number and (picked or not brief):
        label += f" {version.number}!" if version.warning else f" {version.number}"
    if name == "agent" and option.value in draft.more_agents:
        label, pen = f"✓ {label}", bold(styles.accent)
    if picked:
        pen = pill(styles.error if option.value == Backend.NONE or not option.available else styles.accent)
    if picked and not option.available:
        label += " (not installed)"
    return f" {label} ", pen


def preview_lines(
    draft: Draft,
    preview: Preview,
    styles: Styles,
    width: int,
    entries: int | None = None,
    *,
    wrapped: bool = True,
) -> list[Line]:
    """Below a rule. There are none if the form is too narrow."""
    if width <= 40 or not preview.lines:
        return []
    room = width - MARGIN - 3
    lines: list[Line] = [[(f"  {'─' * (width - 4)}", styles.border)]]
    for label, text in preview.lines[:entries]:
        shown = draft.shortened(text[:_MAX_PREVIEW_CHARACTERS])
        if len(text) > _MAX_PREVIEW_CHARACTERS:
            shown += "…"
        parts = wrap(shown, styles.text, room)
        if len(parts) > 1 and not wrapped:
            parts = [clip([*parts[0], (" …", styles.text)], room)]
        for number, line in enumerate(parts):
            lines.append([(f"  {'' if number else label:<{MARGIN - 1}}", styles.muted), *line])
    return lines

"""How an entry of the trace reads."""

import os
import shlex
import time
from collections import Counter
from collections.abc import Sequence

from agentdeck.api.agent import Agent
from agentdeck.api.command_lines import command_words
from agentdeck.api.requests import Verdict
from agentdeck.api.text import format_duration
from agentdeck.api.trace import MAX_COUNT, Entry, Event, EventType, Namespace
from agentdeck.tui.engine.drawing import Line, Span, fit, width_of
from agentdeck.tui.theme import labels
from agentdeck.tui.theme.styles import Styles

_VERBS = {
    EventType.NETWORK: "reach",
    EventType.READ: "read",
    EventType.WRITE: "write",
    EventType.CREDENTIAL: "login:",
}
_WIDTH_FOR_FIGURES, _WIDTH_FOR_CLOCK = 40, 48
_DEEPEST_INDENT = 12


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 1:
        return f"{seconds * 1000:.0f}ms"
    return f"{seconds:.1f}s" if seconds < 60 else format_duration(seconds)


def _result(event: Event, styles: Styles) -> Span:
    if event.type is not EventType.EXEC:
        if event.verdict is None:
            return "◆ held", styles.waiting
        return (
            ("✓ allowed", styles.done)
            if event.verdict is Verdict.ALLOWED
            else (f"✗ {event.verdict}", styles.error)
        )
    if event.duration is None:
        return "● running", styles.working
    if event.exit_code is None:
        return "□ ended", styles.muted
    return (f"✗ {event.exit_code}", styles.error) if event.exit_code else ("✓", styles.done)


def _routine_words(events: Sequence[Event]) -> str:
    names = Counter(os.path.basename(event.argv[0]) if event.argv else event.target or "" for event in events)
    return ", ".join(name if count == 1 else f"{name} ×{count}" for name, count in names.most_common())


def entry_line(entry: Entry, unfolded: bool, owner: Line, styles: Styles, width: int) -> list[Span]:
    event = entry.event
    room = width - width_of(owner)
    clock = time.strftime("%H:%M:%S ", time.localtime(event.time)) if room >= _WIDTH_FOR_CLOCK else ""
    left = [(clock, styles.muted), *owner, ("│ " * min(entry.depth, _DEEPEST_INDENT), styles.border)]
    result = _result(event, styles)
    arrow = ("▾ " if unfolded else "▸ ") if entry.descendants else "  "
    if entry.routine:
        left += [(arrow, styles.muted), (f"routine: {_routine_words(entry.routine)}", styles.muted)]
        return fit(left, width, [(f" {entry.descendants:>4}", styles.muted)])
    if entry.own:
        program, *arguments = event.argv or ("",)
        left.append((" ".join(["·", os.path.basename(program), *arguments]), styles.muted))
    elif event.type is EventType.EXEC:
        program, _, rest = command_words(entry.argv).partition(" ")
        left += [
            (arrow, styles.accent),
            (program, styles.text if entry.depth else styles.strong),
            (f" {rest}", styles.text),
        ]
        if entry.omitted:
            left.append((f"  {entry.omitted:,} earlier children not listed", styles.muted))
    else:
        left += [
            (f"→ {_VERBS[event.type]} ", result[1]),
            (labels.home_relative(event.target or ""), styles.text),
        ]
    if event.hint and event.verdict is not Verdict.ALLOWED:
        left.append((f"  {event.hint}", styles.muted))
    if room < _WIDTH_FOR_FIGURES:
        return fit(left, width, [(f" {result[0][0]}", result[1])])
    count = f"{MAX_COUNT - 1}+" if entry.descendants >= MAX_COUNT else str(entry.descendants or "")
    timing = f" {_duration(event.duration):>5}" if event.duration or event.exit_code is not None else ""
    return fit(
        left, width, [(" ", styles.text), result, (timing, styles.muted), (f" {count:>4}", styles.muted)]
    )


def namespace_facts(namespaces: Sequence[Namespace]) -> list[tuple[str, str]]:
    facts = [
        (f"{name} ns", f"{number}  the host's own" if is_hosts else number)
        for name, number, is_hosts in namespaces
    ]
    return facts or [("namespaces", "gone with the sandbox")]


def facts(entry: Entry, agent: Agent, styles: Styles) -> list[tuple[str, str | None]]:
    event = entry.event
    inside = f"{event.pid}, child of {event.ppid}" if event.ppid is not None else str(event.pid)
    return [
        ("agent", "".join(text for text, _ in labels.marked_name(agent, styles))),
        ("argv", shlex.join(event.argv)),
        (event.type.value, event.target),
        ("directory", event.cwd),
        ("started", time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(event.time))),
        (
            "result",
            _result(event, styles)[0] if event.exit_code is None else f"exit status {event.exit_code}",
        ),
        ("hint", event.hint),
        ("duration", _duration(event.duration)),
        ("inner pid", inside if event.pid is not None else None),
        ("host pid", str(event.host_pid or "")),
    ]

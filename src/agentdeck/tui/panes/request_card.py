"""How a request reads in the inbox."""

from agentdeck.api.attention import Ask, describe_action, describe_intent
from agentdeck.api.requests import AccessKind, Choice, Request
from agentdeck.api.text import format_duration, printable
from agentdeck.tui.dialogs.card import REMEMBERED, entry_lines
from agentdeck.tui.engine.drawing import Line, Span, fit, wrap
from agentdeck.tui.engine.pens import bold, pill
from agentdeck.tui.theme import labels
from agentdeck.tui.theme.styles import Styles

_MAX_TARGET_LINES = 4


def choices(request: Request) -> list[Choice]:
    """The request's own target comes first."""
    own = next((choice for choice in request.choices if choice.target == request.target), None)
    first = Choice(
        own.label if own else "this path", request.target, request.warning or (own.warning if own else None)
    )
    return [first, *(choice for choice in request.choices if choice.target != request.target)]


def _asker(ask: Ask, styles: Styles, with_repo: bool) -> list[Span]:
    repo = [(f"{ask.agent.record.repo_name}/", styles.muted)] if with_repo else []
    mark = ("◆ ", styles.waiting) if ask.request.held else ("◇ ", styles.muted)
    return [
        mark,
        *repo,
        *labels.marked_name(ask.agent, styles),
        (f" {describe_action(ask.request)} ", styles.muted),
    ]


def _age(ask: Ask, styles: Styles, now: float) -> Line:
    return [(f" {format_duration(now - ask.request.since)}", styles.muted)]


def summary(ask: Ask, styles: Styles, width: int, now: float, with_repo: bool) -> Line:
    warned = [("▲ ", styles.error)] if ask.request.warning else []
    target = labels.home_relative(ask.request.target), styles.text
    return fit([*_asker(ask, styles, with_repo), *warned, target], width, _age(ask, styles, now))


def card(
    ask: Ask, chosen: Choice, styles: Styles, width: int, height: int, now: float, with_repo: bool
) -> list[tuple[int, Line]]:
    """Lines, each with a rank. Where room is short, the highest ranks go first."""
    request, inner = ask.request, width - 2
    target = wrap(labels.home_relative(chosen.target)[-4096:], bold(styles.waiting), inner)
    room = max(min(_MAX_TARGET_LINES, height - 1 - bool(chosen.warning)), 1)
    if len(target) > room:  # the end of a host or a path says the most
        target = wrap("…" + printable(chosen.target)[1 - room * inner :], bold(styles.waiting), inner)[-room:]
    details: list[tuple[int, Line]] = [(0, line) for line in target]
    if chosen.warning:
        details += [(1, line) for line in wrap(f"▲ {chosen.warning}", bold(styles.error), inner)]
    if intent := describe_intent(request):
        details.append((3, [("to ", styles.muted), (intent, styles.text)]))
    for number, text in enumerate(request.details):  # the first says the most
        details.append((4 if number else 1, [(text, styles.muted if text.startswith(" ") else styles.text)]))
    if request.chain:
        details.append((3, [("by ", styles.muted), (" › ".join(request.chain), styles.text)]))
    if request.command:
        details.append((5, [(f" $ {request.command}", styles.muted)]))
    if request.note:
        details += [(4, line) for line in wrap(request.note, styles.working, inner)]
    if not request.held and request.kind is not AccessKind.AGENT:
        details.append((5, [("The caller gave up. An answer still counts for its next try.", styles.muted)]))
    warned = [("▲ ", styles.error)] if chosen.warning and height < 3 else []
    heading = fit(warned + _asker(ask, styles, with_repo), width, _age(ask, styles, now))
    return [(0, heading), *((rank, [("  ", styles.text), *line]) for rank, line in details)]


def set_up_card(ask: Ask, styles: Styles, width: int, now: float) -> list[tuple[int, Line]]:
    """As `card` does. The lines of rank 3 are the entries."""
    request, inner = ask.request, width - 2
    blocks = entry_lines(request.entries, request.target, styles, inner)
    details: list[tuple[int, Line]] = [(3, line) for block in blocks for line in block]
    details += [(4, line) for line in wrap(REMEMBERED, styles.muted, inner)]
    heading = summary(ask, styles, width, now, with_repo=False)
    return [(0, heading), *((rank, [("  ", styles.text), *line]) for rank, line in details)]


def choice_line(request: Request, chosen: Choice, styles: Styles) -> list[Span]:
    return [
        (f" {choice.label} ", pill(styles.waiting) if choice == chosen else styles.muted)
        for choice in choices(request)
    ]


def facts(ask: Ask) -> list[tuple[str, str | None]]:
    request = ask.request
    return [
        ("agent", f"{ask.agent.record.repo_name}/{ask.agent.record.name}"),
        (request.kind.value, request.target),
        ("warning", request.warning),
        ("intent", request.intent),
        ("details", "\n".join(request.details)),
        ("asked by", " › ".join(request.chain)),
        ("command", request.command),
        ("note", request.note),
        *((choice.label, choice.target) for choice in choices(request)[1:]),
        ("calls held", str(request.held)),
        ("id", request.id),
    ]

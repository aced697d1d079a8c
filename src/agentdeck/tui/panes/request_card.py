"""How a request reads in the inbox."""

from agentdeck.api.attention import Ask, describe_action, describe_intent
from agentdeck.api.requests import AccessKind, Choice, Request
from agentdeck.api.screen import Pen
from agentdeck.api.text import format_duration, printable, shorten
from agentdeck.tui.dialogs.card import REMEMBERED, entry_lines
from agentdeck.tui.engine.drawing import Line, Span, fit, width_of, wrap
from agentdeck.tui.engine.pens import bold, pill
from agentdeck.tui.theme import labels
from agentdeck.tui.theme.styles import Styles

NARROW = 60  # columns, as on a phone
_MAX_TARGET_LINES = 4
_MAX_DETAIL_LINES = 3


def choices(request: Request) -> list[Choice]:
    """Narrowest first. They lie one within another, and the request's own target is among them."""
    own = next((choice for choice in request.choices if choice.target == request.target), None)
    first = Choice(
        own.label if own else "this path", request.target, request.warning or (own.warning if own else None)
    )
    others = (choice for choice in request.choices if choice.target != request.target)
    return sorted([first, *others], key=lambda choice: -len(choice.target))


def _asker(ask: Ask, styles: Styles, with_repo: bool, room: int, action: str | None = None) -> list[Span]:
    """The name gives way to the action."""
    action = f" {action or describe_action(ask.request)} "
    repo = [(f"{ask.agent.record.repo_name}/", styles.muted)] if with_repo else []
    mark = ("◆ ", styles.waiting) if ask.request.held else ("◇ ", styles.muted)
    name = labels.marked_name(ask.agent, styles, width=room - width_of([mark, *repo]) - len(action))
    return [mark, *repo, *name, (action, styles.muted)]


def _age(ask: Ask, styles: Styles, now: float) -> Line:
    return [(f" {format_duration(now - ask.request.since)}", styles.muted)]


def summary(ask: Ask, styles: Styles, width: int, now: float, with_repo: bool) -> Line:
    warned = [("▲ ", styles.error)] if ask.request.warning else []
    target, kind = (labels.home_relative(ask.subject), styles.text), ask.request.kind
    if width < NARROW:
        verb = "asks" if kind is AccessKind.AGENT else labels.access_verb(kind)
        return fit([*_asker(ask, styles, False, width // 2, verb), *warned, target], width)
    return fit([*_asker(ask, styles, with_repo, width), *warned, target], width, _age(ask, styles, now))


def heading(ask: Ask, styles: Styles, width: int, now: float, with_repo: bool) -> Line:
    age = _age(ask, styles, now)
    return fit(_asker(ask, styles, with_repo, width - width_of(age)), width, age)


def prompt_heading(
    ask: Ask, styles: Styles, width: int, height: int, now: float, with_repo: bool
) -> list[Line]:
    """With what the agent reports of its prompt, since its screen may have only a part of the command."""
    top, words = heading(ask, styles, width, now, with_repo), ask.request.target
    lines = wrap(words, bold(styles.waiting), width - 2)
    if len(lines) > height:
        lines[max(height - 1, 0) :] = [[("… and more", styles.muted)]]
    return [top, *([("  ", styles.text), *line] for line in lines[:height])]


def _detail(lead: str, text: str, pen: Pen, styles: Styles, width: int) -> list[Line]:
    """Where the inbox is narrow, one line would say too little."""
    room = width - len(lead)
    lines = wrap(shorten(text, room * _MAX_DETAIL_LINES), pen, room) if width < NARROW else [[(text, pen)]]
    return [[(" " * len(lead) if number else lead, styles.muted), *line] for number, line in enumerate(lines)]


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

    def add(rank: int, lead: str, text: str | None, pen: Pen) -> None:
        if text:
            details.extend((rank, line) for line in _detail(lead, text, pen, styles, inner))

    add(3, "to ", describe_intent(request), styles.text)
    for number, text in enumerate(request.details):  # the first says the most
        add(4 if number else 1, "", text, styles.muted if text.startswith(" ") else styles.text)
    add(3, "by ", " › ".join(request.chain), styles.text)
    add(5, " $ ", request.command, styles.muted)
    if request.note:
        details += [(4, line) for line in wrap(request.note, styles.working, inner)]
    if not request.held and request.kind is not AccessKind.AGENT:
        add(5, "", "Nothing waits for this now. An answer counts for the next try.", styles.muted)
    warned = [("▲ ", styles.error)] if chosen.warning and height < 3 else []
    top = [*warned, *heading(ask, styles, width - width_of(warned), now, with_repo)]
    return [(0, top), *((rank, [("  ", styles.text), *line]) for rank, line in details)]


def set_up_card(ask: Ask, styles: Styles, width: int, now: float) -> list[tuple[int, Line]]:
    """As `card` does. The lines of rank 3 are the entries."""
    request, inner = ask.request, width - 2
    blocks = entry_lines(request.entries, request.target, styles, inner)
    details: list[tuple[int, Line]] = [(3, line) for block in blocks for line in block]
    details += [(4, line) for line in wrap(REMEMBERED, styles.muted, inner)]
    top = summary(ask, styles, width, now, with_repo=False)
    return [(0, top), *((rank, [("  ", styles.text), *line]) for rank, line in details)]


def choice_line(request: Request, chosen: Choice, styles: Styles) -> list[Span]:
    return [
        (f" {choice.label} ", pill(styles.waiting) if choice == chosen else styles.muted)
        for choice in choices(request)
    ]


def facts(ask: Ask) -> list[tuple[str, str | None]]:
    request = ask.request
    return [
        ("agent", f"{ask.agent.record.repo_name}/{ask.agent.record.name}"),
        ("machine", ask.agent.machine),
        (request.kind.value, request.target),
        ("warning", request.warning),
        ("intent", request.intent),
        ("details", "\n".join(request.details)),
        ("asked by", " › ".join(request.chain)),
        ("command", request.command),
        ("note", request.note),
        *((choice.label, choice.target) for choice in choices(request) if choice.target != request.target),
        ("calls held", str(request.held)),
        ("id", request.id),
    ]

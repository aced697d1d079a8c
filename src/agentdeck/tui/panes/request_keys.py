"""The keys that a request offers in the inbox. Lines have ranks, as those of its card do."""

import os.path
from collections.abc import Sequence

from agentdeck.api import attention
from agentdeck.api.attention import Ask
from agentdeck.api.requests import AccessKind, Choice, Scope
from agentdeck.api.text import printable
from agentdeck.tui.context import Widget
from agentdeck.tui.engine.drawing import Line, flow
from agentdeck.tui.engine.pens import pill
from agentdeck.tui.panes import request_card

_ALLOW_ACTIONS = {
    Scope.AGENT: "allow",
    Scope.ONCE: "allow_once",
    Scope.PROJECT: "allow_project",
    Scope.ALWAYS: "allow_always",
}


def prompt_keys(inbox: Widget, width: int, *, numbered: bool, passing: bool) -> list[tuple[int, Line]]:
    """For an agent's own prompt, which may have `numbered` choices."""
    styles = inbox.styles
    keys = [inbox.fixed_hint("1-9", "choose")] if numbered else []
    keys.append(inbox.hint("answer_prompt"))
    if passing:
        keys = [[(" Your keys go to the agent ", pill(styles.waiting))], inbox.hint("inbox", "back")]
    return [(1, line) for line in flow(keys, width, gap=2)]


def answer_keys(
    inbox: Widget, ask: Ask, chosen: Choice, asks: Sequence[Ask], width: int
) -> list[tuple[int, Line]]:
    """`asks` are all that the inbox lists."""
    styles, hint = inbox.styles, inbox.hint
    if ask.request.kind is AccessKind.SET_UP:
        keys = [hint("allow", "accept"), hint("widen", "change"), hint("deny", "all off")]
        return [(2, line) for line in flow(keys, width, gap=2)]
    hints = {scope: hint(action) for scope, action in _ALLOW_ACTIONS.items()}
    if ask.request.each_time:
        hints = {Scope.ONCE: hints[Scope.ONCE]}
    repository = printable(os.path.basename(ask.request.repository or ""))
    worktree = hint("allow_worktree", f"use a worktree of {repository}") if repository else []
    if suggested := worktree or hints[ask.request.suggested_scope]:
        suggested[:] = [(f" {''.join(text for text, _ in suggested)} ", pill(styles.accent))]
    lines: list[tuple[int, Line]] = []
    choices = request_card.choices(ask.request)
    if len(choices) > 1:
        options = [
            request_card.choice_line(ask.request, chosen, styles),
            hint("widen") if chosen != choices[-1] else [],
            hint("narrow") if chosen != choices[0] else [],
        ]
        lines += [(2, line) for line in flow(options, width, gap=2)]
    if worktree:
        offer = [worktree, [("or, in your own checkout:", styles.muted)]]
        lines += [(2, line) for line in flow(offer, width, gap=1)]
    denials = [hint("deny")]
    if not ask.request.each_time:
        denials += [hint("deny_project", "project"), hint("deny_always", "always")]
    groups = [*flow(hints.values(), width, gap=2), *flow(denials, width, gap=2)]
    lines += [(2, line) for line in flow(groups, width, gap=5)]
    for group, suffix, words in (
        (attention.equal_asks(asks, ask), "equal", "agents that ask this"),
        (attention.burst(asks, ask), "burst", "of this agent"),
    ):
        if len(group) > 1:
            both = [*hint(f"allow_{suffix}", "allow  "), *hint(f"deny_{suffix}")]
            whom = [(f"all {len(group)} {words}", styles.muted)]
            lines += [(3, line) for line in flow([both, whom], width, gap=1)]
    return lines

"""All that waits for the user, and the keys that answer it."""

import time
from collections.abc import Sequence
from functools import partial
from typing import Protocol

from agentdeck.api import attention
from agentdeck.api.attention import Ask
from agentdeck.api.card import with_defaults
from agentdeck.api.requests import AccessKind, Choice, Scope
from agentdeck.tui.context import Context, ListKeys
from agentdeck.tui.dialogs.base import FactsDialog
from agentdeck.tui.dialogs.card import CardDialog, send_answer
from agentdeck.tui.engine.drawing import Line, fit, flow, scrolled, tint
from agentdeck.tui.engine.events import Key, Pointer
from agentdeck.tui.engine.pens import pill
from agentdeck.tui.keys.actions import Group
from agentdeck.tui.panes import request_card
from agentdeck.tui.panes.base import Labels, PaneHost, PaneWidget
from agentdeck.tui.state.layout import Content
from agentdeck.tui.theme import labels

# A key that follows a change this closely was meant for what was there before.
READING_SECONDS = 0.7
DOUBLE_PRESS_SECONDS = 0.2
_WIDTH_FOR_REPO = 40
_ALLOW_ACTIONS = {
    Scope.AGENT: "allow",
    Scope.ONCE: "allow_once",
    Scope.PROJECT: "allow_project",
    Scope.ALWAYS: "allow_always",
}


class Navigation(Protocol):
    @property
    def can_go_back(self) -> bool: ...
    def go_to(self, key: str) -> None: ...


class InboxPane(ListKeys, PaneWidget):
    GROUPS = (Group.INBOX, Group.LISTS)

    def __init__(self, ctx: Context, host: PaneHost, content: Content, navigator: Navigation) -> None:
        super().__init__(ctx, host, content)
        self._navigator = navigator
        self._answered: set[tuple[str, str]] = set()
        self._asks = attention.inbox(ctx.roster.agents)
        self._selected = next(iter(self._asks), None)
        self._choice = 0
        self._armed_at = 0.0
        self._refused = False
        self._outcome: Line = ()
        self._top = 0
        self._ask_at_line: list[Ask] = []
        self._shown_whole: Ask | None = None  # a set-up card, all of whose entries are on the screen

    def catch_up(self) -> None:
        """The selection follows its request. If that has gone or changed, answers wait a moment."""
        pending = attention.inbox(self.ctx.roster.agents)
        self._answered &= {ask.identity for ask in pending}
        self._asks = [ask for ask in pending if ask.identity not in self._answered]
        before = self._selected
        same = (ask for ask in self._asks if before and ask.identity == before.identity)
        self._selected = now = next(same, None) or next(iter(self._asks), None)
        if now and (not before or _meaning(before) != _meaning(now)):
            self._choice = 0
            self._armed_at = time.monotonic() + READING_SECONDS

    def choose(self, ask: Ask) -> None:
        """The user's own move, so an answer may follow at once."""
        self.catch_up()
        if not self._selected or self._selected.identity != ask.identity:
            self._choice = 0
        self._selected, self._armed_at, self._refused = ask, 0, False

    def choose_agent(self, key: str) -> None:
        self.catch_up()
        own = [ask for ask in self._asks if ask.agent.key == key and ask.request.kind is not AccessKind.AGENT]
        if own:
            self.choose(max(own, key=lambda ask: bool(ask.request.held)))

    def _chosen(self, ask: Ask) -> Choice:
        return request_card.choices(ask.request)[self._choice]

    # Drawing.

    def top_labels(self) -> Labels:
        count = [(f" {len(self._asks)}", self.styles.waiting)] if self._asks else []
        return [("Inbox", self.title_pen), *count], ()

    def bottom_labels(self) -> Labels:
        if self._refused and self._selected:
            return [("That key came too soon to count. Read this, then answer.", self.styles.waiting)], ()
        return self._outcome, ()

    def footer_actions(self) -> Sequence[str]:
        return ("down", "up", "visit", "request_details") if self._selected else ()

    def _keys(self, ask: Ask, width: int) -> list[tuple[int, Line]]:
        styles = self.styles
        if ask.request.kind is AccessKind.AGENT:
            words = "answer it in the agent's own pane"
            return [(2, self.hint("visit", words) if self.has_keyboard else [(words, styles.muted)])]
        if not self.has_keyboard:
            return [(2, self.hint("inbox", "to answer"))]
        if ask.request.kind is AccessKind.SET_UP:
            keys = [self.hint("allow", "accept"), self.hint("widen", "change"), self.hint("deny", "all off")]
            return [(2, line) for line in flow(keys, width, gap=2)]
        hints = {scope: self.hint(action) for scope, action in _ALLOW_ACTIONS.items()}
        if ask.request.each_time:
            hints = {Scope.ONCE: hints[Scope.ONCE]}
        if suggested := hints[ask.request.suggested_scope]:
            suggested[:] = [(f" {''.join(text for text, _ in suggested)} ", pill(styles.accent))]
        lines: list[tuple[int, Line]] = []
        if len(request_card.choices(ask.request)) > 1:
            options = request_card.choice_line(ask.request, self._chosen(ask), styles)
            lines.append((2, [*options, ("  ", styles.text), *self.hint("widen")]))
        lines += [(2, line) for line in flow([*hints.values(), self.hint("deny")], width, gap=2)]
        for group, suffix, words in (
            (attention.equal_asks(self._asks, ask), "equal", "agents that ask this"),
            (attention.burst(self._asks, ask), "burst", "of this agent"),
        ):
            if len(group) > 1:
                both = [
                    self.hint(f"allow_{suffix}"),
                    self.hint(f"deny_{suffix}", f"deny all {len(group)} {words}"),
                ]
                lines += [(3, line) for line in flow(both, width, gap=2)]
        return lines

    def body(self, width: int, height: int) -> Sequence[Line]:
        self._ask_at_line = []
        selected = self._selected
        if not selected:
            hints = [self.hint("back", "back to where you were")] if self._navigator.can_go_back else []
            text = "An agent that needs a host, a file or an answer shows up here."
            return self.explain(("✓ Nothing is waiting", self.styles.done), text, hints)
        styles, now = self.styles, self.ctx.now()
        with_repo = (
            width >= _WIDTH_FOR_REPO and len({agent.record.repo for agent in self.ctx.roster.agents}) > 1
        )
        if selected.request.kind is AccessKind.SET_UP:
            ranked = request_card.set_up_card(selected, styles, width - 2, now)
        else:
            chosen = self._chosen(selected)
            ranked = request_card.card(selected, chosen, styles, width - 2, height, now, with_repo)
        if len(ranked) + len(self._asks) + 3 <= height:
            ranked.append((6, ()))
        ranked += [(rank, [("  ", styles.text), *line]) for rank, line in self._keys(selected, width - 4)]
        self._shown_whole = selected if sum(rank <= 3 for rank, _ in ranked) <= height else None
        if selected.request.entries and not self._shown_whole:
            ranked.insert(height - 2, (1, [("  … and more", styles.muted)]))
        by_rank = sorted(range(len(ranked)), key=lambda index: ranked[index][0])
        kept = sorted(by_rank[:height])  # where room is short, the highest ranks go
        bar = "▌", styles.accent if self.has_keyboard else styles.border
        card = [tint(fit([bar, *ranked[index][1]], width), styles.surface) for index in kept]
        place = self._asks.index(selected)
        owners = [*self._asks[:place], *[selected] * len(card), *self._asks[place + 1 :]]
        self._top = scrolled(
            scrolled(self._top, place + len(card) - 1, height, len(owners)), place, height, len(owners)
        )
        self._ask_at_line = owners[self._top : self._top + height]
        return [
            card[line - place]
            if ask is selected
            else [(" ", styles.text), *request_card.summary(ask, styles, width - 2, now, with_repo)]
            for line, ask in enumerate(self._ask_at_line, self._top)
        ]

    # Input.

    def move_by(self, count: int) -> None:
        self.catch_up()
        if self._selected:
            armed_at = self._armed_at
            self.choose(
                self._asks[min(max(self._asks.index(self._selected) + count, 0), len(self._asks) - 1)]
            )
            self._armed_at = armed_at

    def point(self, pointer: Pointer) -> None:
        if pointer.wheel:
            self.move_by(pointer.wheel)
        elif pointer.clicked and 0 < pointer.y <= len(self._ask_at_line):
            self.choose(self._ask_at_line[pointer.y - 1])

    def stray_key(self, key: Key) -> None:
        if key.text:  # the user takes this for an agent's pane, and the next letter must not answer
            self._armed_at = time.monotonic() + READING_SECONDS

    def _answerable(self) -> Ask | None:
        self.catch_up()
        ask, now = self._selected, time.monotonic()
        self._refused = now < self._armed_at
        if self._refused:
            self._armed_at = max(self._armed_at, now + DOUBLE_PRESS_SECONDS)  # a held key never gets through
            return None
        return ask if ask and ask.request.kind is not AccessKind.AGENT else None

    def _answer(self, allow: bool, scope: Scope = Scope.AGENT) -> None:
        if ask := self._answerable():
            self._send([ask], allow, scope)

    def _answer_equal(self, allow: bool) -> None:
        if ask := self._answerable():
            self._send(self._seen_with(ask, attention.equal_asks(self._asks, ask)), allow, Scope.AGENT)

    def _answer_burst(self, allow: bool) -> None:
        """Denying is safe for any request. One with a warning is allowed only while its warning shows."""
        if ask := self._answerable():
            group = attention.burst(self._asks, ask)
            if allow:
                group = self._seen_with(ask, [other for other in group if not other.request.warning])
            self._send([ask, *(other for other in group if other is not ask)], allow, Scope.AGENT)

    def _seen_with(self, ask: Ask, group: Sequence[Ask]) -> list[Ask]:
        """`ask`, and those of the group that did not join it at the last moment."""
        first_seen = self.ctx.roster.first_seen
        cutoff = max(time.monotonic() - READING_SECONDS, first_seen[ask.identity])
        return [ask, *(other for other in group if other is not ask and first_seen[other.identity] <= cutoff)]

    def _send(self, asks: Sequence[Ask], allow: bool, scope: Scope) -> None:
        if asks[0].request.kind is AccessKind.SET_UP:
            self._answer_card(asks[0], allow, scope)
            return
        target = self._chosen(asks[0]).target
        for ask in asks:
            offered = any(choice.target == target for choice in ask.request.choices)
            answer = partial(
                self.ctx.machine.answer,
                ask.agent,
                ask.request.id,
                allow=allow,
                scope=scope,
                target=target if offered and target != ask.request.target else None,
            )
            failed = partial(self._answer_failed, ask, ask is asks[0])
            self.ctx.jobs.run(answer, otherwise=failed, lane=ask.agent.key)
            self._answered.add(ask.identity)
        more = f" and {len(asks) - 1} more" if len(asks) > 1 else ""
        verb = ("✓ allowed ", self.styles.done) if allow else ("✗ denied ", self.styles.error)
        self._outcome = [verb, (labels.home_relative(target) + more, self.styles.muted)]
        self.catch_up()
        if self._selected:
            arrived = self.ctx.roster.first_seen[self._selected.identity]
            self._armed_at = max(time.monotonic() + DOUBLE_PRESS_SECONDS, arrived + READING_SECONDS)

    def _answer_card(self, ask: Ask, allow: bool, scope: Scope) -> None:
        """It is accepted only while all of it shows, and only by the keys that can mean "for the project"."""
        is_shown = self._shown_whole and self._shown_whole.identity == ask.identity
        if allow and not (is_shown and scope in (Scope.AGENT, Scope.PROJECT)):
            self._open_card(ask)
            return
        entries = [entry.answered(allow and entry.on) for entry in with_defaults(ask.request.entries)]
        send_answer(self.ctx, ask.request.target, entries, partial(self._answer_failed, ask, True))
        self._answered.add(ask.identity)
        self.catch_up()

    def _open_card(self, ask: Ask) -> None:
        self.ctx.open_dialog(CardDialog(self.ctx, ask.request.target, ask.request.entries))

    def _answer_failed(self, ask: Ask, was_selected: bool, problem: str) -> None:
        """Another of a group may fail only because the first answer has settled it too."""
        if was_selected:
            self.ctx.complain(problem)
        if was_selected or ask.identity in self.ctx.roster.first_seen:
            self._answered.discard(ask.identity)
            self._outcome = ()

    def do_allow(self) -> None:
        self._answer(True)

    def do_allow_once(self) -> None:
        self._answer(True, Scope.ONCE)

    def do_allow_project(self) -> None:
        self._answer(True, Scope.PROJECT)

    def do_allow_always(self) -> None:
        self._answer(True, Scope.ALWAYS)

    def do_deny(self) -> None:
        self._answer(False)

    def do_allow_equal(self) -> None:
        self._answer_equal(True)

    def do_deny_equal(self) -> None:
        self._answer_equal(False)

    def do_allow_burst(self) -> None:
        self._answer_burst(True)

    def do_deny_burst(self) -> None:
        self._answer_burst(False)

    def do_widen(self) -> None:
        if self._selected and self._selected.request.entries:
            self._open_card(self._selected)
        elif self._selected:
            self._choice = (self._choice + 1) % len(request_card.choices(self._selected.request))

    def do_request_details(self) -> None:
        if self._selected and self._selected.request.entries:
            self._open_card(self._selected)
        elif self._selected:
            self.ctx.open_dialog(FactsDialog(self.ctx, "Request", request_card.facts(self._selected)))

    def do_visit(self) -> None:
        if self._selected:
            self._navigator.go_to(self._selected.agent.key)


def _meaning(ask: Ask) -> object:
    return ask.identity, request_card.choices(ask.request)

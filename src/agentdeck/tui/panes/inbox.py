"""All that waits for the user, and the keys that answer it."""

import asyncio
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Protocol

from agentdeck.api import attention
from agentdeck.api.agent import describe_added
from agentdeck.api.attention import Ask
from agentdeck.api.card import with_defaults
from agentdeck.api.requests import AccessKind, Choice, Scope
from agentdeck.api.screen import Modes
from agentdeck.tui.context import WHEEL_LINES, Context, ListKeys
from agentdeck.tui.dialogs.base import FactsDialog
from agentdeck.tui.dialogs.card import CardDialog, send_answer
from agentdeck.tui.engine.drawing import Line, fit, scrolled, tint, wrap
from agentdeck.tui.engine.events import Key, Pointer
from agentdeck.tui.keys.actions import Group
from agentdeck.tui.panes import request_card
from agentdeck.tui.panes.base import Labels, PaneHost, PaneWidget
from agentdeck.tui.panes.live_prompt import LivePrompt
from agentdeck.tui.panes.request_keys import answer_keys, prompt_keys
from agentdeck.tui.state.layout import Content
from agentdeck.tui.theme import labels

# A key that follows a change this closely was meant for what was there before.
READING_SECONDS = 0.7
DOUBLE_PRESS_SECONDS = 0.2
_LINGER_SECONDS = 2.0  # for which an agent stays in view after its answer, so that the effect shows
_LIST_LINES_BESIDE_A_PROMPT = 3
_DIGITS = frozenset("123456789")  # agents number the choices of their prompts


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
        self._choice: Choice | None = None  # in place of the selected request's own target
        self._prompt: LivePrompt | None = None
        self._typing_into: tuple[str, str] | None = None  # the prompt that gets all keys
        self._lingering: tuple[str, asyncio.TimerHandle] | None = None  # with the agent's key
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
        before, needed_area = self._selected, self.needs_whole_area
        self._selected = now = self._take_list([ask for ask in pending if ask.identity not in self._answered])
        if now and (not before or _meaning(before) != _meaning(now)):
            self._choice = None
            self._armed_at = time.monotonic() + READING_SECONDS
        if self.needs_whole_area != needed_area:
            self.ctx.update_soon()
        self._follow_prompt()

    def _take_list(self, asks: list[Ask]) -> Ask | None:
        """Returns what to select: the same request, or else the next one that an agent is waiting for."""
        before, places = self._selected, {ask.identity: place for place, ask in enumerate(self._asks)}
        self._asks = asks
        if not before:
            return next(iter(asks), None)
        same = next((ask for ask in asks if ask.identity == before.identity), None)
        if same and (same.request.held or self.host.focused is self or not asks[0].request.held):
            return same
        place = places.get(before.identity, 0)
        return min(
            asks,
            key=lambda ask: (not ask.request.held, places.get(ask.identity, place) < place),
            default=None,
        )

    def _follow_prompt(self) -> None:
        ask = self._selected if self._shows_prompt and self.on_screen and self.host.focused is self else None
        if not ask or ask.identity != self._typing_into:
            self._typing_into = None
        if self._prompt and (not ask or ask.agent.key != self._prompt.key):
            self.release()
        if ask and ask.agent.stale:
            if self._prompt:
                self._prompt.link.interrupt()
        elif ask and self.box == self.host.area:  # or the agent would lay it out twice
            self._prompt = self._prompt or LivePrompt(self.ctx, ask.agent.key)
            self._prompt.view(self.box.width - 4)

    def release(self) -> None:
        if self._prompt:
            self._prompt.link.close()
        self._prompt = None

    @property
    def _shows_prompt(self) -> bool:
        return bool(self._selected and self._selected.request.kind is AccessKind.AGENT)

    @property
    def needs_whole_area(self) -> bool:
        is_narrow = self.host.area.width < request_card.NARROW
        return bool(self._selected and is_narrow) or (self._shows_prompt and not self._lingering)

    def _linger(self, key: str) -> None:
        self._move_on()
        self._lingering = key, asyncio.get_running_loop().call_later(_LINGER_SECONDS, self._move_on)

    def _move_on(self) -> None:
        if self._lingering:
            self._lingering[1].cancel()
            self._lingering = None
            self.ctx.update_soon()

    def asker(self) -> str | None:
        """The key of the agent whose request is selected, or was answered just now."""
        self.catch_up()
        if self._lingering:
            return self._lingering[0]
        ask = self._selected
        return ask.agent.key if ask and ask.request.kind is not AccessKind.SET_UP else None

    def choose(self, ask: Ask) -> None:
        """The user's own move, so an answer may follow at once."""
        self._move_on()
        self.catch_up()
        if not self._selected or self._selected.identity != ask.identity:
            self._choice = None
        self._selected, self._armed_at, self._refused = ask, 0, False

    def choose_agent(self, key: str) -> None:
        """Its first request, unless that is abandoned while another agent waits."""
        self.catch_up()
        own = next((ask for ask in self._asks if ask.agent.key == key), None)
        if own and (own.request.held or not self._asks[0].request.held):
            self.choose(own)

    def _chosen(self, ask: Ask) -> Choice:
        choices = request_card.choices(ask.request)
        return self._choice or next(choice for choice in choices if choice.target == ask.request.target)

    # Drawing.

    def top_labels(self) -> Labels:
        count = [(f" {len(self._asks)}", self.styles.waiting)] if self._asks else []
        return [("Inbox", self.title_pen), *count], ()

    def bottom_labels(self) -> Labels:
        if self._refused and self._selected:
            return [("That came too soon. Read this first.", self.styles.waiting)], ()
        return self._outcome, ()

    def footer_actions(self) -> Sequence[str]:
        return ("down", "up", "request_details", "visit") if self._selected and not self.passes_keys else ()

    def _why_not(self, ask: Ask) -> str:
        heading, _ = labels.out_of_reach(self.ctx.roster.machine_of(ask.agent))
        return f"{heading}. You can answer once it is back."

    def _keys(self, ask: Ask, width: int) -> list[tuple[int, Line]]:
        if ask.agent.stale:
            return [(1, line) for line in wrap(self._why_not(ask), self.styles.waiting, width)]
        if self.host.focused is not self:
            return [(2, self.hint("inbox", "to answer"))]
        if self._shows_prompt:
            numbered = bool(self._prompt and self._prompt.has_numbered_choices)
            return prompt_keys(self, width, numbered=numbered, passing=self.passes_keys)
        return answer_keys(self, ask, self._chosen(ask), self._asks, width)

    def body(self, width: int, height: int) -> Sequence[Line]:
        self._ask_at_line = []
        selected = self._selected
        if not selected:
            hints = [self.hint("back", "back to where you were")] if self._navigator.can_go_back else []
            text = "An agent that needs a host, a file or an answer shows up here."
            return self.explain(("✓ Nothing is waiting", self.styles.done), text, hints)
        styles, now = self.styles, self.ctx.now()
        repos = {agent.record.repo for agent in self.ctx.roster.agents}
        with_repo = width >= request_card.NARROW and len(repos) > 1
        keys = self._keys(selected, width - 4)
        if self._prompt and self._shows_prompt and self._prompt.key == selected.agent.key:
            listed = min(len(self._asks) - 1, _LIST_LINES_BESIDE_A_PROMPT, height // 8)
            top = request_card.prompt_heading(selected, styles, width - 2, height // 3, now, with_repo)
            scroll_key = [] if self.passes_keys else self.hint("page_up", "")
            screen = self._prompt.framed(height - len(top) - len(keys) - listed, scroll_key)
            ranked = [(1, line) for line in (*top, *screen)]
        elif selected.request.kind is AccessKind.SET_UP:
            ranked = request_card.set_up_card(selected, styles, width - 2, now)
        else:
            chosen = self._chosen(selected)
            ranked = request_card.card(selected, chosen, styles, width - 2, height, now, with_repo)
        if len(ranked) + len(self._asks) + 3 <= height:
            ranked.append((6, ()))
        ranked += [(rank, [("  ", styles.text), *line]) for rank, line in keys]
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

    @property
    def passes_keys(self) -> bool:
        return self._typing_into is not None

    def take_keys_back(self) -> None:
        self._typing_into = None

    @property
    def wanted_modes(self) -> Modes:
        return self._prompt.link.modes if self._prompt and self.passes_keys else Modes()

    def press(self, key: Key) -> None:
        """A prompt gets keys only while it shows, and only for as long as it is the one that waits."""
        self.catch_up()
        prompt = self._prompt
        if prompt and self.passes_keys:
            self._refused = key.name == "enter" and self._is_too_soon()
            if not self._refused:
                prompt.type_bytes(key.raw)
        elif prompt and key.name in _DIGITS and not self.ctx.settings.keymap.within(self.GROUPS, key.name):
            self._refused = self._is_too_soon() or not prompt.is_shown
            if not self._refused:
                prompt.type_bytes(key.raw)
                self._armed_at = time.monotonic() + READING_SECONDS  # its next prompt may be there at once
        else:
            super().press(key)

    def paste(self, data: bytes) -> None:
        self.catch_up()
        if self._prompt and self.passes_keys:
            self._prompt.link.paste(data)

    def do_answer_prompt(self) -> None:
        if not self._selected or not self._shows_prompt:
            self.do_visit()
            return
        self._move_on()
        self._refused = self._is_too_soon() or not (self._prompt and self._prompt.is_shown)
        if not self._refused:
            self._typing_into = self._selected.identity
            self._armed_at = time.monotonic() + DOUBLE_PRESS_SECONDS  # a second Enter would say yes

    def do_page_up(self) -> None:
        if self._prompt:
            self._prompt.scroll(-(self.box.height // 2))
        else:
            super().do_page_up()

    def do_page_down(self) -> None:
        if self._prompt:
            self._prompt.scroll(self.box.height // 2)
        else:
            super().do_page_down()

    def move_by(self, count: int) -> None:
        self.catch_up()
        if self._selected:
            armed_at = self._armed_at
            self.choose(
                self._asks[min(max(self._asks.index(self._selected) + count, 0), len(self._asks) - 1)]
            )
            self._armed_at = armed_at

    def point(self, pointer: Pointer) -> None:
        if pointer.wheel and self._prompt:
            self._prompt.scroll(pointer.wheel * WHEEL_LINES)
        elif pointer.wheel:
            self.move_by(pointer.wheel)
        elif pointer.clicked and 0 < pointer.y <= len(self._ask_at_line):
            self.choose(self._ask_at_line[pointer.y - 1])

    def stray_key(self, key: Key) -> None:
        if key.text:  # the user takes this for an agent's pane, and the next letter must not answer
            self._armed_at = time.monotonic() + READING_SECONDS

    def _is_too_soon(self) -> bool:
        now = time.monotonic()
        if now >= self._armed_at:
            return False
        self._armed_at = max(self._armed_at, now + DOUBLE_PRESS_SECONDS)  # a held key never gets through
        return True

    def _answerable(self) -> Ask | None:
        self.catch_up()
        if self._selected and self._selected.agent.stale:
            self.ctx.complain(self._why_not(self._selected))
            return None
        self._refused = self._is_too_soon()
        return None if self._refused or self._shows_prompt else self._selected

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
        self._linger(asks[0].agent.key)
        more = f" and {len(asks) - 1} more" if len(asks) > 1 else ""
        where = {Scope.PROJECT: "for the project: ", Scope.ALWAYS: "always: "}.get(scope, "")
        verb = (f"✓ allowed {where}", self.styles.done) if allow else (f"✗ denied {where}", self.styles.error)
        self._go_on([verb, (labels.home_relative(target) + more, self.styles.muted)])

    def _go_on(self, outcome: Line) -> None:
        self._outcome = outcome
        self.catch_up()
        if self._selected:
            arrived = self.ctx.roster.first_seen[self._selected.identity]
            self._armed_at = max(time.monotonic() + DOUBLE_PRESS_SECONDS, arrived + READING_SECONDS)

    def _answer_card(self, ask: Ask, allow: bool, scope: Scope) -> None:
        """It is accepted only while all of it shows, and only by the keys that can mean "for the project"."""
        is_shown = self._shown_whole and self._shown_whole.identity == ask.identity
        if (allow and not is_shown) or scope not in (Scope.AGENT, Scope.PROJECT):
            self._open_card(ask)
            return
        entries = [entry.answered(allow and entry.on) for entry in with_defaults(ask.request.entries)]
        send_answer(
            self.ctx, ask.agent.machine, ask.request.target, entries, partial(self._answer_failed, ask, True)
        )
        self._answered.add(ask.identity)
        self.catch_up()

    def _open_card(self, ask: Ask) -> None:
        self.ctx.open_dialog(CardDialog(self.ctx, ask.agent.machine, ask.request.target, ask.request.entries))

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

    def do_allow_worktree(self) -> None:
        ctx, ask = self.ctx, self._answerable()
        if not ask or not ask.request.repository:
            return
        said: list[str] = []
        ctx.jobs.run(
            partial(ctx.machine.add_repository, ask.agent, Path(ask.request.repository), said.append),
            lambda part: ctx.inform("\n".join([describe_added(part), *said])),
            partial(self._answer_failed, ask, True),
            f"Making a worktree for {ask.agent.label}",
        )
        self._answered.add(ask.identity)
        self._go_on(
            [
                ("✓ worktree of ", self.styles.done),
                (labels.home_relative(ask.request.repository), self.styles.muted),
            ]
        )

    def do_deny(self) -> None:
        self._answer(False)

    def do_deny_project(self) -> None:
        self._answer(False, Scope.PROJECT)

    def do_deny_always(self) -> None:
        self._answer(False, Scope.ALWAYS)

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
        else:
            self._move_choice(1)

    def do_narrow(self) -> None:
        self._move_choice(-1)

    def _move_choice(self, step: int) -> None:
        if ask := self._selected:
            choices = request_card.choices(ask.request)
            self._choice = choices[min(max(choices.index(self._chosen(ask)) + step, 0), len(choices) - 1)]

    def do_request_details(self) -> None:
        if self._selected and self._selected.request.entries:
            self._open_card(self._selected)
        elif self._selected:
            self.ctx.open_dialog(FactsDialog(self.ctx, "Request", request_card.facts(self._selected)))

    def do_visit(self) -> None:
        if self._selected:
            self._navigator.go_to(self._selected.agent.key)


def _meaning(ask: Ask) -> object:
    return ask.identity, ask.agent.stale, request_card.choices(ask.request)

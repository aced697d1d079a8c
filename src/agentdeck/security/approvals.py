"""Drives the state machine of approvals: gives it a clock and the configuration, and carries out its effects.

Nothing is decided here. The rules are in `policy/approvals.py`.
"""

import asyncio
import os
import time
from collections.abc import Callable, Iterable

from agentdeck.api.agent import NoticeCode
from agentdeck.api.errors import UserError
from agentdeck.api.requests import AccessKind, Grant, Request, Ruling, Scope
from agentdeck.api.trace import Event, EventType
from agentdeck.security.policy import events
from agentdeck.security.policy.approvals import ApprovalMachine
from agentdeck.security.policy.events import Moment, Question
from agentdeck.security.policy.grants import Asker, GrantStore
from agentdeck.security.policy.rules import Policy
from agentdeck.security.sandbox.known_paths import boundaries_after_edit, configured_grants
from agentdeck.security.spec import Observer, RuleSource, SandboxSpec

_TICK_SECONDS = 0.5
_EDIT_LOOKUP_INTERVAL = 0.005
_ASKER_LOOKUP_INTERVAL = 0.02  # finding one scans /proc, which a flood of allowed calls cannot afford


def new_request_id() -> str:
    return os.urandom(5).hex()


class Approvals:
    """`policy`, `standing` and `is_behind` may be used from any thread, the rest only on the event loop."""

    def __init__(
        self,
        spec: SandboxSpec,
        grants: GrantStore,
        source: RuleSource,
        observer: Observer,
        *,
        is_alive: Callable[[Asker], bool],
        on_grants_changed: Callable[[], None],
    ) -> None:
        self._spec = spec
        self._grants = grants
        self._source = source
        self._observer = observer
        self._is_alive = is_alive
        self._listeners = [on_grants_changed]
        self._machine = ApprovalMachine(grants, spec.approvals, spec.redactor.redact)
        self._calls: dict[str, asyncio.Future[Ruling]] = {}
        self._holds: dict[str, Event] = {}  # the trace's open entries, by request
        self._timer: asyncio.TimerHandle | None = None
        self._last_lookup = 0.0
        self._unedited_at = 0.0
        self._refreshing = False
        self._rules = spec.rules
        self._complaint: str | None = None  # the notice of a broken edit

    @property
    def policy(self) -> Policy:
        return self._grants.policy

    def standing(self, kind: AccessKind, target: str, *, covered_by: str | None = None) -> Ruling | None:
        """For any process at all. A `once` answer counts until the moment that its holders end."""
        policy = self._grants.policy_without(self._ended(self._grants.holders))
        return policy.ruling(kind, target, covered_by=covered_by, with_once=True)

    def is_behind(self) -> bool:
        """Whether the configuration has an edit that `policy` lacks."""
        now = time.monotonic()
        if now - self._unedited_at > _EDIT_LOOKUP_INTERVAL:
            if self._source.is_edited() or self._refreshing:  # in this order: one follows the other
                return True
            self._unedited_at = now
        return False

    def ruling_for(self, question: Question, asker: Asker | None) -> Ruling | None:
        """What `decide` would return without asking."""
        return self._machine.ruling_for(question, asker)

    def on_change(self, callback: Callable[[], None]) -> None:
        self._listeners.append(callback)

    def requests(self) -> tuple[Request, ...]:
        return self._machine.requests()

    async def decide(self, question: Question, find_asker: Callable[[], Asker | None]) -> Ruling:
        """Cancel the task when the caller gives up."""
        self.refresh()
        asker = self._asker_of(question, find_asker)
        return await self._reply_to(events.Asked(new_request_id(), question, asker))

    def offer(self, question: Question, find_asker: Callable[[], Asker | None]) -> None:
        """For an operation that has been refused, not held. An answer serves the program's next try."""
        if not any(request.target == question.target for request in self.requests()):
            self._feed(events.Offered(new_request_id(), question, self._asker_of(question, find_asker)))

    def withdraw(self, kind: AccessKind, target: str) -> None:
        """The agent turns out not to need it. A request that a call still waits for stays."""
        self._feed(events.Withdrawn(kind, target))

    def cover(self, checkout: str) -> None:
        """The calls that are held in it start over."""
        self._feed(events.Covered(checkout))

    async def confirm(self, question: Question) -> bool:
        """Asks about something that agentdeck itself would do, once."""
        return (await self._reply_to(events.AskedToConfirm(new_request_id(), question))).allowed

    def log(self, kind: AccessKind, target: str, ruling: Ruling, asker: Asker | None = None) -> None:
        """For an operation that was decided without `decide`."""
        self._feed(events.Used(kind, target, ruling, asker))

    def answer(self, request_id: str, allow: bool, scope: Scope, choice: str | None) -> None:
        answer = events.Answered(request_id, allow, scope, choice)
        self._drop_ended([*self._grants.holders, *self._machine.askers_of(request_id)])
        grant = self._machine.grant_for(answer)
        if grant and scope in (Scope.PROJECT, Scope.ALWAYS):
            self._source.remember(grant)  # first: if this fails, the request goes on waiting
        self._feed(answer)

    def check_allowable(self, kind: AccessKind, target: str) -> None:
        self._machine.check_allowable(kind, target)

    def allow(self, kind: AccessKind, target: str, scope: Scope) -> None:
        if scope is not Scope.AGENT:
            self._source.remember(Grant(kind, target, True, scope))
        self._feed(events.Allowed(kind, target, scope))

    def revoke(self, kind: AccessKind, target: str, *, by_name: bool = False) -> None:
        self._feed(events.Revoked(kind, target, by_name))

    def refresh(self) -> None:
        """Drops the answers that have lapsed, and takes up changes to the configuration."""
        self._drop_ended(self._grants.holders)
        self._refreshing = True
        try:
            self._take_up_edit()
        finally:
            self._refreshing = False

    def close(self) -> None:
        self._feed(events.Closed())

    def _asker_of(self, question: Question, find_asker: Callable[[], Asker | None]) -> Asker | None:
        is_due = time.monotonic() - self._last_lookup > _ASKER_LOOKUP_INTERVAL
        if not is_due and not self._machine.needs_asker(question):
            return None
        asker = find_asker()
        self._last_lookup = time.monotonic()
        return asker

    def _take_up_edit(self) -> None:
        try:
            rules = self._source.changed()
        except UserError as error:
            self._complain(f"Your edit is not in force, and the earlier rules still are. {error}")
            return
        if rules:
            self._complain(rules.gap)
            rules = self._rules = rules.with_denials_of(self._rules) if rules.gap else rules
            spec = self._spec
            boundaries = boundaries_after_edit(spec.boundaries, spec.rules.hide, rules.hide)
            self._feed(events.Reconfigured(configured_grants(rules, boundaries, spec.workdir), boundaries))

    def _complain(self, sentence: str | None) -> None:
        if self._complaint and self._complaint != sentence:
            self._observer.retract(self._complaint)
        if sentence:
            self._observer.notice(NoticeCode.GRANT, sentence)
        self._complaint = sentence

    def _ended(self, askers: Iterable[Asker]) -> frozenset[Asker]:
        return frozenset(asker for asker in askers if not self._is_alive(asker))

    def _drop_ended(self, askers: Iterable[Asker]) -> None:
        ended = self._ended(askers)
        if ended:
            self._feed(events.AskersEnded(ended))

    async def _reply_to(self, event: events.Asked | events.AskedToConfirm) -> Ruling:
        reply: asyncio.Future[Ruling] = asyncio.get_running_loop().create_future()
        self._calls[event.call] = reply
        try:
            self._feed(event)
            return await reply
        except asyncio.CancelledError:
            self._feed(events.GaveUp(event.call))
            raise
        finally:
            del self._calls[event.call]

    def _feed(self, event: events.Input) -> None:
        for effect in self._machine.handle(event, Moment(time.time(), time.monotonic())):
            self._apply(effect)
        if not self._timer and self._machine.needs_ticks:
            self._timer = asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick)

    def _tick(self) -> None:
        self._timer = None
        self.refresh()
        self._feed(events.Ticked())

    def _apply(self, effect: events.Effect) -> None:
        match effect:
            case events.Reply(call, ruling):
                if not self._calls[call].cancelled():
                    self._calls[call].set_result(ruling)
            case events.RecordDecision(kind, target, asker, ruling):
                self._record_ruling(self._new_entry(kind, target, asker), ruling, 0.0)
            case events.RecordHold(request, kind, target, asker):
                self._holds[request] = self._new_entry(kind, target, asker)
                self._observer.record(self._holds[request])
            case events.RecordOutcome(request, ruling, waited):
                self._record_ruling(self._holds.pop(request), ruling, waited)
            case events.GrantsChanged():
                for listener in self._listeners:
                    listener()
            case events.RequestsChanged():
                self._observer.changed()

    def _new_entry(self, kind: AccessKind, target: str, asker: Asker | None) -> Event:
        return Event(
            type=EventType(kind),
            time=time.time(),
            target=self._spec.redactor.redact(target),
            parent=asker.event if asker else None,
        )

    def _record_ruling(self, entry: Event, ruling: Ruling, waited: float) -> None:
        entry.verdict = ruling.verdict
        entry.hint = self._spec.redactor.redact(ruling.reason)
        entry.duration = waited
        self._observer.record(entry)

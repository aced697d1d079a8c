"""Holds operations until the user answers, and records every decision."""

import asyncio
import os
import time
from collections.abc import Callable, Sequence

from msgspec import Struct, field
from msgspec.structs import replace

from agentdeck.api.errors import UserError
from agentdeck.api.requests import AccessKind, Choice, Grant, Request, Ruling, Scope, Verdict
from agentdeck.api.text import printable
from agentdeck.api.trace import Event, EventType
from agentdeck.security.credentials.secrets import Redactor
from agentdeck.security.grants import GrantStore
from agentdeck.security.policy.hosts import host_matches
from agentdeck.security.sandbox.linux.processes import Asker

MAX_REQUESTS = 100
ABANDONED_SECONDS = 15 * 60  # how long a request stays answerable after its callers gave up
_TICK_SECONDS = 0.5
_ASKER_LOOKUP_INTERVAL = 0.02  # finding one scans /proc, which a flood of allowed calls cannot afford
_MAX_ASKERS = 32

FindAsker = Callable[[], Asker | None]


def new_request_id() -> str:
    return os.urandom(5).hex()


class _Pending(Struct):
    request: Request
    event: Event
    calls: dict[asyncio.Future[Ruling], str] = {}  # -> what exactly each wants
    askers: list[Asker] = []
    changed: float = field(default_factory=time.monotonic)  # when it was last taken up, or given up


class ApprovalOptions(Struct, frozen=True):
    """How requests are handled, where there is a choice."""

    ask: bool = True
    timeout: float = 0
    own_program: str = ""
    background_hosts: Sequence[str] = ()


class Approvals:
    def __init__(
        self,
        standing: GrantStore,
        conduct: ApprovalOptions,
        redactor: Redactor,
        record: Callable[[Event], None],
        on_change: Callable[[], None],
    ) -> None:
        self._standing = standing
        self._conduct = conduct
        self._redactor = redactor
        self._record = record
        self._on_change = on_change
        self._pending: dict[tuple[AccessKind, str], _Pending] = {}
        self._confirmations: dict[str, tuple[Request, asyncio.Future[bool]]] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._last_lookup = 0.0

    def requests(self) -> tuple[Request, ...]:
        held = (replace(pending.request, held=len(pending.calls)) for pending in self._pending.values())
        return (*held, *(request for request, _ in self._confirmations.values()))

    def standing(self, kind: AccessKind, target: str) -> Ruling | None:
        return self._standing.ruling(kind, target)

    def allowed_targets(self, kind: AccessKind) -> list[str]:
        return [
            grant.target for grant in self._standing.policy.grants if grant.kind is kind and grant.allowed
        ]

    async def decide(
        self,
        kind: AccessKind,
        target: str,
        asker: FindAsker,
        *,
        note: str | None = None,
        warning: str | None = None,
        suggested_scope: Scope = Scope.AGENT,
        covered_by: str | None = None,
        exactly: str | None = None,
        intent: str | None = None,
        choices: tuple[Choice, ...] = (),
    ) -> Ruling:
        """Cancel the task when the caller gives up.

        An allowance for `covered_by` counts where `target` has no rule. `exactly` is what the call
        needs, where the user is asked about something wider.
        """
        self._standing.refresh()
        needed = exactly or target
        ruling = self.standing(kind, needed)
        if not ruling and covered_by and (covering := self.standing(kind, covered_by)) and covering.allowed:
            ruling = covering
        if ruling := ruling or self._refusal_for_room(kind, target):
            self.log(kind, needed, ruling, asker)
            return ruling
        found = asker()
        if ruling := self._refusal_to_ask(kind, target, found):
            self._record(self._event(kind, needed, found, ruling))
            return ruling
        request = Request(
            id=new_request_id(),
            kind=kind,
            target=self._redactor.redact(target),
            since=time.time(),
            uptime=time.monotonic(),
            chain=found.chain if found else (),
            command=found.command if found else None,
            intent=intent and self._redactor.redact(intent),
            note=note,
            warning=warning,
            choices=tuple(each for each in choices if self._redactor.redact(each.target) == each.target),
            suggested_scope=suggested_scope,
        )
        return await self._hold(request, target, needed, found)

    async def confirm(
        self, kind: AccessKind, target: str, *, intent: str, note: str, warning: str | None
    ) -> bool:
        """A question about something that agentdeck itself would do, once. No grant answers it or follows."""
        if not self._conduct.ask:
            return False
        request = Request(
            id=new_request_id(),
            kind=kind,
            target=target,
            since=time.time(),
            uptime=time.monotonic(),
            intent=intent,
            note=note,
            warning=warning,
        )
        self._confirmations[request.id] = request, asyncio.get_running_loop().create_future()
        self._on_change()
        return await self._confirmations[request.id][1]

    def log(self, kind: AccessKind, target: str, ruling: Ruling, asker: FindAsker) -> None:
        """For what a standing answer decided."""
        self._standing.claim_once(kind, target, asker)
        self._keep_time()
        found = None
        if time.monotonic() - self._last_lookup > _ASKER_LOOKUP_INTERVAL:
            found = asker()
            self._last_lookup = time.monotonic()
        self._record(self._event(kind, target, found, ruling))

    def answer(self, request_id: str, allow: bool, scope: Scope, choice: str | None) -> None:
        if request_id in self._confirmations:
            self._confirmations.pop(request_id)[1].set_result(allow)
            return
        found = [(key, pending) for key, pending in self._pending.items() if pending.request.id == request_id]
        if not found:
            raise UserError(
                f"Request {printable(request_id)} is not waiting; it may have been answered already."
            )
        (kind, target), pending = found[0]
        if choice not in (None, pending.request.target):
            if choice not in (offered.target for offered in pending.request.choices):
                raise UserError(f"{printable(choice or '')} is not one of this request's choices.")
            target = choice or target
        grant = Grant(kind, target, allow, scope)
        ruling = Ruling(
            Verdict.ALLOWED if allow else Verdict.DENIED,
            f"the user {'allowed' if allow else 'denied'} {target}",
        )
        self._pending.pop(found[0][0])  # or `settle`, which the new grant sets off, would take it
        try:
            if scope is not Scope.ONCE or allow or pending.calls:
                self._standing.add(grant, pending.askers)
        except BaseException:
            self._pending[found[0][0]] = pending
            raise
        if scope is Scope.ONCE and pending.calls and not any(asker.alive for asker in pending.askers):
            self._standing.claim_once(kind, target, lambda: None)  # spent on the calls that wait now
        self._resolve(pending, ruling)
        self._keep_time()

    def settle(self) -> None:
        """Ends the requests that the standing answers now decide."""
        for (kind, target), pending in list(self._pending.items()):
            for call, needed in list(pending.calls.items()):
                if not call.done() and (ruling := self.standing(kind, needed)):
                    call.set_result(ruling)
                    del pending.calls[call]
                    if not pending.calls:
                        self._resolve(self._pending.pop((kind, target)), ruling)
            if (
                (kind, target) in self._pending
                and not pending.calls
                and (ruling := self.standing(kind, target))
            ):
                self._resolve(self._pending.pop((kind, target)), ruling)

    def close(self) -> None:
        self._conduct = ApprovalOptions(ask=False)
        while self._pending:
            self._resolve(self._pending.popitem()[1], Ruling(Verdict.CANCELLED, "the agent has ended"))

    def _refusal_to_ask(self, kind: AccessKind, target: str, asker: Asker | None) -> Ruling | None:
        conduct = self._conduct
        if not conduct.ask or (asker and not asker.may_ask):
            return Ruling(Verdict.DENIED, f"{target} is not allowed, and nobody is asked")
        by_itself = kind is AccessKind.NETWORK and asker and set(asker.chain) <= {conduct.own_program, "node"}
        if by_itself and any(host_matches(host, target, denying=True) for host in conduct.background_hosts):
            return Ruling(Verdict.DENIED, f"{target} is background traffic, by the agent's profile")
        return None

    def _refusal_for_room(self, kind: AccessKind, target: str) -> Ruling | None:
        awaited = sum(bool(pending.calls) for pending in self._pending.values())
        if awaited >= MAX_REQUESTS and (kind, target) not in self._pending:
            return Ruling(Verdict.DENIED, f"{MAX_REQUESTS} other requests of this agent wait already")
        return None

    async def _hold(self, request: Request, target: str, needed: str, asker: Asker | None) -> Ruling:
        key = request.kind, target
        pending = self._pending.get(key)
        if not pending and len(self._pending) >= MAX_REQUESTS:  # the oldest that was given up makes room
            del self._pending[next(other for other, waiting in self._pending.items() if not waiting.calls)]
        if not pending or not pending.calls:
            event = self._event(request.kind, target, asker, None)
            self._record(event)
            # A retry takes up the request that is already in the inbox, under the same id.
            pending = self._pending[key] = _Pending(pending.request if pending else request, event)
        if asker and asker not in pending.askers:
            pending.askers = [*pending.askers[-_MAX_ASKERS:], asker]
        call: asyncio.Future[Ruling] = asyncio.get_running_loop().create_future()
        pending.calls[call] = needed
        self._keep_time()
        self._on_change()
        try:
            return await call
        except asyncio.CancelledError:
            if pending.calls.pop(call, None) and not pending.calls:
                self._conclude(pending, Ruling(Verdict.CANCELLED, "the caller gave up"))
                pending.changed = time.monotonic()
            self._on_change()
            raise

    def _resolve(self, pending: _Pending, ruling: Ruling) -> None:
        if pending.event.verdict is None:
            self._conclude(pending, ruling)
        elif ruling.verdict is not Verdict.CANCELLED:  # answered after its callers gave up
            self._record(self._event(pending.request.kind, pending.request.target, None, ruling))
        for call in pending.calls:
            if not call.done():
                call.set_result(ruling)
        pending.calls.clear()
        self._on_change()

    def _conclude(self, pending: _Pending, ruling: Ruling) -> None:
        event = pending.event
        event.verdict, event.hint = ruling.verdict, self._redactor.redact(ruling.reason)
        event.duration = time.monotonic() - pending.changed
        self._record(event)

    def _event(self, kind: AccessKind, target: str, asker: Asker | None, ruling: Ruling | None) -> Event:
        event = Event(type=EventType(kind), time=time.time(), target=self._redactor.redact(target))
        event.parent = asker.event if asker else None
        if ruling:
            event.verdict, event.hint, event.duration = (
                ruling.verdict,
                self._redactor.redact(ruling.reason),
                0.0,
            )
        return event

    def _keep_time(self) -> None:
        if not self._timer and (self._pending or self._standing.has_once):
            self._timer = asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick)

    def _tick(self) -> None:
        self._timer = None
        self._standing.refresh()
        timeout = self._conduct.timeout
        for key, pending in list(self._pending.items()):
            waited = time.monotonic() - pending.changed
            if pending.calls and timeout and waited >= timeout:
                self._resolve(
                    self._pending.pop(key), Ruling(Verdict.TIMEOUT, f"nobody answered within {timeout:g} s")
                )
            elif not pending.calls and waited >= ABANDONED_SECONDS:
                del self._pending[key]
                self._on_change()
        self._keep_time()

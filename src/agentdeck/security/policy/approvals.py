"""Approvals as a state machine: events go in, and effects come out.

It reads no clock, touches no file and calls nobody back. `security/approvals.py` feeds it, and carries
out the effects after `handle` has returned.

A *call* is one paused operation, such as a connection or an `open`. A call that no standing answer
decides joins the *request* for its target, which is what the user sees. A request goes through these
states:

    (none)     -- a call is held ------------------------------->  awaited
    (none)     -- a refused call is offered --------------------->  abandoned
    abandoned  -- it is withdrawn ------------------------------->  (none)
    awaited    -- its last call gives up ------------------------>  abandoned
    abandoned  -- a call is held again -------------------------->  awaited, under the same id
    awaited    -- an answer, a new rule, the timeout, the end --->  (none)
    abandoned  -- an answer, a new rule, age, no room, the end -->  (none)

An abandoned request stays in the inbox because programs time out sooner than people answer. The answer
then serves the program's next try.

What it must keep true:

- Each call gets exactly one reply, unless it gives up first.
- A call is allowed only if the policy allows exactly what it needs. No answer gets past a prohibition.
- An answer adds one grant at most, for a target that its request showed.
- An answer of `once` for a file serves the process and the operation that its request showed. The other
  calls that had joined the request are asked about anew.
- A question that is asked `each_time` has a request of its own. No allowance answers it, no grant follows
  from its answer, and it is never kept as abandoned.
- An event that raises UserError changes nothing.
- An agent cannot make it keep more than MAX_REQUESTS requests.
"""

from collections.abc import Callable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from agentdeck.api.errors import UserError
from agentdeck.api.requests import AccessKind, Grant, Request, Ruling, Scope, Verdict
from agentdeck.api.text import printable
from agentdeck.security.policy import events
from agentdeck.security.policy.boundaries import within
from agentdeck.security.policy.browsers import is_browser_chatter
from agentdeck.security.policy.events import Effect, Moment, Question
from agentdeck.security.policy.grants import Asker, GrantStore
from agentdeck.security.policy.hosts import host_matches
from agentdeck.security.policy.once import Need, Once

MAX_REQUESTS = 100
ABANDONED_SECONDS = 15 * 60  # how long a request stays answerable after its callers gave up
_MAX_ASKERS = 32
_AGENT_ENDED = Ruling(Verdict.CANCELLED, "the agent has ended")


class ApprovalOptions(Struct, frozen=True, kw_only=True):
    ask: bool = True  # if not, whatever has no rule is denied
    timeout: float = 0  # 0 waits for ever
    own_program: str = ""  # the name of the agent's CLI
    background_hosts: Sequence[str] = ()  # denied unasked, when that program itself reaches for them


class _Call(Struct, frozen=True):
    question: Question
    asker: Asker | None


class _Pending(Struct, eq=False):
    request: Request  # as it is shown, with no secrets
    shown: _Call  # the call that it describes
    since: float  # the uptime at which it became awaited, or abandoned
    calls: dict[str, _Call] = {}  # none if it is abandoned
    askers: list[Asker] = []

    @property
    def target(self) -> str:
        return self.shown.question.target


_Key = tuple[AccessKind, str, bool, str]


def _key(question: Question, call: str = "") -> _Key:
    """Calls that have the same one share a request."""
    return question.kind, question.target, question.listing, call if question.each_time else ""


class ApprovalMachine:
    def __init__(self, grants: GrantStore, options: ApprovalOptions, redact: Callable[[str], str]) -> None:
        self.grants = grants
        self._options = options
        self._redact = redact
        self._pending: dict[_Key, _Pending] = {}
        self._confirmations: dict[str, Request] = {}  # each has one call, whose id it shares
        self._effects: list[Effect] = []
        self._now = Moment(0, 0)

    def handle(self, event: events.Input, now: Moment) -> list[Effect]:
        """Raises UserError if the user's answer, allowance or revocation is refused."""
        self._effects, self._now = [], now
        policy = self.grants.policy
        match event:
            case events.Asked(call, question, asker):
                self._ask(call, question, asker)
            case events.AskedToConfirm(call, question):
                self._ask_to_confirm(call, question)
            case events.Offered(call, question, asker):
                self._offer(call, question, asker)
            case events.Withdrawn(kind, target):
                for pending in list(self._pending.values()):
                    if (pending.request.kind, pending.target) == (kind, target) and not pending.calls:
                        self._forget(pending)
            case events.Covered(checkout):
                for pending in list(self._pending.values()):
                    if pending.request.kind.is_file and within(pending.target, checkout):
                        self._end(pending, covered(checkout), awaited=bool(pending.calls))
            case events.GaveUp(call):
                self._give_up(call)
            case events.Used(kind, target, ruling, asker):
                self._use(Need(kind, target), ruling, asker)
            case events.Answered() if event.request in self._confirmations:
                self._confirm(event.request, _answer_as_ruling(event.allow, "it"))
            case events.Answered():
                self._answer(event)
            case events.Allowed(kind, target, scope):
                self.check_allowable(kind, target)
                self.grants.add(Grant(kind, target, True, scope))
            case events.Revoked(kind, target, by_name):
                self.grants.revoke(kind, target, by_name=by_name)
            case events.Reconfigured(grants, boundaries):
                self.grants.reconfigure(grants, boundaries)
            case events.AskersEnded(askers):
                self._drop_askers(askers)
            case events.Ticked():
                self._expire()
            case events.Closed():
                self._close()
        if self.grants.policy is not policy:
            self._settle()
            self._effects.insert(0, events.GrantsChanged())  # first: a reply may rely on it
        return self._effects

    # Queries, which change nothing

    def requests(self) -> tuple[Request, ...]:
        held = (replace(pending.request, held=len(pending.calls)) for pending in self._pending.values())
        return (*held, *self._confirmations.values())

    @property
    def needs_ticks(self) -> bool:
        return bool(self._pending or self.grants.holders)

    def needs_asker(self, question: Question) -> bool:
        """Whether the outcome depends on who asks. Finding that out is costly."""
        if not question.each_time and (self._for_all(question) or self._refusal_for_room(question)):
            return self.grants.is_unclaimed(question.need)
        return True

    def ruling_for(self, question: Question, asker: Asker | None) -> Ruling | None:
        return self._standing(_Call(question, asker))

    def askers_of(self, request_id: str) -> list[Asker]:
        pending = self._find(request_id)
        return pending.askers if pending else []

    def grant_for(self, answer: events.Answered) -> Grant | None:
        """What an answer stands for; None for a confirmation. Raises UserError if it is not valid."""
        if answer.request in self._confirmations:
            return None
        pending, grant = self._interpret(answer)
        return None if pending.request.each_time else grant

    def check_allowable(self, kind: AccessKind, target: str) -> None:
        refusal = self.grants.policy.prohibition(kind, target)
        if refusal:
            raise UserError(f"This cannot be allowed: {refusal.reason}.")

    def _for_all(self, question: Question) -> Ruling | None:
        policy = self.grants.policy.by_name(question.target) if question.by_name else self.grants.policy
        return policy.ruling(
            question.kind, question.needed, directory=question.directory, covered_by=question.covered_by
        )

    def _standing(self, call: _Call) -> Ruling | None:
        question = call.question
        ruling = self._for_all(question) or self.grants.ruling_once(
            question.need, call.asker, by_name=question.by_name
        )
        if question.each_time and ruling and ruling.allowed:
            return None
        if ruling or not question.covered_by:
            return ruling
        inherited = self.grants.ruling_once(Need(question.kind, question.covered_by), call.asker)
        return inherited if inherited and inherited.allowed else None

    def _find(self, request_id: str) -> _Pending | None:
        return next((each for each in self._pending.values() if each.request.id == request_id), None)

    # What the agent does

    def _ask(self, call: str, question: Question, asker: Asker | None) -> None:
        ruling = (
            self._standing(_Call(question, asker))
            or self._refusal_for_room(question)
            or self._refusal_to_ask(question, asker)
        )
        if ruling:
            self._use(question.need, ruling, asker)
            self._effects.append(events.Reply(call, ruling))
        else:
            self._hold(call, question, asker)

    def _offer(self, call: str, question: Question, asker: Asker | None) -> None:
        ruling = self._standing(_Call(question, asker)) or self._refusal_to_ask(question, asker)
        if not ruling and _key(question) not in self._pending and len(self._pending) < MAX_REQUESTS:
            request, shown = self._new_request(call, question, asker), _Call(question, asker)
            self._pending[_key(question)] = _Pending(request, shown, self._now.uptime)
            self._effects.append(events.RequestsChanged())
        refusal = Ruling(Verdict.DENIED, f"{question.target} is not allowed yet")
        self._effects.append(events.RecordDecision(question.kind, question.target, asker, ruling or refusal))

    def _use(self, need: Need, ruling: Ruling, asker: Asker | None) -> None:
        self.grants.claim(need, asker)
        self._effects.append(events.RecordDecision(need.kind, need.target, asker, ruling))

    def _refusal_for_room(self, question: Question) -> Ruling | None:
        awaited = sum(bool(pending.calls) for pending in self._pending.values())
        if awaited >= MAX_REQUESTS and _key(question) not in self._pending:
            return Ruling(Verdict.DENIED, f"{MAX_REQUESTS} other requests of this agent wait already")
        return None

    def _refusal_to_ask(self, question: Question, asker: Asker | None) -> Ruling | None:
        options, target = self._options, question.target
        if not options.ask or (asker and not asker.may_ask):
            return Ruling(Verdict.DENIED, f"{target} is not allowed, and nobody is asked")
        by_itself = asker is not None and set(asker.chain) <= {options.own_program, "node"}
        if (
            by_itself
            and question.kind is AccessKind.NETWORK
            and any(host_matches(host, target, denying=True) for host in options.background_hosts)
        ):
            return Ruling(Verdict.DENIED, f"{target} is background traffic, by the agent's profile")
        if asker and question.kind is AccessKind.NETWORK and is_browser_chatter(asker.chain, target):
            return Ruling(Verdict.DENIED, f"{target} is the browser's own background traffic")
        return None

    def _hold(self, call: str, question: Question, asker: Asker | None) -> None:
        key = _key(question, call)
        pending = self._pending.get(key)
        if not pending and len(self._pending) >= MAX_REQUESTS:
            self._forget(next(each for each in self._pending.values() if not each.calls))
        if not pending or not pending.calls:
            request = pending.request if pending else self._new_request(call, question, asker)
            if pending and (pending.shown.question.need != question.need or question.details):
                request = self._new_request(call, question, asker)  # the old one describes something else
            pending = self._pending[key] = _Pending(request, _Call(question, asker), self._now.uptime)
            self._effects.append(events.RecordHold(request.id, question.kind, question.target, asker))
        if asker and asker not in pending.askers:
            pending.askers = [*pending.askers[-_MAX_ASKERS:], asker]
        pending.calls[call] = _Call(question, asker)
        self._effects.append(events.RequestsChanged())

    def _new_request(self, first_call: str, question: Question, asker: Asker | None) -> Request:
        redact = self._redact
        return Request(
            id=first_call,
            kind=question.kind,
            target=redact(question.target),
            since=self._now.wall,
            uptime=self._now.uptime,
            chain=asker.chain if asker else (),
            command=asker.command if asker else None,
            intent=question.intent and redact(question.intent),
            note=question.note,
            warning=question.warning,
            choices=tuple(each for each in question.choices if redact(each.target) == each.target),
            suggested_scope=question.suggested_scope,
            listing=question.listing,
            details=tuple(map(redact, question.details)),
            each_time=question.each_time,
        )

    def _give_up(self, call: str) -> None:
        self._confirmations.pop(call, None)
        for pending in list(self._pending.values()):
            if pending.calls.pop(call, None) and not pending.calls:
                self._record_outcome(pending, Ruling(Verdict.CANCELLED, "the caller gave up"))
                pending.since = self._now.uptime
                if pending.request.each_time:
                    self._forget(pending)
        self._effects.append(events.RequestsChanged())

    def _drop_askers(self, ended: frozenset[Asker]) -> None:
        self.grants.drop_holders(ended)
        for pending in self._pending.values():
            pending.askers = [asker for asker in pending.askers if asker not in ended]

    # What the user does

    def _interpret(self, answer: events.Answered) -> tuple[_Pending, Grant]:
        pending = self._find(answer.request)
        if not pending:
            raise UserError(
                f"Request {printable(answer.request)} is not waiting; it may have been answered already."
            )
        if pending.request.each_time and answer.scope in (Scope.PROJECT, Scope.ALWAYS):
            raise UserError("This is asked each time, so its answer cannot be stored. Answer it once.")
        target = pending.target
        if answer.choice is not None and answer.choice != pending.request.target:
            if answer.choice not in (offered.target for offered in pending.request.choices):
                raise UserError(f"{printable(answer.choice)} is not one of this request's choices.")
            target = answer.choice
        listing = pending.request.listing and answer.allow
        return pending, Grant(pending.request.kind, target, answer.allow, answer.scope, listing)

    def _answer(self, answer: events.Answered) -> None:
        pending, grant = self._interpret(answer)
        if pending.request.each_time:
            self._end(pending, _answer_as_ruling(grant.allowed, "it"), awaited=True)
            return
        awaited, need, others = bool(pending.calls), pending.shown.question.need, {}
        if grant.scope is not Scope.ONCE:
            self.grants.add(grant)
        elif grant.allowed and grant.kind.is_file:
            others = self._allow_file_once(grant, pending)
        elif awaited or grant.allowed:
            self.grants.add_once(Once(grant), pending.askers)
        if grant.allowed:
            self._deny_calls_beyond(grant, pending)
        self._end(pending, _answer_as_ruling(grant.allowed, grant.target), awaited=awaited)
        if grant.scope is Scope.ONCE and pending.calls and not pending.askers:
            if not grant.kind.is_file:
                self._settle()  # nobody can hold it, so it serves only the calls that wait now
            self.grants.claim(need, None)
        for call, other in others.items():
            self._ask(call, other.question, other.asker)

    def _allow_file_once(self, grant: Grant, pending: _Pending) -> dict[str, _Call]:
        """Takes the calls that it does not serve out of the request, and returns them."""
        shown = pending.shown
        # A write is asked about by its directory only to spare later prompts, which `once` does not.
        narrow = grant.kind is AccessKind.WRITE and grant.target in (pending.target, shown.question.needed)
        once = Once.to_write(shown.question.need) if narrow else Once(grant)
        pending.askers = [asker for asker in pending.askers if shown.asker and asker.is_among([shown.asker])]
        self.grants.add_once(once, pending.askers)
        others = {call: each for call, each in pending.calls.items() if each != shown}
        pending.calls = {call: each for call, each in pending.calls.items() if call not in others}
        return others

    def _deny_calls_beyond(self, grant: Grant, pending: _Pending) -> None:
        """The user may have chosen one file of several, or a directory with credentials in it."""
        for call, each in list(pending.calls.items()):
            ruling = self._standing(each)
            if not grant.kind.is_file:  # all that wait want the same, even one that nobody can name
                ruling = self.grants.policy.ruling(grant.kind, each.question.needed, with_once=True)
            if not ruling or not ruling.allowed:
                denial = Ruling(Verdict.DENIED, f"the answer for {grant.target} does not cover it")
                del pending.calls[call]
                self._effects.append(events.RecordDecision(grant.kind, each.question.needed, None, denial))
                self._effects.append(events.Reply(call, denial))

    def _ask_to_confirm(self, call: str, question: Question) -> None:
        if self._options.ask:
            self._confirmations[call] = self._new_request(call, question, None)
            self._effects.append(events.RequestsChanged())
        else:
            self._effects.append(events.Reply(call, Ruling(Verdict.DENIED, "nobody is asked")))

    def _confirm(self, call: str, ruling: Ruling) -> None:
        del self._confirmations[call]
        self._effects += [events.Reply(call, ruling), events.RequestsChanged()]

    # How requests end

    def _settle(self) -> None:
        """Replies to the calls that the standing answers now decide."""
        for pending in list(self._pending.values()):
            if not pending.calls:
                policy = self.grants.policy
                if pending.shown.question.by_name:
                    policy = policy.by_name(pending.target)
                ruling = policy.ruling(
                    pending.request.kind, pending.target, directory=pending.request.listing
                )
                if ruling:
                    self._end(pending, ruling, awaited=False)
            for call, each in list(pending.calls.items()):
                ruling = self._standing(each)
                if ruling and each.question.kind.is_file:
                    self.grants.claim(each.question.need, each.asker)
                if ruling and len(pending.calls) == 1:
                    self._end(pending, ruling, awaited=True)
                elif ruling:
                    del pending.calls[call]
                    self._effects += [events.Reply(call, ruling), events.RequestsChanged()]

    def _expire(self) -> None:
        timeout = self._options.timeout
        for pending in list(self._pending.values()):
            waited = self._now.uptime - pending.since
            if pending.calls and timeout and waited >= timeout:
                ruling = Ruling(Verdict.TIMEOUT, f"nobody answered within {timeout:g} s")
                self._end(pending, ruling, awaited=True)
            elif not pending.calls and waited >= ABANDONED_SECONDS:
                self._forget(pending)

    def _close(self) -> None:
        self._options = ApprovalOptions(ask=False)
        for pending in list(self._pending.values()):
            if pending.calls:
                self._end(pending, _AGENT_ENDED, awaited=True)
            else:
                self._forget(pending)
        for call in list(self._confirmations):
            self._confirm(call, _AGENT_ENDED)

    def _end(self, pending: _Pending, ruling: Ruling, *, awaited: bool) -> None:
        if awaited:
            self._record_outcome(pending, ruling)
        else:  # its entry in the trace ended when its callers gave up
            self._effects.append(events.RecordDecision(pending.request.kind, pending.target, None, ruling))
        self._effects += [events.Reply(call, ruling) for call in pending.calls]
        self._forget(pending)

    def _record_outcome(self, pending: _Pending, ruling: Ruling) -> None:
        waited = self._now.uptime - pending.since
        self._effects.append(events.RecordOutcome(pending.request.id, ruling, waited))

    def _forget(self, pending: _Pending) -> None:
        del self._pending[_key(pending.shown.question, pending.request.id)]
        self._effects.append(events.RequestsChanged())


def covered(checkout: str) -> Ruling:
    """The user's files stay closed to the call."""
    return Ruling(Verdict.DENIED, f"it goes to the agent's own worktree of {checkout} instead", again=True)


def _answer_as_ruling(allow: bool, target: str) -> Ruling:
    verdict = Verdict.ALLOWED if allow else Verdict.DENIED
    return Ruling(verdict, f"the user {verdict} {target}")

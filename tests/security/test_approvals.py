"""The state machine of approvals, under any sequence of events; and its driver."""

import asyncio
from typing import NamedTuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentdeck.api.errors import UserError
from agentdeck.api.requests import AccessKind, Choice, Grant, Request, Scope, Verdict
from agentdeck.security.credentials.secrets import Redactor
from agentdeck.security.policy import events
from agentdeck.security.policy.approvals import (
    ABANDONED_SECONDS,
    MAX_REQUESTS,
    ApprovalMachine,
    ApprovalOptions,
)
from agentdeck.security.policy.boundaries import Boundaries, within
from agentdeck.security.policy.events import Moment, Question
from agentdeck.security.policy.grants import Asker, GrantStore
from agentdeck.security.policy.rules import Policy
from tests.support.security import Desk, make_spec

READ, WRITE, NETWORK = AccessKind.READ, AccessKind.WRITE, AccessKind.NETWORK
BOUNDARIES = Boundaries(hidden=("/h/state",), read_only=("/h/app",), credentials={"/h/.ssh": "SSH keys"})
CONFIGURED_DENIAL = Grant(READ, "/h/docs", False, Scope.ALWAYS)
FILES = ["/h/docs/a", "/h/docs/b", "/h/docs/.git/config", "/h/.ssh/id", "/h/state/db", "/h/app/main.py"]
FILES += ["/h/docs/.env", "/h/docs/a.tmp"]
HOSTS = ["a.example.test:443", "b.example.test:443"]
OPERATIONS = [(kind, path) for kind in (READ, WRITE) for path in FILES] + [(NETWORK, host) for host in HOSTS]
ASKERS = [Asker(pid, started=1, chain=("sh",)) for pid in (11, 12)]
TIMEOUT = 60


def for_file(kind, path, **facts):
    """As the gate words it: a write asks for the directory."""
    directory = path.rpartition("/")[0]
    choices = (Choice("file", path), Choice("directory", directory))
    return Question(kind, directory if kind is WRITE else path, exactly=path, choices=choices, **facts)


def listing(directory):
    return Question(READ, directory, listing=True, directory=True)


def search(path):
    return Question(READ, "/h", exactly=path, note="Known credentials in it stay closed.")


class Step(NamedTuple):
    event: object
    effects: list | None  # None if it was refused
    shown: tuple[Request, ...]  # before it
    before: Policy
    after: Policy
    open_to: dict  # after it: by asker, the operations that would not be held

    @property
    def replies(self):
        return [effect for effect in self.effects or () if isinstance(effect, events.Reply)]


class Run:
    """A machine with a clock that only the test moves, and the history of both."""

    def __init__(self, script=(), secrets=(), watching=False, **options):
        options = ApprovalOptions(**{"timeout": TIMEOUT} | options)
        self.machine = ApprovalMachine(GrantStore(BOUNDARIES), options, Redactor(secrets).redact)
        self.now, self.watching = 0, watching
        self.steps = []
        self.questions = {}  # by call
        for action, *arguments in script:
            getattr(self, action)(*arguments)

    def feed(self, event):
        shown, before = self.machine.requests(), self.machine.grants.policy
        try:
            effects = self.machine.handle(event, Moment(0, self.now))
        except UserError:
            effects = None
        open_to = {asker: self.open_to(asker) for asker in ASKERS} if self.watching else {}
        self.steps.append(Step(event, effects, shown, before, self.machine.grants.policy, open_to))
        return {reply.call: reply.ruling.verdict for reply in self.steps[-1].replies}

    def open_to(self, asker):
        rulings = {each: self.machine.ruling_for(Question(*each), asker) for each in OPERATIONS}
        return {each for each, ruling in rulings.items() if ruling and ruling.allowed}

    def ask(self, question, asker=None):
        call = f"call {len(self.steps)}"
        self.questions[call] = question
        self.feed(events.Asked(call, question, asker))
        return call

    def confirm(self):
        return self.feed(
            events.AskedToConfirm(f"confirmation {len(self.steps)}", Question(WRITE, "/h/login"))
        )

    def give_up(self, which):
        calls = [step.event.call for step in self.steps if is_call(step.event)]
        return self.feed(events.GaveUp(pick(calls, which)))

    def answer(self, which, allow, scope=Scope.AGENT, choice=None):
        ids = [request.id for request in self.machine.requests()]
        return self.feed(events.Answered(pick(ids, which), allow, scope, choice))

    def wait(self, seconds):
        self.now += seconds
        return self.feed(events.Ticked())

    def verdict_of(self, call):
        verdicts = [
            reply.ruling.verdict for step in self.steps for reply in step.replies if reply.call == call
        ]
        return verdicts[0] if verdicts else None


def pick(items, which):
    return items[-1 - which % len(items)] if items else "nothing"


def is_call(event):
    return isinstance(event, events.Asked | events.AskedToConfirm)


def allows(policy, kind, target):
    """To any process."""
    ruling = policy.ruling(kind, target, directory=target in ("/h", "/h/docs"), with_once=True)
    return bool(ruling and ruling.allowed)


kinds, which = st.sampled_from([READ, WRITE]), st.integers(0, 3)
files = st.sampled_from(FILES[:2]) | st.sampled_from(FILES)
places = files | st.sampled_from(["/", "/h", "/h/docs", "/h/.ssh", "/h/state"])
questions = (
    st.builds(for_file, kinds, files)
    | st.builds(for_file, st.just(WRITE), files, new=st.booleans(), moved_from=st.none() | files)
    | st.builds(listing, st.sampled_from(["/h", "/h/docs"]))
    | st.builds(search, files)
    | st.builds(Question, st.just(NETWORK), st.sampled_from(HOSTS))
)
asks = st.tuples(st.just("ask"), questions, st.none() | st.sampled_from(ASKERS))
answers = st.tuples(st.just("answer"), which, st.booleans(), st.sampled_from(Scope), st.none() | places)
others = st.one_of(
    st.just(("confirm",)),
    st.tuples(st.just("give_up"), which),
    st.tuples(st.just("wait"), st.sampled_from([1, TIMEOUT, ABANDONED_SECONDS])),
    st.tuples(
        st.just("feed"),
        st.builds(events.Allowed, kinds, places)
        | st.builds(events.Revoked, kinds, places)
        | st.builds(events.Reconfigured, st.sampled_from([(), (CONFIGURED_DENIAL,)]))
        | st.builds(events.AskersEnded, st.frozensets(st.sampled_from(ASKERS))),
    ),
)
# Rounds, so that most answers find something waiting.
rounds = st.tuples(st.lists(asks, max_size=3), st.lists(others, max_size=2), st.lists(answers, max_size=2))
scripts = st.lists(rounds, max_size=5).map(
    lambda found: [each for parts in found for part in parts for each in part]
)
thoroughly = settings(max_examples=250)


@thoroughly
@given(st.sampled_from([(), (CONFIGURED_DENIAL,)]), scripts)
def test_no_sequence_of_answers_opens_a_prohibited_path(at_first, script):
    always = {(READ, "/h/state/db"), (WRITE, "/h/state/db"), (WRITE, "/h/app/main.py"), (WRITE, FILES[2])}
    in_docs = {(kind, path) for kind, path in OPERATIONS if path.startswith("/h/docs/")}
    run, configured = Run([("feed", events.Reconfigured(at_first)), *script]), set()
    for step in run.steps:
        if isinstance(step.event, events.Reconfigured):
            configured = in_docs if step.event.grants else set()
        opened = {operation for operation in OPERATIONS if allows(step.after, *operation)}
        for reply in step.replies:
            if reply.ruling.allowed and reply.call in run.questions:
                opened.add((run.questions[reply.call].kind, run.questions[reply.call].needed))
        assert not opened & (always | configured)


@thoroughly
@given(scripts)
def test_every_held_operation_is_answered_exactly_once(script):
    run, waiting = Run([*script, ("feed", events.Closed())]), set()
    for step in run.steps:
        if is_call(step.event):
            waiting.add(step.event.call)
        elif isinstance(step.event, events.GaveUp):
            waiting.discard(step.event.call)
        for reply in step.replies:
            assert reply.call in waiting
            waiting.remove(reply.call)
    assert not waiting and not run.machine.requests()


@thoroughly
@given(scripts)
def test_an_answer_grants_no_more_than_its_prompt_said(script):
    run = Run(script)
    for step in run.steps:
        answer = step.event
        if not isinstance(answer, events.Answered) or step.effects is None:
            continue
        opened = {each for each in OPERATIONS if allows(step.after, *each) and not allows(step.before, *each)}
        for reply in step.replies:
            if reply.ruling.allowed and reply.call in run.questions:
                opened.add((run.questions[reply.call].kind, run.questions[reply.call].needed))
        [request] = [each for each in step.shown if each.id == answer.request]
        if not answer.allow or request.id.startswith("confirmation"):
            assert not opened
            continue
        named = answer.choice or request.target
        assert named in (request.target, *(choice.target for choice in request.choices))
        for kind, target in opened:
            assert kind is request.kind or (kind, request.kind) == (READ, WRITE)
            assert target == named or target.startswith(f"{named}/")
            assert ".ssh" in named or ".ssh" not in target
            assert target == named or not target.endswith(".env")
            assert not request.listing or target not in FILES


@thoroughly
@given(scripts)
def test_only_the_user_opens_anything(script):
    """Whatever the agent does, and however long it waits, no call gets more than the policy had."""
    run = Run(script)
    for step in run.steps:
        if isinstance(step.event, events.Asked | events.AskedToConfirm | events.GaveUp | events.Ticked):
            gained = {grant.target for grant in set(step.after.grants) - set(step.before.grants)}
            assert gained <= {"/h/docs/a", "/h/docs/a.tmp"}  # a file and its draft lead to each other
            assert all(
                grant.scope is Scope.ONCE for grant in step.after.grants if grant not in step.before.grants
            )
            for reply in step.replies:
                question = run.questions.get(reply.call)
                assert (
                    not reply.ruling.allowed
                    or question.needed in gained
                    or allows(step.before, question.kind, question.needed)
                )


@thoroughly
@given(st.lists(asks.filter(lambda ask: ask[2]), min_size=1, max_size=4), which)
def test_once_opens_only_what_was_asked_for_and_only_to_who_asked(asked, which):
    run = Run([*asked, ("answer", which, True, Scope.ONCE)], watching=True)
    last = run.steps[-1]
    if last.effects is None:
        return
    shown = next(step.event for step in run.steps if step.event.call == last.event.request)
    same_target = {asker for _, question, asker in asked if question.target == shown.question.target}
    for asker, opened in last.open_to.items():
        if asker not in (same_target if shown.question.kind is NETWORK else {shown.asker}):
            assert not opened
        elif not shown.question.note:  # a search asks for all of its directory
            assert {target for _, target in opened} <= {shown.question.needed}


@thoroughly
@given(scripts, kinds, places)
def test_a_revocation_leaves_nothing_of_what_it_names(script, kind, place):
    run = Run([*script, ("feed", events.Revoked(kind, place))])
    if run.steps[-1].effects is not None:
        left = [
            grant
            for grant in run.machine.grants.policy.grants
            if grant.allowed and within(grant.target, place)
        ]
        assert {grant.kind for grant in left} <= ({READ} if kind is WRITE else set())
        assert not any((kind, place) in run.open_to(asker) for asker in ASKERS)


@thoroughly
@given(scripts)
def test_nothing_waits_that_the_policy_decides(script):
    run = Run(script)
    gave_up = {step.event.call for step in run.steps if isinstance(step.event, events.GaveUp)}
    for call, question in run.questions.items():
        if call not in gave_up and not run.verdict_of(call):
            assert (
                run.machine.grants.policy.ruling(question.kind, question.needed, directory=question.directory)
                is None
            )


@thoroughly
@given(scripts)
def test_each_hold_in_the_trace_gets_one_outcome(script):
    run, open_entries = Run([*script, ("feed", events.Closed())]), set()
    for effect in (effect for step in run.steps for effect in step.effects or ()):
        if isinstance(effect, events.RecordHold):
            assert effect.request not in open_entries
            open_entries.add(effect.request)
        elif isinstance(effect, events.RecordOutcome):
            open_entries.remove(effect.request)
    assert not open_entries


@thoroughly
@given(scripts)
def test_a_refused_event_changes_nothing(script):
    run = Run([*script, ("wait", 0)])
    for step, following in zip(run.steps, run.steps[1:], strict=False):
        if step.effects is None:
            assert (following.shown, step.after) == (step.shown, step.before)


def test_allowing_a_search_does_not_open_the_credential_that_it_stopped_at():
    run = Run()
    key, note = run.ask(search("/h/.ssh/id")), run.ask(search("/h/docs/a"))
    assert run.answer(0, True) == {key: Verdict.DENIED, note: Verdict.ALLOWED}


def test_allowing_one_file_does_not_release_a_write_to_its_neighbour():
    run = Run()
    chosen, other = (run.ask(for_file(WRITE, path)) for path in FILES[:2])
    assert run.answer(0, True, choice=FILES[0]) == {chosen: Verdict.ALLOWED, other: Verdict.DENIED}


def test_a_configured_denial_holds_beside_the_users_own_for_the_same_path():
    run = Run()
    run.ask(for_file(READ, "/h/docs/a"))
    run.answer(0, False, choice="/h/docs")
    run.feed(events.Reconfigured((CONFIGURED_DENIAL,)))
    run.feed(events.Allowed(READ, "/h/docs/b"))
    assert not allows(run.machine.grants.policy, READ, "/h/docs/b")
    run.feed(events.Reconfigured(()))  # the control: the user's own denial gives way to a narrower grant
    run.feed(events.Allowed(READ, "/h/docs/b"))
    assert allows(run.machine.grants.policy, READ, "/h/docs/b")


@pytest.mark.parametrize(
    ("draft", "final", "verdict"),
    [
        ("note.tmp.4711.1700000000", "note", Verdict.ALLOWED),
        (".note.txt.Xy12Ab", "note.txt", Verdict.ALLOWED),
        ("note.tmp", "note.txt", Verdict.ALLOWED),
        ("sedAb12Cd", "note", Verdict.ALLOWED),
        ("tmpk3_x9a1z", "note", Verdict.ALLOWED),
        ("note", "taxes", None),
        ("note.tmp", "taxes", None),
        ("taxes-summary", "taxes", None),
        ("sedAb12Cd", ".env", None),
        ("sedAb12Cd", "sub/note", None),
    ],
)
def test_once_for_a_draft_reaches_the_one_file_that_it_is_a_draft_of(draft, final, verdict):
    run, draft = Run(), f"/h/docs/{draft}"
    run.ask(for_file(WRITE, draft, new=True), ASKERS[0])
    run.answer(0, True, Scope.ONCE)
    renames = [(f"/h/docs/{final}", ASKERS[1]), (f"/h/docs/{final}", ASKERS[0]), ("/h/docs/next", ASKERS[0])]
    calls = [run.ask(for_file(WRITE, path, moved_from=draft), asker) for path, asker in renames]
    is_nameless = draft.endswith("Cd") and not verdict  # its one rename is still to come
    assert list(map(run.verdict_of, calls)) == [None, verdict, Verdict.ALLOWED if is_nameless else None]


def test_once_for_a_file_reaches_new_drafts_of_it_and_no_existing_ones():
    run = Run()
    run.ask(for_file(WRITE, "/h/docs/a"), ASKERS[0])
    run.answer(0, True, Scope.ONCE)
    tries = [("a.tmp", True), ("a.tmp", False), ("a.bak", False), ("b", True)]
    calls = [run.ask(for_file(WRITE, f"/h/docs/{name}", new=new), ASKERS[0]) for name, new in tries]
    assert list(map(run.verdict_of, calls)) == [Verdict.ALLOWED, Verdict.ALLOWED, None, None]


def test_once_asks_anew_for_the_calls_that_its_request_did_not_show():
    run = Run()
    shown, other = (run.ask(for_file(WRITE, path), asker) for path, asker in zip(FILES, ASKERS, strict=False))
    assert run.answer(0, True, Scope.ONCE) == {shown: Verdict.ALLOWED}
    assert [request.id for request in run.machine.requests()] == [other]


def test_once_lasts_while_its_asker_lives():
    run, question = Run(), Question(NETWORK, HOSTS[0])
    run.ask(question, ASKERS[0])
    run.answer(0, True, Scope.ONCE)
    assert run.verdict_of(run.ask(question, ASKERS[0])) is Verdict.ALLOWED
    assert run.verdict_of(run.ask(question, ASKERS[1])) is None
    run.feed(events.AskersEnded(frozenset(ASKERS[:1])))
    assert not run.machine.grants.policy.grants


def test_once_for_an_abandoned_request_serves_the_next_try_alone():
    run, question = Run(), Question(NETWORK, HOSTS[0])
    run.ask(question)
    run.give_up(0)
    run.answer(0, True, Scope.ONCE)
    assert [run.verdict_of(run.ask(question)) for _ in range(2)] == [Verdict.ALLOWED, None]


def test_a_retry_takes_up_the_abandoned_request_and_an_old_one_is_forgotten():
    run, question = Run(), Question(NETWORK, HOSTS[0])
    first = run.ask(question)
    run.give_up(0)
    run.ask(question)
    assert [(request.id, request.held) for request in run.machine.requests()] == [(first, 1)]
    run.give_up(0)
    run.wait(ABANDONED_SECONDS - 1)
    assert [request.held for request in run.machine.requests()] == [0]
    run.wait(1)
    assert not run.machine.requests() and not run.machine.needs_ticks


def test_a_call_times_out_only_if_there_is_a_timeout():
    patient, hasty = Run(timeout=0), Run()
    [call] = {run.ask(Question(NETWORK, HOSTS[0])) for run in (patient, hasty)}
    assert (patient.wait(10**6), hasty.wait(TIMEOUT - 1), hasty.wait(1)) == ({}, {}, {call: Verdict.TIMEOUT})


def test_a_flood_of_requests_is_denied_unless_an_abandoned_one_makes_room():
    run = Run()
    calls = [run.ask(Question(NETWORK, f"{number}.example.test:443")) for number in range(MAX_REQUESTS + 1)]
    assert [run.verdict_of(call) for call in calls[-2:]] == [None, Verdict.DENIED]
    run.feed(events.GaveUp(calls[5]))
    late = run.ask(Question(NETWORK, HOSTS[0]))
    assert {request.id for request in run.machine.requests()} == {*calls[:-1], late} - {calls[5]}


def test_background_traffic_is_denied_only_to_the_agents_own_program():
    run = Run(own_program="agent", background_hosts=[HOSTS[0]])
    chains = [("agent",), ("agent", "sh", "curl")]
    calls = [run.ask(Question(NETWORK, HOSTS[0]), Asker(1, 1, chain)) for chain in chains]
    assert list(map(run.verdict_of, calls)) == [Verdict.DENIED, None]


def test_a_request_shows_no_secret_and_its_answer_still_fits():
    run = Run(secrets=[("TOKEN", "canary-token")])
    call = run.ask(for_file(READ, "/h/docs/canary-token"))
    assert "canary" not in repr(run.machine.requests())
    assert run.answer(0, True) == {call: Verdict.ALLOWED}


async def hold(desk, asker=None):
    task = asyncio.create_task(desk.approvals.decide(Question(NETWORK, HOSTS[0]), lambda: asker))
    await asyncio.sleep(0)
    return task, desk.approvals.requests()[0].id


def test_an_answer_that_cannot_be_stored_leaves_the_request_waiting(home):
    def fail(grant):
        raise UserError("The file is read-only.")

    async def story(desk):
        task, request = await hold(desk)
        remember, desk.remember = desk.remember, fail
        with pytest.raises(UserError, match="read-only"):
            desk.approvals.answer(request, True, Scope.ALWAYS, None)
        assert not desk.approvals.policy.grants
        desk.remember = remember
        desk.approvals.answer(request, True, Scope.ALWAYS, None)
        assert (await task).allowed
        assert desk.remembered == [Grant(NETWORK, HOSTS[0], True, Scope.ALWAYS)]

    asyncio.run(story(Desk(make_spec(home))))


def test_an_answer_may_cross_with_its_caller_giving_up(home):
    async def story(desk):
        task, request = await hold(desk)
        task.cancel()
        desk.approvals.answer(request, True, Scope.AGENT, None)
        await asyncio.wait([task])
        assert task.cancelled() and not desk.approvals.requests()
        assert [entry.verdict for entry in desk.trace] == [Verdict.ALLOWED]

    asyncio.run(story(Desk(make_spec(home))))


def test_once_stops_counting_the_moment_its_asker_ends(home):
    async def story(desk):
        task, request = await hold(desk, ASKERS[0])
        desk.approvals.answer(request, True, Scope.ONCE, None)
        assert (await task).allowed and desk.approvals.standing(NETWORK, HOSTS[0]).allowed
        desk.ended.add(ASKERS[0])
        assert desk.approvals.standing(NETWORK, HOSTS[0]) is None

    asyncio.run(story(Desk(make_spec(home))))


@pytest.mark.parametrize(("scope", "lasts"), [(Scope.PROJECT, True), (Scope.ALWAYS, True), (None, False)])
def test_a_stored_answer_ends_an_earlier_revocation_for_good(scope, lasts):
    kind, host = AccessKind.NETWORK, "example.test:443"
    configured = [Grant(kind, host, True, Scope.ALWAYS)]
    grants = GrantStore(BOUNDARIES, configured)
    grants.revoke(kind, host)
    if scope:
        grants.add(Grant(kind, host, True, scope))
    resumed = GrantStore(BOUNDARIES, configured, earlier=grants.policy.grants, revoked=grants.revoked)
    assert bool(resumed.policy.ruling(kind, host)) == lasts

import base64

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentdeck.api.agent import State
from agentdeck.api.trace import Event, EventType
from agentdeck.runner.status.reports import StatusReport, apply_report, parse_report, without_unfinished
from agentdeck.runner.status.rules import StateEvidence, current_command, derive_state
from agentdeck.security.sandbox.linux.processes import chain_of


def b64(text):
    return base64.b64encode(text.encode())


def records(*bodies):
    found = {}
    for body in bodies:
        found = apply_report(found, parse_report(body))
    return found


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (b"state=idle", StatusReport("idle")),
        (
            b"app=x:kind=question:state=blocked:msg=" + b64("é?"),
            StatusReport("blocked", "", "question", "é?"),
        ),
        (b"state=error:msg=" + b64("a").rstrip(b"="), StatusReport("error", message="a")),
        (b"state=idle:junk:state=working:id=build/test", StatusReport("working", "build/test")),
        (b"state=working:kind=permission", StatusReport("working")),
        (b"state=sleeping", None),
        (b"msg=" + b64("no state"), None),
        (b"state=idle:msg=!!!", None),
        (b"state=idle:msg=" + b64("\x1b[2J"), None),
        (b"state=idle:msg=" + base64.b64encode(b"\xff"), None),
        (b"state=idle:msg=" + b64("x" * 2049), None),
        (b"state=idle:title=" + b64("x" * 193), None),
        (b"state=idle:id=" + b"x" * 129, None),
        (b"state=idle:id=" + b"/".join([b"x"] * 9), None),
        (b"state=idle:pad=" + b"x" * 4096, None),
    ],
)
def test_parsing(body, expected):
    assert parse_report(body) == expected


@given(
    st.lists(st.sampled_from([b"state=", b"blocked", b":", b"msg=", b"id=", b"/"]) | st.binary(max_size=6))
)
def test_no_report_raises_or_carries_a_control(parts):
    report = parse_report(b"".join(parts))
    assert report is None or not any(ord(character) < 32 for character in (report.message or "") + report.id)


def test_clear_removes_a_record_and_those_below_it():
    start = [b"state=idle", b"state=working:id=a", b"state=working:id=a/b", b"state=working:id=ab"]
    assert list(records(*start, b"state=clear:id=a")) == ["", "ab"]
    assert records(*start, b"state=clear") == {}
    assert list(without_unfinished(records(*start))) == [""]


def test_the_least_recently_updated_record_is_dropped():
    bodies = [b"state=done:id=%d" % number for number in range(256)]
    found = records(*bodies, bodies[0], b"state=idle")
    assert len(found) == 256 and "0" in found and "1" not in found


def test_prompts_past_the_limit_push_out_the_oldest_prompt_and_nothing_else():
    found = records(b"state=working", *(b"state=blocked:id=%d" % number for number in range(20)))
    assert list(found) == ["", *map(str, range(4, 20))]


@pytest.mark.parametrize(
    ("evidence", "expected"),
    [
        (StateEvidence(records=records(b"state=working"), held=True), (State.WAITING, False)),
        (StateEvidence(records=records(b"state=idle", b"state=blocked:id=trust")), (State.WAITING, False)),
        (StateEvidence(records=records(b"state=working", b"state=done:id=part")), (State.WORKING, False)),
        (StateEvidence(records=records(b"state=done")), (State.DONE, False)),
        (StateEvidence(records=records(b"state=done"), seen=True), (State.IDLE, False)),
        (StateEvidence(records=records(b"state=error"), seen=True), (State.ERROR, False)),
        (StateEvidence(is_shell=True, runs_job=True), (State.WORKING, False)),
        (StateEvidence(is_shell=True), (State.IDLE, False)),
        (StateEvidence(looks_busy=True), (State.WORKING, True)),
        (StateEvidence(), (State.IDLE, True)),
    ],
)
def test_state(evidence, expected):
    assert derive_state(evidence) == expected


def test_the_current_command_is_no_helper_and_no_wrapper():
    lines = [
        (0, None, "claude"),
        (1, 1, "mcp-server"),
        (5, 1, "bash -c x"),
        (6, 3, "/bin/npm test"),
        (7, 4, "jest"),
    ]
    running = [
        Event(id=number, type=EventType.EXEC, time=0, parent=parent, argv=tuple(line.split()))
        for number, parent, line in lines
    ]
    assert current_command(running, last_before_turn=4) == "npm test"
    assert current_command(running[:2], last_before_turn=4) is None


def test_a_chain_leaves_out_launchers():
    programs = ["codex", "node", "/x/codex", "/proc/self/exe", "/bin/bash", "bash", "node", "curl"]
    assert chain_of(programs) == ("codex", "bash", "node", "curl")

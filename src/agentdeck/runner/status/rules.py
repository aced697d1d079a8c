"""An agent's state, from all that is known about it."""

import os.path
import shlex
from collections.abc import Mapping, Sequence

from msgspec import Struct

from agentdeck.api.agent import State
from agentdeck.api.text import shorten
from agentdeck.api.trace import Event
from agentdeck.runner.status.reports import ROOT, StatusReport

_WRAPPERS = frozenset(("sh", "bash", "dash", "zsh", "fish", "env", "time", "timeout", "nohup"))
_MAX_COMMAND_LENGTH = 120


class StateEvidence(Struct, frozen=True, kw_only=True):
    records: Mapping[str, StatusReport] = {}
    held: bool = False  # the sandbox has paused an operation
    seen: bool = False  # the user has looked since the last report
    runs_job: bool = False  # a program other than the first has the terminal
    is_shell: bool = False  # so that no job means at rest
    looks_busy: bool = False
    screen: str | None = None  # the state that a rule reads off the screen


def derive_state(evidence: StateEvidence) -> tuple[State, bool]:
    """The state, and whether it is only a guess."""
    reported = {record.state for record in evidence.records.values()}
    if evidence.held or "blocked" in reported:
        return State.WAITING, False
    if evidence.screen == "waiting":  # some dialogs open with no report
        return State.WAITING, True
    if "working" in reported:
        return State.WORKING, False
    if root := evidence.records.get(ROOT):  # a subtask's end is not the turn's
        return State.IDLE if root.state == "done" and evidence.seen else State(root.state), False
    if evidence.runs_job or evidence.is_shell:
        return State.WORKING if evidence.runs_job else State.IDLE, False
    if evidence.screen in ("working", "idle") or (evidence.screen and not evidence.looks_busy):
        return State(evidence.screen or ""), True
    return State.WORKING if evidence.looks_busy else State.IDLE, True


def describe_prompt(record: StatusReport, on_screen: str | None = None) -> str:
    wording = {"permission": "for permission", "question": "a question", "auth": "you to log in"}
    return record.message or on_screen or wording.get(record.kind or "", "for your answer")


def current_command(running: Sequence[Event], last_before_turn: int) -> str | None:
    """The outermost program of this turn that is not a mere wrapper. Older ones are the agent's helpers."""
    recent = [event for event in running if event.id > last_before_turn and event.parent is not None]
    named = [event for event in recent if os.path.basename(event.argv[0]) not in _WRAPPERS] or recent[-1:]
    if not named:
        return None
    program, *arguments = named[0].argv
    words = [os.path.basename(program), *(shorten(word, _MAX_COMMAND_LENGTH) for word in arguments[:20])]
    return shorten(shlex.join(words), _MAX_COMMAND_LENGTH)

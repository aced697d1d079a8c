"""What has become of each agent, for a user who comes back."""

import time
from collections import Counter
from collections.abc import Callable, Iterable
from enum import StrEnum

from agentdeck.api.agent import Agent, State, Status
from agentdeck.api.attention import describe_need
from agentdeck.api.evidence import Evidence, describe_end
from agentdeck.api.requests import AccessKind, Blocked

_VERBS = {
    AccessKind.READ: "reading ",
    AccessKind.WRITE: "writing to ",
    AccessKind.CREDENTIAL: "your login to ",
}
_MAX_RUNS = 3


class Outcome(StrEnum):
    """The most pressing comes first."""

    WAITING = "waiting"
    BLOCKED = "blocked"
    CUT_OFF = "cut-off"
    FAILED = "failed"
    FINISHED = "finished"
    WORKING = "working"
    IDLE = "idle"
    STOPPED = "stopped"
    LANDED = "landed"

    @property
    def words(self) -> str:
        return self.replace("-", " ")


ENDINGS = (Outcome.BLOCKED, Outcome.CUT_OFF, Outcome.FAILED, Outcome.FINISHED)  # of a turn


def outcome_of(status: Status) -> Outcome:
    state = status.state
    if state is State.WAITING:
        return Outcome.WAITING
    if status.cut_off:
        return Outcome.CUT_OFF
    if status.blocked:
        return Outcome.BLOCKED
    if state in (State.WORKING, State.STARTING):
        return Outcome.WORKING
    if status.work and status.work.landed:
        return Outcome.LANDED
    if status.stopped_by_user:
        return Outcome.STOPPED
    had_failed = state is State.STOPPED and status.stopped_in is State.ERROR
    if state is State.ERROR or had_failed or (state is State.EXITED and status.exit_code):
        return Outcome.FAILED
    if status.turn_finished or state in (State.DONE, State.EXITED):
        return Outcome.FINISHED
    return Outcome.STOPPED if state is State.STOPPED else Outcome.IDLE


def in_order(agents: Iterable[Agent]) -> list[Agent]:
    ranks = list(Outcome)
    return sorted(agents, key=lambda agent: (ranks.index(outcome_of(agent.status)), -agent.status.since))


def was_interrupted(agent: Agent) -> bool:
    """Whether it was running until a reboot, a logout, a crash or a limit, and has not been landed."""
    status = agent.status
    is_landed = bool(status.work and status.work.landed) and not status.cut_off
    is_stopped = status.state is State.STOPPED and not status.stopped_by_user
    return is_stopped and not is_landed and agent.record.branch is not None


def describe_news(agents: Iterable[Agent], since: float) -> str:
    """Such as `1 blocked, 2 finished`; empty if there is none."""
    counts = Counter(
        outcome_of(agent.status)
        for agent in agents
        if agent.status.blocked or agent.status.cut_off or agent.status.since > since
    )
    return ", ".join(f"{counts[outcome]} {outcome.words}" for outcome in ENDINGS if counts[outcome])


def describe_blocked(mark: Blocked) -> str:
    return f"blocked on {_VERBS.get(mark.kind, '')}{mark.target}"


def describe_outcome(status: Status, blocked: Callable[[Blocked], str] = describe_blocked) -> list[str]:
    """The reasons for it. They are untrusted text."""
    outcome, reasons = outcome_of(status), list(map(blocked, status.blocked))
    if outcome is Outcome.CUT_OFF:
        reasons.insert(0, f"in the middle of a turn: {status.message}")
    elif status.state is State.STOPPED and status.message:
        reasons += filter(None, (status.failure, status.message))
    elif outcome in (Outcome.WAITING, Outcome.FAILED) or status.state is State.ERROR:
        reasons.insert(0, (describe_need(status) or "").removeprefix("failed: "))
    elif status.state is State.STARTING and status.message:
        reasons.append(status.message)
    return reasons


def describe_setbacks(agent: Agent) -> list[str]:
    """What stands against its pull request."""
    request = agent.pull_request
    return [request.describe()] if request and request.needs_work else []


def describe_evidence(evidence: Evidence) -> list[tuple[str, int | None]]:
    """The project's check and the latest runs, each with its exit status."""

    def end(exit_code: int | None, ended: bool, moment: float, changed: int) -> str:
        return describe_end(exit_code, ended, time.strftime("%H:%M", time.localtime(moment)), changed)

    lines = [
        (f"{run.title} {end(run.exit_code, run.ended, run.time, run.changed_since)}", run.exit_code)
        for run in evidence.runs[:_MAX_RUNS]
    ]
    if check := evidence.check:
        ending = end(check.exit_code, True, check.time, evidence.changed_since_check)
        lines.insert(0, (f"your check {check.command} {ending}", check.exit_code))
    return lines or [("ran no test, lint or build command", None)]

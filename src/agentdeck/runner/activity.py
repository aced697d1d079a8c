"""Gathers the evidence for an agent's state from its terminal and its processes."""

import asyncio
import os
import time
from collections.abc import Callable
from contextlib import suppress

from agentdeck.config.profile import Profile
from agentdeck.model.agent import State, Status
from agentdeck.model.reports import ROOT, Report, apply_report, parse_report, without_unfinished
from agentdeck.model.requests import Kind, Request
from agentdeck.model.status import Evidence, current_command, derive_state, describe_prompt
from agentdeck.runner.approvals import new_request_id
from agentdeck.sandbox.backend import Sandbox
from agentdeck.system import procfs, tty

QUIET_SECONDS = 1.5  # of no output, after which a program is guessed to be at rest
_ECHO_SECONDS = 0.2
_FIRST_REPORT_SECONDS = 15  # how long an agent that is known to report may take to start
_PASSING_DIALOG_SECONDS = 0.3  # Claude Code opens and closes one as it starts
_LOOK_SECONDS = 0.1


class Activity:
    def __init__(
        self,
        sandbox: Sandbox,
        profile: Profile,
        master: int,
        changed: Callable[[], None],
        stirred: Callable[[], None],
    ) -> None:
        self.pid: int | None = None
        self._sandbox = sandbox
        self._profile = profile
        self._master = master
        self._changed = changed
        self._stirred = stirred
        self._loop = asyncio.get_running_loop()
        self._records: dict[str, Report] = {}
        self._prompts: dict[Report, Request] = {}
        self._reporting_job: int | None = None
        self._has_reported = self._seen = self._turn_finished = False
        self._started = self._last_output = time.monotonic()
        self._last_keystroke = 0.0
        self._turn_started = time.time()
        self._timer: asyncio.TimerHandle | None = None

    def on_output(self) -> None:
        self._stirred()
        now = time.monotonic()
        if now - self._last_keystroke > _ECHO_SECONDS:
            self._last_output = now
        if ROOT not in self._records or self._reporting_job:
            self._look_in(_LOOK_SECONDS)

    def on_input(self, data: bytes) -> None:
        if not data.endswith((b"\r", b"\x1b[13u")):
            self._last_keystroke = time.monotonic()
            return
        self._last_keystroke, self._last_output = 0.0, time.monotonic()
        self.begin_turn()

    def on_status_report(self, body: bytes) -> None:
        if not (report := parse_report(body)):
            return
        if report.id == ROOT and report.state != "idle":  # Codex follows `done` with `idle` at any key
            self._turn_finished, self._seen = report.state == "done", False
        if report.state == "working" and not self._is_in_turn():
            self._turn_started = time.time()
        self._has_reported = True
        self._reporting_job = self._foreground_job()
        self._records = apply_report(self._records, report)
        self._changed()

    def on_reset(self) -> None:
        self._records = {}
        self._changed()

    def on_title(self, title: str) -> None:
        pass

    def begin_turn(self) -> None:
        """The user has sent something, so the last turn's outcome is old news."""
        root = self._records.get(ROOT)
        if root and root.state in ("done", "error"):
            self._records = apply_report(self._records, Report("idle"))
        self._turn_finished = False
        self._changed()

    def mark_seen(self) -> None:
        self._seen = True
        self._changed()

    def observe(self, *, held: bool) -> Status:
        job = self._foreground_job()
        if self._reporting_job and job != self._reporting_job:
            self._records, self._reporting_job = without_unfinished(self._records), None
        records, prompts = self._settled_records()
        is_shell = self._profile.status == "jobs"
        if job and not self._reporting_job and is_shell:  # an earlier job's reports say nothing of this one
            records = {
                key: record for key, record in records.items() if record.state in ("working", "blocked")
            }
        must_guess = ROOT not in records and not is_shell and not job
        state, guessed = derive_state(
            Evidence(
                records=records,
                held=held,
                seen=self._seen,
                runs_job=bool(job),
                is_shell=is_shell,
                looks_busy=must_guess and self._looks_busy(),
            )
        )
        if guessed and state is State.WORKING:
            self._look_in(QUIET_SECONDS / 3)
        busy = state in (State.WORKING, State.WAITING)
        return Status(
            state=state,
            since=0,
            guessed=guessed,
            turn_finished=self._turn_finished,
            sandbox_pid=self.pid,
            command=current_command(self._sandbox.tracer.running(), self._turn_started) if busy else None,
            message=records[ROOT].message if ROOT in records else None,
            requests=prompts,
        )

    def _is_in_turn(self) -> bool:
        return any(
            record.state in ("working", "blocked") and key == ROOT for key, record in self._records.items()
        )

    def _settled_records(self) -> tuple[dict[str, Report], tuple[Request, ...]]:
        """The records, but for a dialog that may yet close by itself, and a request for each prompt."""
        now = time.time()
        self._prompts = {
            record: self._prompts.get(record)
            or Request(id=new_request_id(), kind=Kind.AGENT, target=describe_prompt(record), since=now)
            for record in self._records.values()
            if record.state == "blocked"
        }
        passing = [
            record
            for record, request in self._prompts.items()
            if not record.kind and 0 <= now - request.since < _PASSING_DIALOG_SECONDS
        ]
        if passing:
            self._look_in(_LOOK_SECONDS)
        records = {
            key: Report("working", key) if record in passing else record
            for key, record in self._records.items()
        }
        return records, tuple(request for record, request in self._prompts.items() if record not in passing)

    def _foreground_job(self) -> int | None:
        with suppress(OSError):
            if (group := os.tcgetpgrp(self._master)) not in (0, self.pid):
                return group
        return None

    def _looks_busy(self) -> bool:
        now = time.monotonic()
        if (
            self._profile.status == "reports"
            and not self._has_reported
            and now - self._started < _FIRST_REPORT_SECONDS
        ):
            return True
        if now - self._last_output < QUIET_SECONDS:
            return True
        # A full-screen program shows when it works. A plain one works unless it waits for a line.
        return tty.reads_lines(self._master) and not any(
            map(procfs.reads_stdin, self._sandbox.processes.pids())
        )

    def _look_in(self, seconds: float) -> None:
        if self._timer and self._timer.when() <= self._loop.time() + seconds:
            return
        if self._timer:
            self._timer.cancel()
        self._timer = self._loop.call_later(seconds, self._look)

    def _look(self) -> None:
        self._timer = None
        self._changed()

"""Gathers the evidence for an agent's state from its terminal and its processes.

From the most exact to the least, that is: its status reports, its window title or progress bar, the job
that has the terminal, the last lines of its screen, and whether it prints or waits for input.
`rules.derive_state` weighs them, and marks a state that rests on the last two as a guess. An agent at rest
sets no timer.
"""

import os
import re
import time
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from agentdeck.api.agent import State, Status
from agentdeck.api.requests import AccessKind, Request
from agentdeck.config.profile import Profile
from agentdeck.profiles.state_rules import RuleMatch, common_screens, match_rules
from agentdeck.runner.status.reports import ROOT, StatusReport, apply_report, parse_report, without_unfinished
from agentdeck.runner.status.rules import StateEvidence, current_command, derive_state, describe_prompt
from agentdeck.security.approvals import new_request_id
from agentdeck.security.sandbox.backend import Sandbox
from agentdeck.system import tty
from agentdeck.system.linux import procfs
from agentdeck.system.throttle import Throttle

QUIET_SECONDS = 1.5  # of no output, after which a program is guessed to be at rest
_ECHO_SECONDS = 0.2
_FIRST_REPORT_SECONDS = 15  # how long an agent that is known to report may take to start
_SLOWEST_START_SECONDS = 120  # until it takes the terminal over, on a loaded machine
_PASSING_DIALOG_SECONDS = 0.3  # Claude Code opens and closes one as it starts
_LOOK_SECONDS = 0.1
_SLOWEST_LOOK_SECONDS = 15
_SCAN_SECONDS = 0.3  # after output, until the screen is read
_TITLE_SECONDS = 0.3  # a title may say "at rest" for a moment between two steps
_INTERRUPTS = (b"\x1b", b"\x03", b"\x1b[27u", b"\x1b[27;1u", b"\x1b[99;5u")
_BACKSPACES = (b"\x7f", b"\x08", b"\x1b[127u")
_NOT_TEXT = re.compile(rb"\x1b\[[0-?]*[@-~]|\x1bO.|[\x00-\x20\x7f]")
_KEPT_BYTES = 200
_GUESSED_PROMPT = StatusReport("blocked", "(screen)")


class Activity:
    def __init__(
        self,
        sandbox: Sandbox,
        profile: Profile,
        master: int,
        changed: Callable[[], None],
        on_output: Callable[[], None],
    ) -> None:
        self.pid: int | None = None
        self.last_input = 0.0
        self.turns = 0
        self.last_typed = b""  # the last few characters, but for answers to its prompts
        self.read_screen: Callable[[], str] = str
        self._sandbox = sandbox
        self._profile = profile
        self._master = master
        self._changed = changed
        self._forward_output = on_output
        self._records: dict[str, StatusReport] = {}
        self._prompts: dict[StatusReport, Request] = {}
        self._reporting_job: int | None = None
        self._has_reported = self._seen = self._turn_finished = False
        self._started = self._last_output = time.monotonic()
        self._last_keystroke = 0.0
        self._last_before_turn = 0
        self._next_look = Throttle(changed)
        self._next_scan = Throttle(self._scan)
        self._title_settled = Throttle(self._come_to_rest)
        self._screen: RuleMatch | None = None
        self._interrupted = self._guessed_busy = False
        self._is_loading = False  # its first title says "at rest", but its screen does not yet
        self._failure: str | None = None

    @property
    def reads_lines(self) -> bool:
        return tty.reads_lines(self._master)

    @property
    def takes_messages(self) -> bool:
        """Whether a program that reports its state has the terminal. A shell would run the text."""
        return ROOT in self._records and (self._profile.status != "jobs" or bool(self._reporting_job))

    @property
    def is_starting(self) -> bool:
        """An agent that is known to say when it is ready has not, and what is typed now may be discarded."""
        if self._has_reported or self._profile.status not in ("reports", "progress"):
            return False
        age = time.monotonic() - self._started
        if self.reads_lines:
            return age < _SLOWEST_START_SECONDS and not self._waits_for_a_line()
        return age < (_SLOWEST_START_SECONDS if self._is_loading else _FIRST_REPORT_SECONDS)

    def own_prompt(self, *, by_screen: bool = True) -> str | None:
        """What it asks at this very moment. The screen is ahead of any report."""
        reading = match_rules(self._profile.screens or common_screens(), self.read_screen())
        dialog = reading if by_screen and reading and reading.state == "waiting" else None
        blocked = next((record for record in self._records.values() if record.state == "blocked"), None)
        if blocked or dialog:
            return describe_prompt(blocked or _GUESSED_PROMPT, dialog and dialog.text)
        return None

    def begin(self, pid: int) -> None:
        """What came before on the terminal was the set-up command's."""
        self.pid, self._records, self._screen = pid, {}, None
        self._started = self._last_output = time.monotonic()
        self._mark_start_of_turn()

    def on_output(self) -> None:
        self._forward_output()
        now = time.monotonic()
        if now - self._last_output > QUIET_SECONDS:
            self._guessed_busy = False  # its next look may be far off
        if now - self._last_keystroke > _ECHO_SECONDS:
            self._last_output = now
        if (ROOT not in self._records and not self._guessed_busy) or self._reporting_job:
            self._next_look.request(_LOOK_SECONDS)
        if self._root_state() != "working" or self._has_only_signs:
            self._next_scan.request(_SCAN_SECONDS)

    def on_input(self, data: bytes) -> None:
        self.last_input = time.monotonic()
        if data in _BACKSPACES:
            self.last_typed = self.last_typed.decode(errors="ignore")[:-1].encode()
        elif not self._prompts:
            self.last_typed = (self.last_typed + _NOT_TEXT.sub(b"", data[-_KEPT_BYTES:]))[-_KEPT_BYTES:]
        self._interrupted |= data.startswith(_INTERRUPTS[1:]) or data == _INTERRUPTS[0]
        if not data.endswith((b"\r", b"\x1b[13u")):
            self._last_keystroke = time.monotonic()
            return
        self._last_keystroke, self._last_output = 0.0, time.monotonic()
        self._sandbox.catch_up()  # the message may name a file that the user has just made
        self.begin_turn()

    def on_status_report(self, body: bytes) -> None:
        if report := parse_report(body):
            self._take(report)

    def fail(self, sentence: str) -> None:
        """Shown as an error until the user next presses Enter."""
        self._failure = sentence
        self._changed()

    def _take(self, report: StatusReport) -> None:
        if report.id == ROOT and report.state != self._root_state():
            self._screen = None
            self._next_scan.request(_SCAN_SECONDS)
        if report.id == ROOT and report.state != "idle":  # Codex follows `done` with `idle` at any key
            self._turn_finished, self._seen = report.state == "done", False
        if report.state == "working" and not self._is_in_turn():
            self.turns += 1
            self._mark_start_of_turn()
        self._has_reported, self._is_loading = True, False
        self._reporting_job = self._foreground_job()
        self._records = apply_report(self._records, report)
        self._changed()

    def on_reset(self) -> None:
        self._records = {}
        self._changed()

    def on_title(self, title: str) -> None:
        if reading := match_rules(self._profile.titles, title):
            self._follow(reading)

    def on_progress(self, shown: bool) -> None:
        if self._profile.status == "progress":
            self._follow(RuleMatch("working" if shown else "idle", None))

    @property
    def _has_only_signs(self) -> bool:
        """A title or a progress bar, which say less than reports do."""
        return bool(self._profile.titles) or self._profile.status == "progress"

    def _follow(self, reading: RuleMatch) -> None:
        if reading.state == "idle":
            self._title_settled.request(_TITLE_SECONDS)
            return
        self._title_settled.cancel()
        state = "blocked" if reading.state == "waiting" else reading.state
        if state != self._root_state():
            self._take(StatusReport(state, ROOT, "permission" if state == "blocked" else None, reading.text))

    def begin_turn(self) -> None:
        """The user has sent something, so the last turn's outcome is old news."""
        root = self._records.get(ROOT)
        if root and root.state in ("done", "error"):
            self._records = apply_report(self._records, StatusReport("idle"))
        self._turn_finished = self._interrupted = False
        self._failure = self._screen = None
        self._next_scan.request(_SCAN_SECONDS)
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
            StateEvidence(
                records=records,
                held=held,
                seen=self._seen,
                runs_job=bool(job),
                is_shell=is_shell,
                looks_busy=must_guess and self._looks_busy(),
                screen=self._screen.state if self._screen and not self._reports_work() else None,
            )
        )
        self._guessed_busy = guessed and state is State.WORKING and not self._screen
        if self._guessed_busy:
            # It may start to read with no sign, but that grows less likely the longer it is silent.
            silent = time.monotonic() - self._last_output
            self._next_look.request(min(max(QUIET_SECONDS, silent) / 3, _SLOWEST_LOOK_SECONDS))
        if self._failure and state is not State.WAITING:
            state, guessed = State.ERROR, False
        busy = state in (State.WORKING, State.WAITING)
        return Status(
            state=state,
            since=0,
            guessed=guessed,
            turn_finished=self._turn_finished,
            sandbox_pid=self.pid,
            command=current_command(self._sandbox.processes.running(), self._last_before_turn)
            if busy
            else None,
            message=self._failure or (records[ROOT].message if ROOT in records else None),
            requests=prompts,
        )

    def _mark_start_of_turn(self) -> None:
        self._last_before_turn = max((event.id for event in self._sandbox.processes.running()), default=0)

    def _root_state(self) -> str | None:
        return self._records[ROOT].state if ROOT in self._records else None

    def _is_in_turn(self) -> bool:
        return self._root_state() in ("working", "blocked")

    def _reports_work(self) -> bool:
        """So that the screen has nothing to add. A title may say "working" behind a dialog."""
        working = any(record.state == "working" for record in self._records.values())
        return working and not self._has_only_signs

    def _scan(self) -> None:
        signs = self._profile.screens or common_screens()
        if (reading := match_rules(signs, self.read_screen())) != self._screen:
            self._screen = reading
            self._changed()
        # A progress bar says nothing until the first turn.
        is_silent = self._profile.status == "progress" and not self._root_state()
        if is_silent and reading and reading.state == "idle":
            self._follow(reading)
        elif self._is_loading:
            self._come_to_rest()

    def _come_to_rest(self) -> None:
        """A title does not say how a turn ended. The user's keys and the screen do."""
        reading = match_rules(self._profile.screens, self.read_screen())
        can_look_ready = any(rule.state == "idle" for rule in self._profile.screens)
        if not self._has_reported and can_look_ready and (not reading or reading.state == "working"):
            self._is_loading = True
        elif self._root_state() == "working" and not self._interrupted:
            failed = reading and reading.state == "error"
            self._take(
                StatusReport("error", message=reading.text) if reading and failed else StatusReport("done")
            )
        elif self._root_state() in (None, "working", "blocked"):
            self._take(StatusReport("idle"))

    def _settled_records(self) -> tuple[dict[str, StatusReport], tuple[Request, ...]]:
        """The records, but for a dialog that may yet close by itself, and a request for each prompt."""
        now = time.monotonic()
        blocked = [record for record in self._records.values() if record.state == "blocked"]
        dialog = self._screen if self._screen and self._screen.state == "waiting" else None
        if dialog and not blocked and not self._reports_work():
            blocked = [_GUESSED_PROMPT]
        self._prompts = {
            record: replace(
                self._prompts.get(record)
                or Request(
                    id=new_request_id(), kind=AccessKind.AGENT, target="", since=time.time(), uptime=now
                ),
                target=describe_prompt(record, dialog and dialog.text),
                note="A guess, from its screen." if record is _GUESSED_PROMPT else None,
            )
            for record in blocked
        }
        passing = [
            record
            for record, request in self._prompts.items()
            if not record.kind
            and record is not _GUESSED_PROMPT
            and now - request.uptime < _PASSING_DIALOG_SECONDS
        ]
        if passing:
            self._next_look.request(_LOOK_SECONDS)
        records = {
            key: StatusReport("working", key) if record in passing else record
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
        is_due = self._profile.status == "reports" and not self._has_reported
        if (
            is_due and now - self._started < _FIRST_REPORT_SECONDS
        ) or now - self._last_output < QUIET_SECONDS:
            return True
        # A full-screen program shows when it works. A plain one works unless it waits for a line.
        return self.reads_lines and not self._waits_for_a_line()

    def _waits_for_a_line(self) -> bool:
        return any(map(procfs.reads_stdin, self._sandbox.processes.pids()))

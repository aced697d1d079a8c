"""Keeps an agent's copy of a login and the user's own in step.

A refresh token often works once, so whoever refreshes must tell all the others. The user's file is the
meeting point: each runner writes its agent's refresh there, and brings in whatever appears there.
"""

import asyncio
import os
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from agentdeck.api.requests import AccessKind, Ruling, Verdict
from agentdeck.profiles.login_files import LoginFiles, StoredLogin, is_plain
from agentdeck.security.approvals import Approvals
from agentdeck.security.policy.events import Question
from agentdeck.security.policy.hosts import host_matches, normalise_target
from agentdeck.system.linux.inotify import Change, Watcher
from agentdeck.system.linux.nofollow import closing_fd, make_dirs
from agentdeck.system.throttle import Throttle

CONTACT_SECONDS = 600  # how long after reaching the login host an agent's new tokens may come from it
_RACE_SECONDS = 60  # an agent that loses a race to refresh throws its login away soon after
_SETTLE_SECONDS = 0.3  # a new login is written to several files
_POLL_SECONDS = 5  # only where inotify has run out, or the disk takes nothing


class LoginSync:
    def __init__(self, files: LoginFiles, approvals: Approvals) -> None:
        self.files = files
        self._approvals = approvals
        self._hosts = list(map(normalise_target, files.login.hosts))
        self._contact = self._passed_in = -float("inf")
        self._outdated: deque[dict[str, Any]] = deque(maxlen=16)
        self._refused: dict[str, Any] | None = None
        self._asking: asyncio.Task[None] | None = None
        inside, outside = files.read_inside(), files.read_outside()
        self._shared = inside.tokens if inside else {}  # what both sides had last
        self._account = inside.account if inside else None
        # It has a login of its own, which neither replaces the user's nor is replaced by it.
        self._has_own_login = bool(
            self._shared and outside and self._shared != outside.tokens and self._account != outside.account
        )
        self._logged_out = False
        self.failure: str | None = None  # of the last sync
        if outside and outside.tokens and not self._has_own_login:
            self.sync()

    def reached(self, target: str) -> None:
        if any(host_matches(host, target) for host in self._hosts):
            self._contact = time.monotonic()

    def sync(self) -> None:
        inside, outside = self.files.read_inside(), self.files.read_outside()
        earlier, self.failure = self.failure, None
        if not inside or not outside or self._has_own_login:
            return
        try:
            if inside.tokens == outside.tokens:
                self._agree(inside.tokens)
            elif outside.tokens and (outside.tokens != self._shared or self._has_fallen_behind(inside)):
                self.files.pass_in(outside)
                self._account = outside.account or self._account
                self._agree(outside.tokens)
                self._passed_in = time.monotonic()
            elif not inside.tokens:
                self._logged_out = True
            elif inside.tokens not in (self._shared, self._refused) and not self._asking:
                self._consider(inside, outside)
        except OSError as error:
            self.failure = f"the login could not be passed on: {error.strerror or error}"
            if self.failure != earlier:
                self._record(Verdict.DENIED, self.failure)

    def _has_fallen_behind(self, inside: StoredLogin) -> bool:
        lost_a_race = not inside.tokens and time.monotonic() - self._passed_in < _RACE_SECONDS
        return lost_a_race or inside.tokens in self._outdated

    def _agree(self, tokens: dict[str, Any]) -> None:
        if self._shared and tokens != self._shared:
            self._outdated.append(self._shared)
        self._shared, self._logged_out = tokens, False

    def _consider(self, inside: StoredLogin, outside: StoredLogin) -> None:
        if time.monotonic() - self._contact > CONTACT_SECONDS:
            self._refuse(inside, "the agent changed its login without reaching the login host")
        elif not all(map(is_plain, inside.tokens.values())):
            self._refuse(inside, "the agent's new login does not look like tokens")
        elif outside.tokens and not self._logged_out and inside.account == self._account:
            # Another agent may have been quicker. The next sync then brings its login in.
            with suppress(FileExistsError):
                self._pass_out(inside.tokens, outside.tokens, "a refreshed login")
                self._agree(inside.tokens)
        else:
            self._asking = asyncio.create_task(self._ask_about(inside, replaces=bool(outside.tokens)))

    async def _ask_about(self, inside: StoredLogin, *, replaces: bool) -> None:
        self._has_own_login = True
        question = Question(
            AccessKind.WRITE,
            str(self.files.outside),
            intent="pass its new login out",
            note="If you have just logged in in its pane, allow this to use that login everywhere.",
            warning="It would replace your login. Deny it if you did not log in yourself."
            if replaces
            else None,
        )
        allowed = await self._approvals.confirm(question)
        self._asking = None
        if allowed:
            details = {key: value for key, value in inside.details.items() if is_plain(value)}
            try:
                self._pass_out(inside.tokens | details, None, "a new login")
            except OSError as error:
                self._record(Verdict.DENIED, f"the login could not be passed on: {error.strerror or error}")
                return
            self._has_own_login, self._account = False, inside.account
            self._agree(inside.tokens)
            self.sync()

    def _pass_out(self, fields: dict[str, Any], replacing: dict[str, Any] | None, what: str) -> None:
        backup = self.files.pass_out(fields, replacing=replacing)
        self._record(
            Verdict.ALLOWED, f"passed out {what}" + (f"; the old one is in {backup}" if backup else "")
        )

    def _refuse(self, inside: StoredLogin, reason: str) -> None:
        self._refused = inside.tokens
        self._record(Verdict.DENIED, reason)

    def _record(self, verdict: Verdict, reason: str) -> None:
        self._approvals.log(AccessKind.WRITE, str(self.files.outside), Ruling(verdict, reason))


class LoginWatcher:
    """Syncs each login when one of its two files changes."""

    def __init__(self, logins: Sequence[LoginSync]) -> None:
        self._logins = logins
        self._names = {path.name for login in logins for path in (login.files.inside, login.files.outside)}
        self._next_sync = Throttle(self._sync)
        self._watcher = Watcher(self._on_change)
        self._watch()

    def reached(self, target: str) -> None:
        for login in self._logins:
            login.reached(target)

    def close(self) -> None:
        """Syncs once more, since the agent may have refreshed as it ended."""
        self._next_sync.cancel()
        self._watcher.close()
        for login in self._logins:
            login.sync()

    def _watch(self) -> None:
        try:
            for login in self._logins:
                with closing_fd(make_dirs(login.files.inside.parent)) as inside:
                    self._watcher.watch(inside)
                with (
                    suppress(FileNotFoundError),
                    closing_fd(os.open(login.files.outside.parent, os.O_PATH)) as outside,
                ):
                    self._watcher.watch(outside)
        except OSError:
            self._next_sync.request(_POLL_SECONDS)

    def _on_change(self, change: Change) -> None:
        if change.name in self._names or not change.name:
            self._next_sync.request(_SETTLE_SECONDS)

    def _sync(self) -> None:
        for login in self._logins:
            login.sync()
        self._watch()  # a directory may have been replaced
        if any(login.failure for login in self._logins):
            self._next_sync.request(_POLL_SECONDS)

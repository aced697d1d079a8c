"""Keeps an agent's copy of each login like the user's own, and offers the user one that was made in its pane.

Refreshes do not come through here: `security/credentials/refresh.py` writes those to the user's file. From
there they reach every running agent, as does a new login, or a logout.
"""

import asyncio
import os
import time
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from agentdeck.api.agent import NoticeCode
from agentdeck.api.requests import AccessKind, Ruling, Verdict
from agentdeck.config.profile import Profile
from agentdeck.profiles.login_files import LoginFiles, StoredLogin, is_plain, logins_of
from agentdeck.runner.tokens_inside import TokensInside
from agentdeck.security.approvals import Approvals
from agentdeck.security.credentials.keyring import Keyring
from agentdeck.security.credentials.refresh import OwnLogin, Refresher, turn_at
from agentdeck.security.credentials.tokens import PLACEHOLDER
from agentdeck.security.network.gateway import Unreachable
from agentdeck.security.policy.events import Question
from agentdeck.security.spec import Observer, SandboxSpec
from agentdeck.system.linux.inotify import Change, Watcher
from agentdeck.system.nofollow import closing_fd, make_dirs
from agentdeck.system.throttle import Throttle

_SETTLE_SECONDS = 0.3  # a new login is written to several files
_POLL_SECONDS = 5  # only where inotify has run out, or the disk takes nothing


def _record(approvals: Approvals, file: Path, allowed: bool, reason: str) -> None:
    approvals.log(AccessKind.WRITE, str(file), Ruling(Verdict.ALLOWED if allowed else Verdict.DENIED, reason))


class LoginSync:
    def __init__(self, files: LoginFiles, refresher: Refresher, approvals: Approvals) -> None:
        self.files = files
        self.failure: str | None = None  # of the last sync
        self._refresher = refresher
        self._approvals = approvals
        self._passed: dict[str, Any] | None = None  # the user's tokens, when they were last passed in
        self._asking: asyncio.Task[None] | None = None
        files.is_closed = lambda: bool(approvals.policy.prohibition(AccessKind.READ, str(files.outside)))
        with suppress(OSError):
            self._take_out_own_token()
        self.sync()

    def sync(self) -> None:
        earlier, self.failure = self.failure, None
        try:
            self.files.save_again()
            inside, outside = self.files.read_inside(), self.files.read_outside()
            if inside and outside:
                self._follow(inside, outside)
        except OSError as error:
            self.failure = f"the login could not be passed on: {error.strerror or error}"
            if self.failure != earlier:
                _record(self._approvals, self.files.outside, False, self.failure)

    def _follow(self, inside: StoredLogin, outside: StoredLogin) -> None:
        token = self._first_token(inside)
        own = self._refresher.own.get(token)
        if own and not own.became:
            if not own.asked and not self._asking and set(own.sites) & set(self.files.sites):
                self._asking = asyncio.create_task(self._offer(own, inside, replaces=bool(outside.tokens)))
        elif outside.tokens != self._passed:
            if outside.tokens:
                if inside.tokens != self.files.shown(outside.tokens):
                    self.files.pass_in(outside)
            elif inside.tokens and (self._passed or PLACEHOLDER in token):
                self.files.log_out_inside()
            self._passed = outside.tokens

    def _first_token(self, login: StoredLogin) -> str:
        return str(next(iter(login.tokens.values()), ""))

    def _take_out_own_token(self) -> None:
        """An agent of an earlier version may hold the real token of a login that the user does not have."""
        inside, outside = self.files.read_inside(), self.files.read_outside()
        key = self.files.login.tokens[0]
        if not inside or not outside or not self.files.sites or not isinstance(inside.tokens.get(key), str):
            return
        if PLACEHOLDER not in inside.tokens[key] and (
            not outside.tokens or inside.account != outside.account
        ):
            own = OwnLogin(self.files.sites, {"refresh_token": inside.tokens[key]}, time.time(), asked=True)
            self.files.write_inside({key: self._refresher.keep(own)})

    async def _offer(self, own: OwnLogin, inside: StoredLogin, *, replaces: bool) -> None:
        question = Question(
            AccessKind.WRITE,
            str(self.files.outside),
            intent="pass its new login out",
            note="If you have just logged in in its pane, allow this to use that login everywhere.",
            warning="It would replace your login. Deny it if you did not log in yourself."
            if replaces
            else None,
        )
        if await self._approvals.confirm(question):
            details = {key: value for key, value in inside.details.items() if is_plain(value)}
            try:
                async with turn_at(self.files), self._refresher.own_turn:
                    tokens = self.files.tokens_in(own.answer, own.time)
                    backup = self.files.pass_out(tokens | details, replacing=None)
                    own.became, own.answer = self.files.stem, {}
                reason = "passed out a new login" + (f"; the old one is in {backup}" if backup else "")
            except (OSError, Unreachable) as error:
                reason = f"the login could not be passed on: {error}"
            _record(self._approvals, self.files.outside, bool(own.became), reason)
        own.asked, self._asking = True, None
        self._refresher.save_own()
        if own.became:
            with suppress(OSError):  # its account is the new one already, which the user's files may not know
                self.files.write_inside(self.files.shown(tokens))
        self.sync()


class LoginWatcher:
    """Gives the keyring its logins, and syncs each when one of its two files changes.

    It also tells the user of a lasting token that has got inside.
    """

    def __init__(
        self,
        profile: Profile,
        spec: SandboxSpec,
        own_file: Path,
        keyring: Keyring,
        approvals: Approvals,
        observer: Observer,
    ) -> None:
        def record(file: Path, allowed: bool, reason: str) -> None:
            _record(approvals, file, allowed, reason)
            self._next_sync.request()  # in case it could not be saved

        logins = logins_of(profile, spec.private_home)
        keyring.logins = refresher = Refresher(logins, keyring.tokens.issuers, own_file, record)
        self._logins = [LoginSync(files, refresher, approvals) for files in logins]
        self._inside = TokensInside(profile, spec.private_home, spec.seeds)
        self._observer = observer
        self._told: str | None = None
        self._names = {path.name for path in (*self._inside.files, *(files.outside for files in logins))}
        self._next_sync = Throttle(self._sync)
        self._watcher = Watcher(self._on_change)
        self._watch()
        self._tell_of_tokens_inside()

    def close(self) -> None:
        self._next_sync.cancel()
        self._watcher.close()
        for login in self._logins:
            with suppress(OSError):
                login.files.save_again()
        self._tell_of_tokens_inside()  # a command that only logs in ends as soon as it has saved the token

    def _watch(self) -> None:
        try:
            for directory in {file.parent for file in self._inside.files}:
                with closing_fd(make_dirs(directory)) as inside:
                    self._watcher.watch(inside)
            for login in self._logins:
                with (
                    suppress(FileNotFoundError),
                    closing_fd(os.open(login.files.outside.parent, os.O_PATH)) as outside,
                ):
                    self._watcher.watch(outside)
        except OSError:
            self._next_sync.request(_POLL_SECONDS)

    def _on_change(self, change: Change) -> None:
        if not change.name or any(fnmatch(change.name, name) for name in self._names):
            self._next_sync.request(_SETTLE_SECONDS)

    def _sync(self) -> None:
        for login in self._logins:
            login.sync()
        self._watch()  # a directory may have been replaced
        self._tell_of_tokens_inside()
        if any(login.failure for login in self._logins):
            self._next_sync.request(_POLL_SECONDS)

    def _tell_of_tokens_inside(self) -> None:
        """The notice stays if the token is deleted, since the agent may have kept it."""
        if (notice := self._inside.notice()) and notice != self._told:
            self._observer.retract(self._told or "")
            self._observer.notice(NoticeCode.CREDENTIALS, notice)
            self._told = notice

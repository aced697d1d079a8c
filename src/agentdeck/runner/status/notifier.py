"""Tells the user, once, that an agent needs them. It lives in the runner so that it works while detached."""

import html
import logging
import os
import subprocess
import threading
from collections.abc import Sequence
from contextlib import suppress

from agentdeck.api.agent import AgentRecord, State, Status
from agentdeck.api.attention import describe_need
from agentdeck.api.errors import UserError
from agentdeck.api.text import printable, shorten
from agentdeck.config.schema import Notify
from agentdeck.runner.terminal.session import TerminalSession
from agentdeck.system.programs import find_program
from agentdeck.system.throttle import RateLimit, Throttle

SETTLE_SECONDS = 0.5  # agents pass through states that are gone before anyone could act on them
_MAX_BODY = 200

log = logging.getLogger(__name__)


class Notifier:
    def __init__(self, record: AgentRecord, settings: Notify, session: TerminalSession) -> None:
        self._record = record
        self._settings = settings
        self._session = session
        self._need: State | None = None
        self._notified: State | None = None
        # If the agent still needs the user when the limit lifts, they are notified then.
        self._notifying = Throttle(self._notify, RateLimit(burst=10, gap=30))

    def status_changed(self, status: Status) -> None:
        self._status = status
        need = status.state if describe_need(status) else None
        if need is self._need:
            return
        notified = self._notified
        self._need, self._notified = need, None
        self._notifying.cancel()
        if need and not need.ended:
            self._notifying.request(SETTLE_SECONDS)
        elif need and notified not in (State.DONE, State.ERROR):
            self._notify()  # at once: the runner is about to exit

    def _notify(self) -> None:
        self._notified = self._need
        if self._session.watched:
            return
        self._notifying.limit.take_turn()
        title = f"agentdeck: {self._record.name}"
        body = shorten(printable(describe_need(self._status) or ""), _MAX_BODY)
        attached = self._session.alert(title, body)
        if self._settings.desktop == "always" or (self._settings.desktop == "detached" and not attached):
            with suppress(UserError):
                # Notification servers read the body as markup.
                self._run(
                    [find_program("notify-send"), "--app-name=agentdeck", "--", title, html.escape(body)]
                )
        if self._settings.command:
            program, *arguments = self._settings.command
            self._run(
                [os.path.expanduser(program), *arguments],
                AGENTDECK_NAME=self._record.name,
                AGENTDECK_REPO=self._record.repo,
                AGENTDECK_STATE=self._status.state.value,
                AGENTDECK_MESSAGE=body,
            )

    def _run(self, command: Sequence[str], **variables: str) -> None:
        try:
            process = subprocess.Popen(
                command, cwd="/", env=os.environ | variables, stdin=subprocess.DEVNULL, start_new_session=True
            )
        except OSError as error:
            log.warning("cannot run the notification command: %s", error)
        else:
            threading.Thread(target=process.wait, daemon=True).start()

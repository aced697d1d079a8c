"""Passes queued messages to the agent, one for each turn, once it is at rest."""

import asyncio
import logging
import time
from collections.abc import Callable

from agentdeck.api.errors import UserError
from agentdeck.runner.status.activity import Activity
from agentdeck.runner.terminal.messenger import Messenger, NotSent, NotShown
from agentdeck.store.agent_dir import AgentDir
from agentdeck.store.review_notes import editing_notes, read_notes
from agentdeck.system.throttle import Throttle

_QUIET_SECONDS = 3.0  # since the last key: the user may be typing, or a turn about to begin
_RETRY_SECONDS = 1.0

log = logging.getLogger(__name__)


class Outbox:
    """It never waits for the lock of the notes, since a frozen client may hold it."""

    def __init__(self, directory: AgentDir, changed: Callable[[], None]) -> None:
        self.count = 0
        self._directory = directory
        self._changed = changed
        self._next_offer = Throttle(changed)
        self._sending: asyncio.Task[None] | None = None
        self._dropped_at = -1.0  # the time of the last input, when the program last dropped a message

    def reload(self) -> None:
        try:
            self.count = len(read_notes(self._directory).outbox)
        except (UserError, OSError) as error:
            self.count = 0
            log.warning("could not read the outbox: %s", error)
        self._changed()

    def offer(self, activity: Activity, messenger: Messenger, *, at_rest: bool, surely: bool) -> None:
        """Call it whenever the agent's state has been looked at.

        Unless an agent has `surely` got the terminal, only the user's own words go: a shell would run them.
        """
        self._next_offer.cancel()
        if not at_rest or self._sending or activity.last_input == self._dropped_at:
            return
        wait = activity.last_input + _QUIET_SECONDS - time.monotonic()
        if wait > 0 or messenger.holds_a_draft:
            self._next_offer.request(wait if wait > 0 else _RETRY_SECONDS)
            return
        try:
            # Written back unchanged: what could not be struck off, as on a full disk, would be sent twice.
            with editing_notes(self._directory, wait=False) as notes:
                due = [text for text in notes.outbox if surely or text in notes.own_words]
        except (UserError, OSError):  # it stays queued, which the user sees
            self._next_offer.request(_RETRY_SECONDS)
            return
        if due:
            self._sending = asyncio.create_task(self._send(due[0], activity, messenger))

    async def _send(self, text: str, activity: Activity, messenger: Messenger) -> None:
        try:
            await messenger.send(text)
            await self._strike_off(text)
        except NotSent as error:
            activity.fail(str(error))
            await self._strike_off(text)
        except NotShown as error:
            activity.fail(f"A message stays queued. {error}")
            self._dropped_at = activity.last_input
        except UserError:
            await asyncio.sleep(_RETRY_SECONDS)
        finally:
            self._sending = None
            self.reload()

    async def _strike_off(self, text: str) -> None:
        while True:
            try:
                with editing_notes(self._directory, wait=False) as notes:
                    for messages in (notes.outbox, notes.own_words):
                        if text in messages:
                            messages.remove(text)
                return
            except (UserError, OSError):
                await asyncio.sleep(_RETRY_SECONDS)

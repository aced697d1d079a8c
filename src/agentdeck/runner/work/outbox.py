"""Types the user's review messages into the agent, once it is surely at rest."""

import logging
import time
from collections.abc import Callable

from agentdeck.api.errors import UserError
from agentdeck.store.agent_dir import AgentDir
from agentdeck.store.review_notes import editing_notes, read_notes
from agentdeck.system.throttle import Throttle

_QUIET_SECONDS = 3.0  # since the last key: the user may be typing, or a turn about to begin
_RETRY_SECONDS = 1.0

log = logging.getLogger(__name__)


class Outbox:
    def __init__(self, directory: AgentDir, changed: Callable[[], None]) -> None:
        self.count = 0
        self._directory = directory
        self._changed = changed
        self._next_offer = Throttle(changed)

    def reload(self) -> None:
        try:
            self.count = len(read_notes(self._directory).outbox)
        except (UserError, OSError) as error:
            self.count = 0
            log.warning("could not read the outbox: %s", error)
        self._changed()

    def offer(self, at_rest: bool, last_input: float, send: Callable[[str], None]) -> None:
        """Call it whenever the agent's state has been looked at."""
        self._next_offer.cancel()
        if not at_rest:
            return
        wait = last_input + _QUIET_SECONDS - time.monotonic()
        if wait > 0:
            self._next_offer.request(wait)
            return
        try:
            self._deliver(send)
            self.count = 0
        except (UserError, OSError):  # it stays queued, which the user sees
            self._next_offer.request(_RETRY_SECONDS)

    def _deliver(self, send: Callable[[str], None]) -> None:
        """It never waits for the lock, since a frozen client may hold it."""
        with editing_notes(self._directory, wait=False):
            pass  # a message that could not be struck off, as on a full disk, would be sent twice
        with editing_notes(self._directory, wait=False) as notes:
            if notes.outbox:
                send("\n\n".join(notes.outbox))
                notes.outbox = []

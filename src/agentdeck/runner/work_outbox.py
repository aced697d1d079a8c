"""Types the user's review messages into the agent, once it is surely at rest."""

import asyncio
import logging
from collections.abc import Callable

from agentdeck.model.errors import UserError
from agentdeck.store.agent_dir import AgentDir
from agentdeck.store.review_notes import editing_notes, read_notes

log = logging.getLogger(__name__)


class Outbox:
    def __init__(self, directory: AgentDir, changed: Callable[[], None]) -> None:
        self.count = 0
        self._directory = directory
        self._changed = changed
        self._timer: asyncio.TimerHandle | None = None

    def reload(self) -> None:
        try:
            self.count = len(read_notes(self._directory).outbox)
        except (UserError, OSError) as error:
            log.warning("could not read the outbox: %s", error)
        self._changed()

    def offer(self, wait: float | None, send: Callable[[str], None]) -> None:
        """`wait` is how long until the agent can take a message, or None if that is not in sight."""
        if self._timer:
            self._timer.cancel()
        if wait:
            self._timer = asyncio.get_running_loop().call_later(wait, self._changed)
        elif wait is not None:
            self.count = 0
            try:
                with editing_notes(self._directory) as notes:
                    if notes.outbox:
                        send("\n\n".join(notes.outbox))
                        notes.outbox = []
            except (UserError, OSError) as error:
                log.warning("could not deliver a message: %s", error)

"""Keeps an agent's usage and last answer current, from its feed and its conversation's file.

The file is read only after the agent has drawn something.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from agentdeck.api.agent import AgentRecord, Status
from agentdeck.api.usage import Usage
from agentdeck.config.profile import Profile
from agentdeck.profiles.conversations import conversation_id, latest_conversation
from agentdeck.profiles.usage import FileTally, UsageTally

_INTERVAL_SECONDS = 1.0
_QUICK_LOOKS, _QUICK_SECONDS = 8, 0.1  # an agent may write its answer down just after it has reported
_SEARCH_EVERY = 10  # looks, while the known file grows; a search is dearer than reading on


class UsageMeter:
    def __init__(
        self,
        profile: Profile,
        record: AgentRecord,
        private_home: Path | None,
        last_run: Status | None,
        changed: Callable[[], None],
    ) -> None:
        self.conversation = last_run.conversation if last_run else None
        self._earlier = last_run.usage if last_run else Usage()
        self._earlier_answer = last_run.last_answer if last_run else None
        self._profile = profile
        self._search = lambda: latest_conversation(profile, record, private_home)
        self._changed = changed
        self._fed = UsageTally(profile.usage)
        self._file: FileTally | None = None
        self._from_file = Usage()
        self._looks_to_search = 0
        self._has_news = False
        self._finishing = False
        self._hurry = asyncio.Event()
        self._quick_looks = 0
        self._looking: asyncio.Task[None] | None = None

    @property
    def usage(self) -> Usage:
        return self._fed.usage.over(self._from_file).over(self._earlier)

    @property
    def last_answer(self) -> str | None:
        return self._fed.answer or (self._file.answer if self._file else None) or self._earlier_answer

    def on_record(self, record: object) -> None:
        """A line of the feed."""
        if identifier := conversation_id(self._profile, record):
            self._enter(identifier)
        self._fed.add(record)
        self._changed()
        self.on_output()

    def on_turn(self) -> None:
        """The user may have begun another conversation."""
        self._looks_to_search = 0

    def on_end_of_turn(self) -> None:
        """Whoever waits for that wants the answer next."""
        self._hurry.set()
        self._quick_looks = _QUICK_LOOKS
        self.on_output()

    def on_output(self) -> None:
        self._has_news = True
        if self._profile.conversation.files and not self._looking:
            self._looking = asyncio.create_task(self._look_while_active())

    async def finish(self) -> None:
        """Reads what the agent wrote last."""
        self._finishing = True
        self.on_turn()
        self.on_end_of_turn()
        if self._looking:
            await self._looking

    async def _look_while_active(self) -> None:
        try:
            while self._has_news:
                pause = _QUICK_SECONDS if self._quick_looks else _INTERVAL_SECONDS
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._hurry.wait(), pause)
                self._quick_looks = max(self._quick_looks - 1, 0)
                self._has_news, is_last = bool(self._quick_looks), self._finishing
                self._hurry.clear()
                await self._look()
                if is_last:
                    return
        finally:
            self._looking = None

    async def _look(self) -> None:
        self._looks_to_search -= 1
        if self._looks_to_search < 0 and (found := await asyncio.to_thread(self._search)):
            self._looks_to_search = _SEARCH_EVERY
            if not self._file or self._file.file != found.file:
                self._enter(found.id)
                self._file = FileTally(self._profile.usage, found.file)
        if tally := self._file:
            with suppress(OSError):
                if await asyncio.to_thread(tally.read_on):
                    self._has_news = True
            self._from_file = tally.usage
            self._changed()

    def _enter(self, conversation: str) -> None:
        if self.conversation not in (None, conversation):
            self._earlier, self._fed = Usage(), UsageTally(self._profile.usage)
        self.conversation = conversation

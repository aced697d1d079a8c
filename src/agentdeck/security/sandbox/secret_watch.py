"""Has the user's own files in a running sandbox searched for secrets again, whenever they change."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from agentdeck.api.agent import NoticeCode
from agentdeck.security.sandbox.backend import Sandbox
from agentdeck.security.spec import Observer
from agentdeck.system.linux.inotify import ENTRIES, MODES
from agentdeck.system.linux.path_watcher import PathWatcher
from agentdeck.system.throttle import RateLimit, Throttle

_SETTLE_SECONDS = 0.02  # an editor saves in several steps
_POLL_SECONDS = 3  # where inotify cannot help
_REST = 10  # times as long as a search took


class SecretWatch:
    def __init__(self, sandbox: Sandbox, observer: Observer, search: Callable[[], Awaitable[None]]) -> None:
        self._sandbox, self._observer, self._search = sandbox, observer, search
        self._next = Throttle(self._begin, RateLimit(credit=2))
        self._watcher = PathWatcher(lambda: self._next.request(_SETTLE_SECONDS), ENTRIES | MODES)
        self._looking: asyncio.Task[None] | None = None
        self._told: set[str] = set()

    def start(self, delay: float) -> None:
        self._tell(set(self._sandbox.searched().gaps))
        if self._sandbox.searched().paths:
            self._next.request(delay)

    async def close(self) -> None:
        """A search that has begun mounts things, so it has to end before the sandbox does."""
        while self._looking and not self._looking.done():
            self._next.cancel()
            await asyncio.wait([self._looking])
        self._next.cancel()
        self._watcher.close()

    def _begin(self) -> None:
        if self._looking and not self._looking.done():
            self._next.request(_SETTLE_SECONDS)
        else:
            self._looking = asyncio.create_task(self._look())

    async def _look(self) -> None:
        """Watches before it looks, so that no change falls in between."""
        before, began = self._sandbox.searched(), time.monotonic()
        is_watched = self._watcher.watch(before.paths, before.folders)
        failure = None
        try:
            await self._search()
        except OSError as error:
            failure = f"A secret that you added to {error.filename} could not be withheld: {error.strerror}."
        now = self._sandbox.searched()
        self._tell({*now.gaps, *filter(None, [failure])})
        self._next.limit.take_turn(min((time.monotonic() - began) * _REST, _POLL_SECONDS))
        if not (now.paths <= before.paths and now.folders <= before.folders):
            self._next.request()
        elif failure or not is_watched:
            self._next.request(_POLL_SECONDS)

    def _tell(self, sentences: set[str]) -> None:
        for sentence in self._told - sentences:
            self._observer.retract(sentence)
        for sentence in sorted(sentences - self._told):
            self._observer.notice(NoticeCode.CREDENTIALS, sentence)
        self._told = sentences

"""Blocking work, done in threads while the dashboard goes on."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, TypeVar

from agentdeck.api.errors import UserError

T = TypeVar("T")
StartTask = Callable[[Coroutine[Any, Any, None]], object]  # on the event loop; its failure is a crash


@dataclass
class Progress:
    label: str
    detail: str = ""  # the latest word from the work


def ignore(_: object) -> None:
    """For a failure, or news, that the user need not hear of."""


class Jobs:
    """Each has a thread of its own: in a pool, a few long ones would hold up all the others."""

    def __init__(
        self, start_task: StartTask, complain: Callable[[str], None], on_finished: Callable[[], None]
    ) -> None:
        self.start_task = start_task
        self._complain = complain
        self._on_finished = on_finished
        self._to_finish: dict[threading.Thread, Progress | None] = {}
        self._last_in_lane: dict[str, threading.Thread] = {}
        self.shown: list[Progress] = []

    def run(
        self,
        work: Callable[[], T],
        then: Callable[[T], object] | None = None,
        otherwise: Callable[[str], object] | None = None,
        label: str | Progress | None = None,
        *,
        lane: str | None = None,
        may_abandon: bool = False,
    ) -> None:
        """With a label, the header shows that it is going on. Jobs of one lane run one after another."""
        progress = Progress(label) if isinstance(label, str) else label
        outcome: Future[T] = Future()
        outcome.set_running_or_notify_cancel()

        earlier = self._last_in_lane.get(lane) if lane else None

        def perform() -> None:
            if earlier:
                earlier.join()
            try:
                outcome.set_result(work())
            except BaseException as error:
                outcome.set_exception(error)

        async def attend() -> None:
            try:
                result = await asyncio.wrap_future(outcome)
            except (UserError, OSError) as error:
                (otherwise or self._complain)(str(error))
            else:
                if then:
                    then(result)
            self._to_finish.pop(thread, None)
            self.shown = [each for each in self.shown if each is not progress]
            self._on_finished()

        thread = threading.Thread(target=perform, daemon=may_abandon)
        thread.start()
        if lane:
            self._last_in_lane[lane] = thread
        if not may_abandon:
            self._to_finish[thread] = progress
        if progress:
            self.shown.append(progress)
        self.start_task(attend())

    def finish(self, tell: Callable[[str], None]) -> None:
        """Blocks. For when the dashboard has closed: a start or a merge is not left half done."""
        for thread, progress in self._to_finish.items():
            if progress and thread.is_alive():
                tell(progress.label)
            thread.join()

"""Textual's application, fitted to a program that reads its own input and paces its own frames."""

import asyncio
import logging
import sys
from collections.abc import Coroutine
from functools import partial
from pathlib import Path
from typing import Any

from textual import events
from textual.app import App
from textual.worker import WorkerFailed

from agentdeck.tui.engine.compositing import WholeLineScreen
from agentdeck.tui.engine.driver import OuterTerminal

_RESIZE_SECONDS = 0.02

log = logging.getLogger(__name__)


class Application(App[None]):
    ENABLE_COMMAND_PALETTE = False
    # Places come from the layout, and colours from the theme. This says only what lies over what.
    CSS = """
    Screen {
        layers: panes sidebar guide dialog toast;
        overflow: hidden hidden;
    }
    """

    def __init__(self, log_path: Path | None) -> None:
        super().__init__(driver_class=partial(OuterTerminal, log_path=log_path), ansi_color=True)  # type: ignore[arg-type]
        self.crash: BaseException | None = None
        self.outer: OuterTerminal | None = None  # None while it is closed, and without a real terminal
        self.is_open = False

    def start_task(self, work: Coroutine[Any, Any, None]) -> None:
        """A timer can still fire while the application closes. What it asks for is then dropped."""
        if self._loop:
            self.run_worker(work)
        else:
            work.close()

    # For the subclass.

    async def prepare(self) -> None:
        """The first frame waits for this."""

    def opened(self) -> None:
        """There is a screen to add canvases to."""

    def first_frame_shown(self) -> None:
        """There is time now for what the first frame did not need."""

    def resized(self) -> None:
        """The outer terminal has a new size."""

    def frame_ended(self) -> None:
        """Textual has written a frame, which waits for the cursor to be placed."""

    def closed(self) -> None:
        """Nothing is drawn any more."""

    # Textual's events.

    def get_default_screen(self) -> WholeLineScreen:
        return WholeLineScreen()

    async def on_mount(self) -> None:
        asyncio.get_running_loop().set_exception_handler(self._callback_failed)
        await self.prepare()
        self.outer = self._driver if isinstance(self._driver, OuterTerminal) else None
        self.is_open = True
        self.opened()

    def on_ready(self) -> None:
        self.first_frame_shown()

    def on_resize(self, event: events.Resize) -> None:
        if event.size == self.screen.outer_size:
            self.screen.refresh()  # it may have been smaller meanwhile, and lost what it showed
        # Textual leaves this to a timer that it skips when the machine is busy, and then never resizes again.
        asyncio.get_running_loop().call_later(_RESIZE_SECONDS, self._check_resize)
        self.resized()

    def on_unmount(self) -> None:
        self.is_open = False
        self.outer = None
        self.closed()

    def _callback_failed(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        """Input and frames are handled in plain callbacks, where Textual would not see a failure."""
        error = context.get("exception")
        if self.is_open and isinstance(error, Exception):
            self._handle_exception(error)
        else:
            log.warning("%s", context["message"], exc_info=error)

    # Private methods of Textual's, overridden.

    def _begin_update(self) -> None:
        if self.outer:
            self.outer.begin_update()

    def _end_update(self) -> None:
        self.frame_ended()

    def _handle_exception(self, error: Exception) -> None:
        self.crash = self.crash or (error.error if isinstance(error, WorkerFailed) else error)
        super()._handle_exception(error)

    def _fatal_error(self) -> None:
        """In place of Textual's report, which prints local variables: `launch` writes a log."""
        self._close_messages_no_wait()

    def _print(self, text: str, stderr: bool = False) -> None:
        """Textual catches what Python prints, and would drop it. The real stderr leads to the log."""
        if sys.__stderr__:
            sys.__stderr__.write(text)

"""Completes the text of a field, from candidates that are looked up in the background."""

from collections.abc import Callable
from functools import partial

from agentdeck.tui.context import Context
from agentdeck.tui.engine.line_editor import LineEditor

LookUp = Callable[[str], list[str]]  # blocks


class Completer:
    """For one visit to one field."""

    def __init__(
        self,
        ctx: Context,
        editor: LineEditor,
        look_up: LookUp,
        on_found: Callable[[], None],
        *,
        is_list: bool,
    ) -> None:
        """In a list, commas part the entries, and the last one is completed."""
        self._ctx, self._editor, self._look_up, self._on_found = ctx, editor, look_up, on_found
        self._is_list = is_list
        self._text_on_arrival = editor.text
        self._found_for: str | None = None
        self._found: list[str] = []
        self._looking = False

    @property
    def _typed(self) -> str:
        text = self._editor.text
        return (text.rpartition(",")[2] if self._is_list else text).lstrip()

    @property
    def _is_behind(self) -> bool:
        return self._found_for != self._typed

    @property
    def _is_touched(self) -> bool:
        return bool(self._typed) and self._editor.text != self._text_on_arrival

    @property
    def is_awaited(self) -> bool:
        """Whether `take` cannot tell yet what to do."""
        return self._is_touched and self._is_behind

    @property
    def candidates(self) -> list[str]:
        return [each for each in self._found if each != self._found_for]

    @property
    def best(self) -> str | None:
        """What `take` would write. A text that is whole, or that the user has not touched, is left alone."""
        if self._is_behind or not self._is_touched or self._typed in self._found:
            return None
        return next(iter(self._found), None)

    def take(self) -> bool:
        if best := self.best:
            self._editor.replace(self._editor.text.removesuffix(self._typed) + best)
        return bool(best)

    def follow(self) -> None:
        """Call it when the text may have changed."""

        def found(typed: str, candidates: list[str]) -> None:
            self._found_for, self._found, self._looking = typed, candidates, False
            self.follow()
            self._on_found()

        if self._is_behind and not self._looking:
            typed, self._looking = self._typed, True
            self._ctx.jobs.run(
                partial(self._look_up, typed),
                partial(found, typed),
                lambda _: found(typed, []),
                may_abandon=True,
            )

"""Types messages into an agent: the first task, what `send` is given, and all that was queued.

It keeps two things true. A message never answers the agent's own prompt, where Enter would approve.
And a message arrives, or its sender is told.

A program with an input box gets the text as a paste, which no dialog takes for keys. Enter follows once
the text shows, since the program may be busy or may have discarded it. Agents take an Enter that comes too
soon for a new line, so it is pressed again for as long as the text stays in front of the cursor.
"""

import asyncio
import re
import time
from collections.abc import Callable
from typing import Protocol

from agentdeck.api.errors import UserError
from agentdeck.api.text import shorten
from agentdeck.runner.terminal.session import TerminalSession

_DELIVERY_SECONDS = 25  # less than a client waits for its reply
_ECHO_SECONDS = 8
_PROMPT_LAG_SECONDS = 1  # an agent reports a little late that its prompt has been answered
_BEFORE_ENTER_SECONDS = 0.2  # Codex takes an Enter within 120 ms for part of the paste
_ENTER_SECONDS = 2
_MAX_ENTERS = 4
_LOOK_SECONDS = 0.05
_LONGEST_LINE = 4095  # the kernel drops the rest of a line that is read whole
_ENDING = 12  # characters by which a text is known, when it may be wrapped or too tall for its box
_DRAFT_ENDING = 3

_ONE_KEY = re.compile(r"(?:\x1b\[[0-?]*[@-~]|\x1bO.|\x1b?.)?", re.DOTALL)
_CONTROL_KEY = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")
_PASTE_NOTE = re.compile(r"\[[^\[\]]{0,40}(?:past(?:e|ing)|image)[^\[\]]{0,60}\]", re.IGNORECASE)
_LAYOUT = re.compile(r"[\s\u2500-\u259f]+")


class Recipient(Protocol):
    turns: int  # how many it has begun
    last_typed: bytes

    @property
    def is_starting(self) -> bool: ...
    @property
    def reads_lines(self) -> bool: ...
    def own_prompt(self, *, by_screen: bool = True) -> str | None: ...


class NotTyped(UserError):
    """The agent is as it was, so the message can be tried again."""


class NotShown(UserError):
    """The program has dropped the text, or a part of it."""


class NotSent(UserError):
    """The text is in the agent's input box."""


def is_one_key(text: str, enter: bool) -> bool:
    return not text or (not enter and bool(_ONE_KEY.fullmatch(text)))


class Messenger:
    def __init__(self, name: str, terminal: TerminalSession, agent: Recipient) -> None:
        self._name = name
        self._terminal = terminal
        self._agent = agent
        self._one_at_a_time = asyncio.Lock()
        self._deadline = 0.0

    @property
    def holds_a_draft(self) -> bool:
        """Whether what was typed last still stands before the cursor, so that a message would join it."""
        line = _squeezed(self._terminal.text_before_cursor().rpartition("\n")[2])
        typed = self._agent.last_typed.decode(errors="ignore")[-_DRAFT_ENDING:]
        return bool(typed and line.endswith(typed)) or _ends_with_note(line)

    async def send(self, text: str, *, enter: bool = True, must_show: bool = False) -> None:
        """With `must_show`, even a program that takes no pastes gets no Enter unless it shows the text."""
        agent, terminal = self._agent, self._terminal
        deadline = time.monotonic() + _DELIVERY_SECONDS
        async with self._one_at_a_time:
            self._deadline = deadline
            if not await self._until(lambda: not agent.is_starting, _DELIVERY_SECONDS - _ECHO_SECONDS):
                raise NotTyped(f"{self._name} is still starting, so nothing was typed. Use --queue.")
            # Where lines are read, `n` and Enter is one answer. In a menu, the Enter would choose `Yes`.
            if not (agent.reads_lines and _ONE_KEY.fullmatch(text)):
                await self._refuse_at_prompt()
            if agent.reads_lines and max(map(len, re.split(rb"[\r\n]", _encoded(text)))) > _LONGEST_LINE:
                raise NotShown(f"It was not sent: this program reads lines of at most {_LONGEST_LINE} bytes.")
            is_keys = not text.strip() or _CONTROL_KEY.search(text)
            if must_show or (enter and terminal.takes_pastes and not agent.reads_lines and not is_keys):
                await self._submit(text)
            else:
                terminal.type_text(text, enter)

    async def _refuse_at_prompt(self) -> None:
        await self._until(lambda: not self._agent.own_prompt(), _PROMPT_LAG_SECONDS)
        if prompt := self._agent.own_prompt():
            raise NotTyped(
                f"{self._name} shows a prompt of its own ({shorten(prompt, 80)}), which this text would"
                " answer. Use --queue to send it afterwards, or --keys to type it all the same."
            )

    async def _submit(self, text: str) -> None:
        agent, terminal = self._agent, self._terminal
        draft = _Draft(terminal, text)
        terminal.paste(_encoded(text))
        if not await self._until(draft.shows, _ECHO_SECONDS):
            raise NotShown(
                f"The text was typed, but {self._name} does not show it in full, so it was not sent."
                " Check its pane."
            )
        await asyncio.sleep(_BEFORE_ENTER_SECONDS)
        draft.find_cursor()
        turns = agent.turns

        def is_taken() -> bool:
            return agent.turns > turns or not draft.is_at_cursor()

        for attempt in range(_MAX_ENTERS):
            if agent.own_prompt(by_screen=not draft.is_at_cursor()):  # the text itself may read like one
                raise NotSent(
                    f"{self._name} opened a prompt of its own just then, so the message was not sent."
                    " Answer that, then press Enter in its pane."
                )
            if not attempt or not terminal.has_unread_input:
                terminal.type_text("", enter=True)
            if await self._until(is_taken, _ENTER_SECONDS):
                return
        raise NotSent(f"{self._name} shows the message, but has not taken it. Press Enter in its pane.")

    async def _until(self, condition: Callable[[], bool], seconds: float) -> bool:
        deadline = min(time.monotonic() + seconds, self._deadline)
        while not condition():
            if time.monotonic() > deadline:
                return False
            await asyncio.sleep(_LOOK_SECONDS)
        return True


class _Draft:
    """A text in a program's input box, as far as the screen tells. Make it before the text is typed."""

    def __init__(self, terminal: TerminalSession, text: str) -> None:
        self._terminal = terminal
        self._top = terminal.scrollback_rows
        self._text = _squeezed(text)
        self._pasted = terminal.takes_pastes
        # A paste comes whole or not at all, so either end stands for it.
        self._signs = [self._text[:_ENDING], self._text[-_ENDING:]] if self._pasted else [self._text]
        self._before = self._count()
        self._before_cursor = self._up_to_cursor()
        self._ending: str | None = None

    def shows(self) -> bool:
        if any(now > before for now, before in zip(self._count(), self._before, strict=True)):
            return True
        return self._pasted and self._ends_at_cursor() and self._up_to_cursor() != self._before_cursor

    def find_cursor(self) -> None:
        """Some programs draw their own, and leave the terminal's elsewhere."""
        if self._pasted and self._ends_at_cursor():
            self._ending = self._up_to_cursor()[-_ENDING:]

    def is_at_cursor(self) -> bool:
        """A line editor stops taking pastes once it has handed its line over."""
        if not self._ending or not self._terminal.takes_pastes:
            return False
        return self._up_to_cursor().endswith(self._ending)

    def _ends_at_cursor(self) -> bool:
        shown = self._up_to_cursor()
        return _ends_with_note(shown) or shown.endswith(self._text[-_ENDING:])

    def _up_to_cursor(self) -> str:
        return _squeezed(self._terminal.text_before_cursor())

    def _count(self) -> list[int]:
        shown = _squeezed(self._terminal.text_from(self._top))
        return [len(_PASTE_NOTE.findall(shown)), *map(shown.count, self._signs)]


def _ends_with_note(text: str) -> bool:
    return any(note.end() == len(text) for note in _PASTE_NOTE.finditer(text))


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _squeezed(text: str) -> str:
    """Programs wrap and frame their input."""
    return _LAYOUT.sub("", text)

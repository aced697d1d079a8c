"""Messages about the terminals that a runner owns."""

from agentdeck.api.protocol.base import Message
from agentdeck.api.screen import Colors, Cursor, Modes, Row

AGENT_TERMINAL = 0


class TerminalMessage(Message, kw_only=True):
    terminal: int = AGENT_TERMINAL


class ReadScreen(TerminalMessage):
    history: bool = False


class ScreenText(TerminalMessage):
    text: str


class View(TerminalMessage):
    """Asks for `Frame`s, and is sent again when the pane changes. The viewer last active sets the size."""

    cols: int
    rows: int
    focused: bool = False
    in_view: bool = True  # false while the user is in another window
    colors: Colors | None = None


class Frame(TerminalMessage):
    """The rows that changed. With `confirm`, only the echo of a key follows until `FrameShown`."""

    cols: int
    rows: int
    changed: dict[int, Row]
    cursor: Cursor
    modes: Modes
    confirm: bool = True


class FrameShown(TerminalMessage):
    pass


class Keys(TerminalMessage):
    data: bytes


class Paste(TerminalMessage):
    data: bytes


class Mouse(TerminalMessage):
    code: int  # button, modifier and motion bits, as in an SGR mouse report
    x: int  # from 0
    y: int
    released: bool = False


class ReadHistory(TerminalMessage):
    """Replied to with `History`: the screen, or with `older` the rows above those last sent."""

    older: bool = False


class History(TerminalMessage):
    rows: list[Row]
    more: bool


class ClipboardOffer(TerminalMessage):
    """The program wants this on the clipboard. Only the user can put it there."""

    text: str


class Hangup(TerminalMessage):
    """Ends a shell, as closing its window would. Refused for the agent's own terminal."""


class TerminalClosed(TerminalMessage):
    pass


class WatchAlerts(TerminalMessage):
    """Asks for `Alert`s. They go to one client only: the one that asked last."""


class Alert(TerminalMessage):
    title: str
    body: str

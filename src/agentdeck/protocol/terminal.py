"""Messages about the terminals that a runner owns."""

from agentdeck.protocol.base import Message

AGENT_TERMINAL = 0


class TerminalMessage(Message, kw_only=True):
    terminal: int = AGENT_TERMINAL


class ReadScreen(TerminalMessage):
    history: bool = False


class ScreenText(TerminalMessage):
    text: str

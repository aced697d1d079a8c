"""Sequences that ask the outer terminal for the user's attention."""

import os

from agentdeck.api.text import printable
from agentdeck.config.schema import Notify


def alert_sequence(settings: Notify, title: str, body: str) -> str:
    title, body = (printable(text).replace(";", ",") for text in (title, body))
    sequence = ""
    if settings.terminal:
        if os.environ.get("KITTY_WINDOW_ID") or os.environ.get("LC_TERMINAL") == "iTerm2":
            sequence = f"\x1b]9;{title} {body}\x1b\\"
        else:
            sequence = f"\x1b]777;notify;{title};{body}\x1b\\"
        if os.environ.get("TMUX"):
            sequence = "\x1bPtmux;" + sequence.replace("\x1b", "\x1b\x1b") + "\x1b\\"
    return sequence + "\a" * settings.bell

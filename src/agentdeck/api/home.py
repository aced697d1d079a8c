"""An agent's private home, compared with how it began."""

from msgspec import Struct


class HomeChange(Struct):
    path: str
    change: str  # added, changed or deleted


class Home(Struct):
    changes: list[HomeChange]
    absent: list[str]  # in the user's home, but not shown to the agent

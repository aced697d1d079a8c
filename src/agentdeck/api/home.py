"""An agent's private home, compared with how it began."""

from msgspec import Struct


class HomeChange(Struct):
    path: str
    change: str  # added, changed or deleted


class Withheld(Struct, frozen=True):
    """A secret that was left out of the agent's copy of a file."""

    path: str
    line: int
    name: str  # of the variable or the setting, or else the kind of secret


class Learned(Struct, frozen=True):
    """A file of the user's memory for an agent CLI, as it would be with what one agent has added."""

    name: str  # in the agent's home
    path: str  # of the user's own
    before: str | None  # None if the user has no such file
    after: str
    agents: str  # the agent's own version

    def changed_lines(self) -> list[str]:
        """Each with `+` or `-` before it, and with invisible characters spelled out."""
        from difflib import unified_diff

        lines = list(unified_diff((self.before or "").split("\n"), self.after.split("\n"), n=0, lineterm=""))
        return [_spelled_out(line.expandtabs().removesuffix("\r")) for line in lines[2:] if line[0] != "@"]


class Home(Struct):
    changes: list[HomeChange]
    absent: list[str]  # in the user's home, but not shown to the agent
    withheld: list[Withheld] = []


def _spelled_out(text: str) -> str:
    """A model also reads the characters that take up no room."""
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)

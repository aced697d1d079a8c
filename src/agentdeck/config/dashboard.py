"""The settings that shape the dashboard: `[keys]` and `[notify]`."""

from typing import Literal

from msgspec import Struct

Keys = dict[str, str | list[str]]


class Notify(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    bell: bool = True
    terminal: bool = False  # the terminal's own notification
    desktop: Literal["never", "detached", "always"] = "detached"
    command: tuple[str, ...] = ()

"""The settings that shape the dashboard: `[keys]` and `[notify]`."""

from msgspec import Struct

Keys = dict[str, str | list[str]]


class Notify(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    bell: bool = True

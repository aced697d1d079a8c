"""The shape of an `[agents.NAME]` table, and of the built-in profiles."""

from msgspec import Struct


class Profile(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    title: str = ""
    command: tuple[str, ...] = ()

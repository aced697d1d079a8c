from enum import StrEnum

from msgspec import Struct


class Level(StrEnum):
    OK = "ok"
    WARNING = "warning"  # agents run, with less protection or comfort
    PROBLEM = "problem"  # agents cannot start


class Finding(Struct, frozen=True):
    check: str
    status: Level
    detail: str
    fix: str | None = None

"""Marks the values that mean something only together with the machine that they come from.

`client/translation.py` finds them by these types, in every argument, result and event.
"""

from enum import Enum
from typing import Annotated


class Relative(Enum):
    KEY = "key"
    MACHINE = "machine"
    MOMENT = "moment"
    UPTIME = "uptime"


Key = Annotated[str, Relative.KEY]  # an agent's or a request's; on another machine it ends in `@MACHINE`
Where = Annotated[str | None, Relative.MACHINE]  # a machine's name, or None for this one
Moment = Annotated[float, Relative.MOMENT]  # seconds by the wall clock
Uptime = Annotated[float, Relative.UPTIME]  # seconds by the monotonic clock


def machine_of(key: str) -> str | None:
    """A key of this machine's ends in `.NAME`, and no machine's name has a dot."""
    _, at, name = key.rpartition("@")
    return name if at and "." not in name else None

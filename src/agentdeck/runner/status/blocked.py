"""Remembers the requests that nobody answered, since the inbox forgets them."""

import time
from collections.abc import Iterable

from agentdeck.api.requests import MAX_BLOCKED, Blocked, Request, Verdict
from agentdeck.api.trace import Event


def after_event(marks: tuple[Blocked, ...], event: Event, requests: Iterable[Request]) -> tuple[Blocked, ...]:
    """A mark goes once its target is asked about or decided again. `requests` are the recent ones."""
    about = event.type.value, event.target
    others = tuple(mark for mark in marks if (mark.kind.value, mark.target) != about)
    if event.verdict not in (Verdict.TIMEOUT, Verdict.CANCELLED):
        return others
    for request in requests:
        if (request.kind.value, request.target) == about:
            return (*others, Blocked.of(request, time.time(), event.verdict))[-MAX_BLOCKED:]
    return marks

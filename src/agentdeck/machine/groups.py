"""Tells which agents have one task: the same words, from the same starting point.

So a task that is given again later, say with another model, joins its group. The same words on another commit
or for a pull request are another task, and keeping one of a group must never remove that.
"""

import dataclasses
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from agentdeck.api.errors import UserError
from agentdeck.git.repository import resolve_base
from agentdeck.machine.create import Plan
from agentdeck.system.paths import sha256


def grouped(plans: Sequence[Plan]) -> list[Plan]:
    """For agents that start together."""
    names = [plan.record.name for plan in plans]
    return [
        dataclasses.replace(plan, record=replace(plan.record, group=_group(plan, names))) for plan in plans
    ]


def _group(plan: Plan, names: Sequence[str]) -> str | None:
    """With no words, only agents that start together have one task."""
    request, words = plan.request, (plan.request.prompt or "").strip()
    if request.branch or request.pull_request or (not words and len(names) == 1):
        return None
    with suppress(UserError):  # the start says what is wrong with its base
        start = request.after or resolve_base(plan.repository, request.base)[0]
        facts = (
            words or names,
            start,
            plan.record.subdirectory,
            sorted(each.repo for each in plan.record.others),
        )
        return str(sha256(ascii(facts).encode()).hexdigest()[:12])
    return None

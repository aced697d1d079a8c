"""Restates values as they cross to or from another machine, whose keys and clocks are its own."""

from collections.abc import Callable
from functools import cache, partial
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from agentdeck.api.agent import Agent, AgentRecord
from agentdeck.api.fleet import Clock
from agentdeck.api.relative import Relative
from agentdeck.client import restating

Changes = dict[Relative | type, Callable[[Any], Any]]  # that of a type follows those of its fields
_Step = Callable[[Any, Changes], Any]


def inward(machine: str, ahead: Clock) -> Changes:
    """`ahead` says how far its clocks are ahead of ours. What it calls itself counts for nothing."""
    return {
        Relative.KEY: lambda key: f"{key}@{machine}",
        Relative.MACHINE: lambda _: machine,
        Relative.MOMENT: lambda moment: moment - ahead.time,
        Relative.UPTIME: lambda uptime: uptime - ahead.uptime,
        AgentRecord: partial(restating.record_here, machine),
        Agent: partial(restating.agent_here, machine),
    }


def outward(machine: str, ahead: Clock) -> Changes:
    return {
        Relative.KEY: lambda key: key.removesuffix(f"@{machine}"),
        Relative.MACHINE: lambda _: None,
        Relative.MOMENT: lambda moment: moment + ahead.time,
        Relative.UPTIME: lambda uptime: uptime + ahead.uptime,
        AgentRecord: restating.record_there,
    }


def translate(value: Any, shape: Any, changes: Changes) -> Any:
    step = _step_for(shape)
    return step(value, changes) if step else value


@cache
def _step_for(shape: Any) -> _Step | None:
    """None if no value of this type has anything to change."""
    origin, parts = get_origin(shape), get_args(shape)
    if origin is Annotated:
        mark = parts[1]
        return (lambda value, changes: changes[mark](value)) if isinstance(mark, Relative) else None
    if origin is None:
        return _step_for_fields(shape) if getattr(shape, "__annotations__", None) else None
    steps = [_step_for(part) for part in parts if part not in (NoneType, ...)]
    if not any(steps):
        return None
    if origin is tuple and ... not in parts:
        return lambda value, changes: tuple(map(translate, value, parts, [changes] * len(parts)))
    if origin is dict:
        return lambda value, changes: {
            translate(key, parts[0], changes): translate(each, parts[1], changes)
            for key, each in value.items()
        }
    (step,) = steps
    assert step
    if origin in (Union, UnionType):
        return lambda value, changes: None if value is None else step(value, changes)
    if origin in (list, tuple, set, frozenset):
        return lambda value, changes: origin(step(each, changes) for each in value)
    return lambda value, changes: (step(each, changes) for each in value)


def _step_for_fields(shape: type) -> _Step | None:
    fields = get_type_hints(shape, include_extras=True)
    nested = [name for name, field in fields.items() if shape in get_args(field)]  # as a review's parts
    steps = {
        name: step for name, field in fields.items() if name not in nested and (step := _step_for(field))
    }

    def step_through(value: Any, changes: Changes) -> Any:
        changed = {name: step(getattr(value, name), changes) for name, step in steps.items()}
        changed |= {name: translate(getattr(value, name), fields[name], changes) for name in nested}
        restated = shape(**{name: getattr(value, name) for name in fields} | changed)
        return changes[shape](restated) if shape in changes else restated

    return step_through if steps else None

"""What an agent's conversation has used, by the agent's own records."""

import math
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import astuple


class Usage(Struct, frozen=True):
    """None is unknown."""

    model: str | None = None
    context: int | None = None  # tokens in the latest request
    context_window: int | None = None
    tokens: int | None = None  # read and written in all, cached ones included
    cost: float | None = None  # US dollars

    def over(self, older: "Usage") -> "Usage":
        """With what it does not know taken from `older`."""
        return Usage(*(new or old for new, old in zip(astuple(self), astuple(older), strict=True)))


def format_count(count: int) -> str:
    """`950`, `1.2k`, `34k` or `5.6M`."""
    for unit, size in (("G", 10**9), ("M", 10**6), ("k", 10**3)):
        if count >= size * 0.9995:
            return f"{count / size:.{count < size * 9.95:d}f}{unit}"
    return str(count)


def format_cost(cost: float) -> str:
    return "<$0.01" if cost < 0.005 else f"${cost:.2f}"


def describe_figures(usage: Usage) -> str:
    """Context used, tokens and cost, such as `12% 340k $1.20`. `?` is unknown."""
    context = format_count(usage.context) if usage.context else "?"
    if usage.context and usage.context_window:
        context = f"{math.ceil(100 * usage.context / usage.context_window)}%"
    tokens = format_count(usage.tokens) if usage.tokens else "?"
    return f"{context} {tokens} {format_cost(usage.cost) if usage.cost else '$?'}"


def describe_total(usages: Sequence[Usage]) -> str:
    """`+` marks a sum that leaves out agents whose share is unknown. Empty if nothing is known."""
    used = [usage for usage in usages if usage.tokens or usage.cost]
    tokens, costs = [each.tokens for each in used if each.tokens], [each.cost for each in used if each.cost]
    parts = []
    if tokens:
        parts.append(f"{format_count(sum(tokens))}{'+' * (len(tokens) < len(used))} tokens")
    if costs:
        parts.append(f"{format_cost(sum(costs))}{'+' * (len(costs) < len(used))}")
    return " · ".join(parts)

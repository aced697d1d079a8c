"""Agents' numbers, by which the user goes to them.

A machine numbers its own agents. A client that shows several machines can number all of them by the same
rule, with keys and a table of its own, and replace each `Agent.number`.
"""

from collections.abc import Iterable, Mapping
from itertools import count


def assign_numbers(given: Mapping[str, int], keys: Iterable[str]) -> dict[str, int]:
    """Each key keeps the number that it was given. The others get the lowest free ones, in their order."""
    numbers, taken = dict(given), set(given.values())
    free = (number for number in count(1) if number not in taken)
    for key in keys:
        if key not in numbers:
            numbers[key] = next(free)
    return numbers

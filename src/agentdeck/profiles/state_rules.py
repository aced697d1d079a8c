"""Reads an agent's state off its title or its screen."""

import re
import tomllib
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import msgspec

from agentdeck.api.text import shorten
from agentdeck.config.profile import StateRule

_MAX_LINE = 300  # so that no pattern can take long
_FRAME = re.compile(r"[\u2500-\u259f]")


class RuleMatch(NamedTuple):
    state: str
    text: str | None  # what the rule's groups caught


@cache
def common_screens() -> tuple[StateRule, ...]:
    table = tomllib.loads(Path(__file__).with_name("screens.toml").read_text("utf-8"))
    return msgspec.convert(table["screens"], tuple[StateRule, ...])


def match_rules(rules: Sequence[StateRule], text: str) -> RuleMatch | None:
    """By the first rule that fits. Rules see no frames, no blank lines, and single spaces."""
    lines = [" ".join(_FRAME.sub(" ", line).split())[:_MAX_LINE] for line in text.split("\n")]
    lines = [line for line in lines if line]
    for rule in rules:
        if found := re.search(rule.match, "\n".join(lines[-rule.lines :]), re.MULTILINE):
            caught = " ".join(" ".join(filter(None, found.groups())).split())
            return RuleMatch(rule.state, shorten(caught, _MAX_LINE) or None)
    return None

"""Keeps the targets of fuzz/ in step with the parsers."""

import pytest

from tests.fuzz import targets


@pytest.mark.parametrize("name", targets.NAMES)
def test_a_target_holds_for_its_seeds_and_their_beginnings(name):
    target = targets.load(name)
    assert target.SEEDS and all(isinstance(word, bytes) for word in target.WORDS)
    for seed in target.SEEDS:
        for end in (0, len(seed) // 2, len(seed) - 1, len(seed)):
            target.check(seed[:end])

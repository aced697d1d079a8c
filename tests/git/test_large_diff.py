import io
import random
import subprocess

import pytest

from agentdeck.git.review.large_diff import write_hunks


@pytest.mark.parametrize("seed", range(12))
def test_git_makes_the_new_text_from_the_old_and_the_patch(home, seed):
    dice = random.Random(seed)

    def some_lines(count):
        return [b"line %d\n" % dice.randrange(dice.choice([3, 10**6])) for _ in range(count)]

    old = some_lines(dice.choice([0, 5, 20_000, 20_000]))
    new = list(old)
    for _ in range(dice.randint(1, 6)):
        start = dice.randint(0, len(new))
        added = dice.choice([some_lines(2), some_lines(15_000), [b"x" * 200_000 + b"\n"], old[:700]])
        new[start : start + dice.choice([0, 1, 3000])] = added
    before, after = (b"".join(lines) + dice.choice([b"", b"no newline"]) for lines in (old, new))
    patch = io.BytesIO()
    write_hunks(io.BytesIO(before), io.BytesIO(after), patch)
    (home / "text").write_bytes(before)
    whole = b"--- a/text\n+++ b/text\n" + patch.getvalue()
    subprocess.run(["git", "apply", "--unidiff-zero"], input=whole, cwd=home, check=True)
    assert (home / "text").read_bytes() == after

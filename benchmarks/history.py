"""What the copy of a long history costs the first agent, and those after it."""

import subprocess
from collections.abc import Iterator

from benchmarks.figures import Figure
from benchmarks.rig import timed
from tests.support.git_lab import outside
from tests.support.world import World, git

COMMITS = 100_000


def _commits() -> Iterator[str]:
    for number in range(COMMITS):
        text = "".join(f"line {line} of version {number}\n" for line in range(20))
        yield f"commit refs/heads/main\ncommitter T <t@example.test> {1_500_000_000 + number} +0000\ndata 0\n"
        yield "" if number else "from main^0\n"
        yield f"M 644 inline d{number % 40}/f{number % 1000}\ndata {len(text)}\n{text}\n"


def history(world: World) -> Iterator[Figure]:
    """A history of 100,000 commits"""
    subprocess.run(
        ["git", "fast-import", "--quiet"], input="".join(_commits()), text=True, cwd=world.repo, check=True
    )
    git(world.repo, "reset", "-q", "--hard")
    steps = {
        "The first `new`": "true",
        "The next": "true",
        "After a commit of yours": "save a",
        "After you amend it": "git commit -q --amend -m other",
    }
    for number, (work, script) in enumerate(steps.items()):
        outside(world.repo, script)
        yield Figure(work, timed(world.idle, f"a{number}"))
        world.ok("stop", f"a{number}")

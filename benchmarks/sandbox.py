"""Times everyday work in an agent's sandbox, beside the same work in the same worktree with none.

Run from the checkout: .venv/bin/python -m benchmarks.sandbox
"""

import os
import statistics
import sys
import tempfile
from pathlib import Path

from agentdeck.system.trees import remove_tree
from tests.support.world import World, git

ROUNDS = 9
WORK = {
    "git status, 10,000 files": "for i in {1..10}; do git --no-optional-locks status --short; done",
    "rg, 10,000 files": "for i in {1..5}; do rg needle . || true; done",
    "tar x, 10,000 files": "tar xf files.tar -C out",
    "a build, 20 C files": "make -sB -C c",
    "pytest, 1,000 tests": f"{sys.executable} -m pytest -q -p no:cacheprovider test_many.py",
    "2,000 execs": "for i in {1..2000}; do /bin/true; done",
}


def fill(world):
    for number in range(10_000):
        world.write(world.repo / f"tree/d{number % 100}/f{number}", f"line {number}\n" * 200)
    for number in range(20):
        functions = (
            f"int f{n}(int x) {{ while (x % {n + 2}) x = x * 3 + 1; return x; }}\n" for n in range(30)
        )
        world.write(world.repo / f"c/m{number}.c", "#include <stdio.h>\n" + "".join(functions))
    world.write(world.repo / "c/Makefile", "CFLAGS = -O2\nall: $(patsubst %.c,%.o,$(wildcard *.c))\n")
    tests = "@pytest.mark.parametrize('n', range(1000))\ndef test(n): assert open(__file__).read()\n"
    world.write(world.repo / "test_many.py", f"import pytest\n{tests}")
    world.write(world.repo / ".gitignore", "out\nfiles.tar\n*.o\n__pycache__\n")
    git(world.repo, "add", ".")
    git(world.repo, "-c", "gc.auto=0", "commit", "-qm", "Fill")


def seconds(run, work):
    """Timed by the shell that does it, so that joining the sandbox does not count."""
    script = f"rm -rf out; mkdir out; sync; a=$EPOCHREALTIME; ({work}) >/dev/null && echo $a $EPOCHREALTIME"
    start, end = map(float, run(script).split())
    return end - start


def measure(world):
    fill(world)
    readable = [sys.prefix, sys.base_prefix, str(Path(__file__).resolve().parents[1] / "src")]
    world.configure(f"[sandbox.files]\nread = {readable}\n")
    world.idle("a")
    worktree = world.worktree("a")
    sides = (
        lambda script: world.outside(script, cwd=worktree).output,
        lambda script: world.start_in("a", script).communicate()[0],
    )
    for run in sides:
        run("tar cf files.tar tree; sleep 2; git status")
    print(f"{'':<26}{'none':>9}{'sandbox':>9}{'ratio':>8}   medians of {ROUNDS} alternating pairs")
    for label, work in WORK.items():
        pairs = []
        for number in range(ROUNDS):
            order = (0, 1) if number % 2 else (1, 0)
            timed = {side: seconds(sides[side], work) for side in order}
            pairs.append((timed[0], timed[1]))
        plain, confined = (statistics.median(column) for column in zip(*pairs, strict=True))
        ratio = statistics.median(inside / outside for outside, inside in pairs)
        print(f"{label:<26}{plain:>8.2f}s{confined:>8.2f}s{ratio:>7.2f}x", flush=True)


if __name__ == "__main__":
    home = Path(tempfile.mkdtemp(prefix="agentdeck-bench-")).resolve()
    os.environ.clear()
    os.environ.update(HOME=str(home), PATH="/usr/local/bin:/usr/bin:/bin", LANG="C.UTF-8")
    (home / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.test\n")
    bench = World(home)
    try:
        measure(bench)
    finally:
        bench.close()
        remove_tree(home)

"""Times a review: the commands, the sidebar's flag, and a diff of 50,000 lines in the dashboard.

Run from the checkout: .venv/bin/python -m benchmarks.review
"""

import os
import tempfile
import time
from pathlib import Path

from agentdeck.store.agent_dir import list_agents
from benchmarks.git_sync import fill, report, timed
from tests.support.git_lab import outside
from tests.support.outer_terminal import PlainTerminal
from tests.support.world import World

ROUNDS = 7


def until(check):
    while not check():
        time.sleep(0.002)


def status():
    return list_agents()[0][0].status


def flag(worktree, number):
    (worktree / f".vscode/{number}.json").write_text("{}")
    until(lambda: len(status().work.risky) > number)


def measure(world):
    world.idle("fix")
    worktree, flags = world.worktree("fix"), []
    (worktree / ".vscode").mkdir()
    for number in range(ROUNDS):
        time.sleep(3)
        flags.append(timed(flag, worktree, number))
    report("a risky file is flagged", flags)
    report("agentdeck diff --json", [timed(world.ok, "diff", "fix", "--json") for _ in range(ROUNDS)])

    outside(worktree, "rm -r .vscode; seq -f 'value_%g = 1' 50000 >big.py")
    with PlainTerminal.dashboard(world) as terminal:

        def press(keys, awaited):
            terminal.send(keys)
            until(lambda: awaited in terminal.screen())

        time.sleep(3)
        report("50,000 lines open (once)", [timed(press, "\x02g", "value_1 = 1")])
        jumps = [("G", " 50,001/50,001"), ("g", " 1/50,001")] * ROUNDS
        report("a jump to their other end", [timed(press, *jump) for jump in jumps])


def main():
    for files in (10, 10_000):
        print(f"{files} files")
        with tempfile.TemporaryDirectory() as home:
            Path(home, ".gitconfig").write_text("[user]\nname = T\nemail = t@example.test\n")
            os.environ.clear()
            os.environ.update(
                HOME=home, PATH="/usr/local/bin:/usr/bin:/bin", TERM="xterm-256color", LANG="C.UTF-8"
            )
            world = World(Path(home))
            try:
                fill(world.repo, files, 0)
                measure(world)
            finally:
                world.close()
                outside(home, "chmod -R u+rwX .")


if __name__ == "__main__":
    main()

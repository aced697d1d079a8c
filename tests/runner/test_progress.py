"""The state of an agent that shows the terminal's progress bar while it works."""

from tests.support.waiting import eventually

SHOWS_PROGRESS = r"""#!/bin/bash
echo ready
read -r; printf '\e]9;4;3;0\a'
read -r; printf '\e]9;4;0;0\a'
exec sleep infinity
"""


def test_the_progress_bar_tells_work_from_rest(world):
    world.write("bin/mine", SHOWS_PROGRESS, 0o755)
    world.configure(
        '[agents.mine]\ncommand = ["~/bin/mine"]\nstatus = "progress"\n'
        'screens = [{ state = "idle", match = "^ready" }]\n'
    )

    def surely(state):
        eventually(lambda: [(agent := world.agent("a"))["state"], agent["guessed"]] == [state, False], state)

    world.ok("new", "a", "--agent", "mine")
    surely("idle")
    for state in ("working", "done"):
        world.ok("send", "a", "go", "--enter")
        surely(state)

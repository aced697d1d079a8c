"""From a blocked call to its prompt on the screen."""

import os
import statistics
from collections.abc import Iterator

from agentdeck.security.network.server import PROXY_HOST, PROXY_PORT
from benchmarks.figures import Figure
from benchmarks.window import dashboard
from tests.support.world import World

ROUNDS = 15
# Only builtins, so that no program's start is counted. `cue` is a FIFO in the worktree.
ASKER = f"""mkfifo cue; exec 4<>cue; printf READY
while read -u 4 target; do
  if [[ $target = *:* ]]; then
    exec 3<>/dev/tcp/{PROXY_HOST}/{PROXY_PORT}
    printf 'CONNECT %s HTTP/1.1\\r\\nHost: x\\r\\n\\r\\n' $target >&3; read <&3
  else
    read <~/$target/file
  fi 2>/dev/null
done"""


def prompts(world: World) -> Iterator[Figure]:
    """Prompts"""
    kinds = {"connection": "h{:02}.example.test:443", "file": "private{:02}"}
    for number in range(ROUNDS):
        world.write(f"{kinds['file'].format(number)}/file", "text\n")
    world.new("a", ASKER)
    with dashboard() as window, open(world.worktree("a") / "cue", "wb", buffering=0) as cue:
        for kind, pattern in kinds.items():
            times = []
            for target in map(pattern.format, range(ROUNDS)):
                window.rest(0.5)
                os.write(cue.fileno(), f"{target}\n".encode())
                times.append(window.time_until(target))
                world.ok("deny", world.request()["id"])
            yield Figure(f"A held {kind} to its prompt on screen", statistics.median(times), target=0.05)
            yield Figure(f"An agent's very first {kind} (one run)", times[0], target=0.05)

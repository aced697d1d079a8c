"""How long `agentdeck new` takes to return, for each back end and each OCI runtime that runs here.

    .venv/bin/python -m benchmarks.startup [--rounds N]

Run it as an ordinary user (root: through scripts/as-user). It makes its own home, repository and image.
"""

import argparse
import os
import shutil
import statistics
import tempfile
import time
from pathlib import Path

from agentdeck.sandbox.podman.container import RUNTIMES
from agentdeck.system.trees import remove_tree
from tests.support import images
from tests.support.world import World


def measure(world: World, options: list[str], rounds: int) -> str:
    starts, stops = [], []
    for _ in range(rounds):
        began = time.perf_counter()
        done = world.run("new", "a", *options, "--", "sleep", "infinity")
        running = time.perf_counter()
        if done.returncode:
            return done.stderr.splitlines()[0].removeprefix("agentdeck: ")
        world.ok("stop", "a")
        starts.append(running - began)
        stops.append(time.perf_counter() - running)
        world.ok("rm", "a")
    return f"new {statistics.median(starts) * 1000:5.0f} ms   stop {statistics.median(stops) * 1000:5.0f} ms"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    rounds = parser.parse_args().rounds
    home = Path(tempfile.mkdtemp())
    (home / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.test\n")
    os.environ.clear()
    os.environ.update(HOME=str(home), PATH="/usr/local/bin:/usr/bin:/bin")
    world, store = World(home), images.Store() if shutil.which("podman") and os.getuid() else None
    try:
        ways = {backend: ["--sandbox", backend] for backend in ("none", "bwrap")}
        if store:
            os.environ.update(store.variables)
            podman = ["--sandbox", "podman", "--image", store.image("basic", images.BASIC)]
            ways |= {
                f"podman, {name}": [*podman, "--runtime", name] for name in filter(shutil.which, RUNTIMES)
            }
        for name, options in ways.items():
            print(f"{name:16}{measure(world, options, rounds)}", flush=True)
    finally:
        world.close()
        remove_tree(home)
        if store:
            store.close()


if __name__ == "__main__":
    main()

"""A search of the user's files through the gate, beside the same search with no sandbox."""

import time
from collections.abc import Iterator

from benchmarks.figures import Figure
from benchmarks.sandbox import beside_no_sandbox
from tests.support.world import World

FILES = 7_800
FILES_PER_DIRECTORY = 10


def grants(world: World) -> Iterator[Figure]:
    """Granted files"""
    for number in range(FILES):  # about the size and the shape of a `node_modules`
        folder = number // FILES_PER_DIRECTORY
        world.write(f"library/p{folder // 10}/d{folder}/f{number}.js", f"const line = {number};\n" * 650)
    time.sleep(2)  # what has just changed is not cached
    world.idle("a")
    search, library = "rg needle ~/library || true", world.home / "library"
    world.ok("allow", "a", "--read", library)
    yield beside_no_sandbox(world, "a", f"First `rg` over {FILES:,} granted files", search, None, rounds=1)
    yield beside_no_sandbox(world, "a", f"`rg` over {FILES:,} granted files", search, 3)

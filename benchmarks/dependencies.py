"""From `new` to the first passing test, beside a worktree and a clean install made by hand."""

import itertools
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from agentdeck.system.trees import remove_tree
from benchmarks.figures import Figure
from benchmarks.mirror import mirror, npm_pages, python_pages
from benchmarks.rig import PATH, medians, timed, until
from tests.support.real_agents import TOOLS
from tests.support.world import World, git, make_repo

ROUNDS = 3
_JAVASCRIPT_TEST = "import { expect, test } from 'vitest'\ntest('adds', () => expect(1 + 1).toBe(2))\n"
_PYPROJECT = """[project]
name = "shop"
version = "1"
requires-python = "==%d.%d.*"
dependencies = ["pytest", "flask", "requests", "sqlalchemy"]
[tool.uv]
environments = ["sys_platform == 'linux'"]
"""


class Tool(NamedTuple):
    name: str
    first_install: str  # writes the lockfile
    install: str
    test: str
    target: float


TOOLS_COMPARED = (
    Tool("npm", "npm install", "npm ci", "npm test", 0.3),
    Tool("pnpm", "pnpm install", "pnpm install --frozen-lockfile", "pnpm test", 1),
    Tool("uv", "uv sync", "uv sync --frozen", "uv run --frozen pytest -q", 1),
)


def shell(script: str, directory: Path) -> str:
    done = subprocess.run(
        script, shell=True, cwd=directory, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(f"{script}: {done.stdout}{done.stderr}")
    return done.stdout


def _project(world: World, tool: Tool) -> Path:
    repo = make_repo(world.home / "src" / tool.name)
    if tool.name == "uv":
        files = {
            "pyproject.toml": _PYPROJECT % sys.version_info[:2],
            "test_a.py": "def test_a():\n    import flask\n",
        }
    else:
        wanted = json.loads((TOOLS / "sample/package.json").read_text())["dependencies"]
        manifest = {"name": "shop", "scripts": {"test": "vitest run"}, "devDependencies": wanted}
        files = {"package.json": json.dumps(manifest), "a.test.js": _JAVASCRIPT_TEST}
    for name, text in {**files, ".gitignore": "node_modules\n__pycache__\n"}.items():
        world.write(repo / name, text)
    shell(f"{tool.first_install} && {tool.test}", repo)
    git(repo, "add", ".")
    git(repo, "commit", "-qm", "Add a test")
    return repo


def _own_bytes(directory: Path) -> int:
    """What deleting it would free: a file that is linked from a store takes no room of its own."""
    statuses = {status.st_ino: status for status in map(Path.lstat, directory.rglob("*"))}
    return sum(
        512 * each.st_blocks for each in statuses.values() if each.st_nlink == 1 or each.st_mode & 0o40000
    )


def _compare(world: World, tool: Tool) -> Iterator[Figure]:
    repo, numbers, sizes = _project(world, tool), itertools.count(), {}

    def with_agentdeck() -> float:
        name = f"{tool.name}{next(numbers)}"
        seconds = timed(_first_test, world, repo, name, tool.test)
        sizes["ours"] = _own_bytes(world.worktree(name))
        return seconds

    def by_hand(*, cached: bool) -> float:
        place = world.home / f"by-hand{next(numbers)}"
        home = world.home if cached else place.with_suffix(".home")
        home.mkdir(exist_ok=True)
        steps = (
            f"git worktree add -q {place}",
            f"cd {place}",
            f"export HOME={home}",
            tool.install,
            tool.test,
        )
        seconds = timed(shell, " && ".join(steps), repo)
        if cached:
            sizes["theirs"] = _own_bytes(place)
        else:
            remove_tree(home)
        remove_tree(place)
        return seconds

    ours, clean, cached = medians(
        ROUNDS, with_agentdeck, partial(by_hand, cached=False), partial(by_hand, cached=True)
    )
    work = f"{tool.name}: `new` to a passing test"
    yield Figure(work, ours, "a clean install", clean, tool.target, "s")
    yield Figure(work, ours, "an install from your cache", cached, unit="s")
    yield Figure(f"{tool.name}: the test alone", timed(shell, tool.test, repo), unit="s")
    target = 2 if tool.name == "pnpm" else None
    yield Figure(f"{tool.name}: disk for each agent", sizes["ours"], "by hand", sizes["theirs"], target, "MB")


def _first_test(world: World, repo: Path, name: str, test: str) -> None:
    world.ok("new", name, "--", "sh", "-c", f"{test}; echo $? >/tmp/s; mv /tmp/s /tmp/status", cwd=repo)
    (agent,) = world.home.glob(f".local/state/agentdeck/agents/*.{name}")
    status = agent / "sandbox/tmp/status"
    with suppress(TimeoutError):
        until(status.exists)
    if not status.exists() or status.read_text() != "0\n":
        raise RuntimeError(f"{world.screen(name)}{world.inbox()}")


def dependencies(world: World) -> Iterator[Figure]:
    """From `new` to the first passing test"""
    programs = world.home / ".local/bin"
    programs.mkdir(parents=True)
    (programs / "uv").symlink_to(Path(sys.executable).with_name("uv").resolve())
    os.environ["PATH"] = f"{programs}:{TOOLS}/pnpm/node_modules/.bin:{TOOLS}/node/bin:{PATH}"
    with mirror() as (url, pages):
        pages.update(npm_pages(TOOLS / "sample", url) | python_pages(TOOLS / "sample-wheels"))
        os.environ.update(
            npm_config_registry=url,
            pnpm_config_registry=url,
            npm_config_audit="false",
            npm_config_update_notifier="false",
            pnpm_config_update_notifier="false",
            UV_DEFAULT_INDEX=f"{url}/simple",
            UV_NO_CONFIG="1",
        )
        for tool in TOOLS_COMPARED:
            yield from _compare(world, tool)

"""Counts the questions that two tasks raise in real projects, and compares the tests' results with yours.

The user has a cluttered home and no agentdeck configuration. Claude Code is started from the dashboard, and
builds, tests and commits; the user then reviews and lands. The first task starts from a fresh clone with
empty caches. Then the user builds and tests in the checkout, and the second task follows.
"""

import json
import os
import re
import shlex
import shutil
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from benchmarks.dependencies import shell
from benchmarks.figures import Figure
from benchmarks.mirror import Pages, cargo_pages, go_pages, mirror, npm_pages, python_pages
from benchmarks.rig import fresh_world
from tests.support import clutter, real_agents
from tests.support.model_server import ModelServer
from tests.support.real_agents import TOOLS
from tests.support.tmux import Tmux
from tests.support.waiting import eventually
from tests.support.world import World, git, requests_of

SOURCES = TOOLS / "projects"
CRATES = Path("/usr/share/cargo/registry")
MODULES = Path("/usr/share/gocode/src")
_NOTES = "notes/project.md"  # the project's settings name it, so it is off on the card at first
_LONGEST_TASK = 400
_READING_TIME = 1.5  # a dialog ignores keys that come before it can have been read


class Project(NamedTuple):
    name: str
    source: Path
    lock: str  # writes the lockfile for the mirror
    work: str  # builds, and runs the project's own tests
    result: str  # matches each test's name and outcome in the output
    ignored: str = ""  # for a package that comes without its .gitignore


PROJECTS = (
    Project(
        "uv",
        SOURCES / "iniconfig",
        "git tag v2.3.0 && rm uv.lock && uv lock",
        "uv build && uv run pytest -v",
        r"^\S+::.+ [A-Z]{5,}\b",
    ),
    Project(
        "npm",
        SOURCES / "fastq",
        "npm install --package-lock-only",
        "npm install && npm test",
        r"^(?:not )?ok \d+ .*",
        "node_modules\n.nyc_output\n",
    ),
    Project(
        "cargo",
        CRATES / "rustc_version-0.4.0",
        "cargo generate-lockfile",
        "cargo build && cargo test",
        r"^test .+ \.\.\. \w+",
    ),
    Project(
        "go",
        MODULES / "github.com/google/go-querystring",
        "rm go.sum && go mod tidy",
        "go build ./... && go test -count=1 -v ./...",
        r"--- [A-Z]+: \S+",
    ),
)


class Task(NamedTuple):
    cards: int
    prompts: list[str]
    results: Counter[str]


def _tool_settings(url: str) -> dict[str, str]:
    return {
        ".config/uv/uv.toml": f'[[index]]\nurl = "{url}/simple"\ndefault = true\n',
        ".npmrc": f"registry={url}/\naudit=false\nupdate-notifier=false\n",
        ".cargo/config.toml": '[source.crates-io]\nreplace-with = "mirror"\n'
        f'[source.mirror]\nregistry = "sparse+{url}/cargo/"\n',
        ".config/go/env": f"GOPROXY={url}/go\nGOSUMDB=off\n",
    }


def _move_in(world: World, project: Project, model: ModelServer, url: str) -> None:
    """Leaves a lived-in home, and a checkout in which nothing has been built."""
    leave_out = shutil.ignore_patterns("node_modules", ".git")
    shutil.copytree(project.source, world.repo, ignore=leave_out, dirs_exist_ok=True)
    if project.ignored:
        world.write(world.repo / ".gitignore", project.ignored)
    real_agents.install(world, model)
    world.config.unlink()
    permissions = {"defaultMode": "default"}
    patience = {"BASH_DEFAULT_TIMEOUT_MS": str(1000 * _LONGEST_TASK)}
    world.write(".claude/settings.json", json.dumps({"permissions": permissions, "env": patience}))
    clutter.furnish(world)
    clutter.claude(world)
    world.write(world.repo / ".git/info/exclude", "mcp-ready\n")  # the clutter's MCP server leaves that
    (programs := world.home / ".local/bin").mkdir(parents=True)
    (programs / "uv").symlink_to(Path(sys.executable).with_name("uv").resolve())
    os.environ["PATH"] = f"{programs}:{TOOLS}/rust/bin:{os.environ['PATH']}"
    # The mirror is no proxy, so whatever is meant for another host ends there.
    os.environ.update(https_proxy=url, http_proxy=url, no_proxy="127.0.0.1,localhost")
    os.environ["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"] = "1"
    author = world.home / "author"  # whose caches the lockfile fills
    for name, text in _tool_settings(url).items():
        world.write(name, text)
        world.write(author / name, text)
    shell(f"export HOME={author}; {project.lock}", world.repo)
    git(world.repo, "add", ".")
    git(world.repo, "commit", "--allow-empty", "-qm", "Lock")
    git(world.repo, "clean", "-qfdX", "-e", "!*.local.*")


def _results(project: Project, output: str) -> Counter[str]:
    if not (found := re.findall(project.result, output, re.MULTILINE)):
        raise RuntimeError(f"{project.name} ran no test:\n{output}")
    return Counter(found)


def _open_entries(world: World) -> set[tuple[str, str]]:
    entries = json.loads(world.ok("set-up", "--json", "--agent", "claude"))
    return {
        (each["kind"], each["target"]) for each in entries if each["kind"] != "note" and not each["answered"]
    }


def _turn_on(terminal: Tmux, target: str) -> None:
    def focused() -> str:
        return "".join(re.findall("▌.*", terminal.screen()))

    while target not in (line := focused()):
        terminal.press("Tab")
        eventually(lambda: focused() != line, terminal.screen)
    terminal.press("Space")


def _start(world: World, terminal: Tmux, name: str, script: str, url: str) -> bool:
    """Returns whether the form had a card, which starting the task accepts as it is shown."""
    before = _open_entries(world)
    hosts = [target for kind, target in before if kind == "host"]
    if not all(_is_ours(world, host, url) for host in hosts):
        raise RuntimeError(f"the card asks for more than the mirror: {hosts}")
    terminal.command("c")
    terminal.see("Task", *hosts)
    terminal.type(f"run: zsh -c {shlex.quote(script)}")
    terminal.press("Tab", "C-u")
    terminal.type(name)
    if ("read", str(world.home / _NOTES)) in before:
        _turn_on(terminal, _NOTES)
    time.sleep(_READING_TIME)
    terminal.press("Enter")
    terminal.see(f"agentdeck/{name}")
    return bool(before - _open_entries(world))


def _is_ours(world: World, target: str, url: str) -> bool:
    return f"http://{target}".replace("localhost", "127.0.0.1") == url or target.startswith(f"{world.home}/")


def _attend(world: World, name: str, status: Path, url: str) -> list[str]:
    """Allows each request until the script ends, and returns what they were for."""
    prompts: dict[str, str] = {}

    def has_ended() -> bool:
        for request in requests_of(name):
            if request.id not in prompts:
                if not _is_ours(world, request.target, url):
                    raise RuntimeError(f"an unexpected request: {request}")
                prompts[request.id] = f"{request.kind} {request.target}"
                world.ok("approve", request.id)
        return status.exists()

    eventually(has_ended, lambda: f"the end of the task:\n{world.screen(name)}", _LONGEST_TASK)
    world.wait(name, "done")
    return list(prompts.values())


def _land(world: World, terminal: Tmux, name: str) -> None:
    terminal.command("g")
    terminal.see(f"{name}.txt", "↑1")
    terminal.press("m")
    terminal.see("Merge into main")
    terminal.press("Enter")
    terminal.see("enter land")
    time.sleep(_READING_TIME)
    terminal.press("Enter")
    eventually((world.repo / f"{name}.txt").exists, terminal.screen)


def _task(world: World, project: Project, name: str, url: str) -> Task:
    commit = f"echo {name} >{name}.txt && git add -A && git commit -m {name}"
    script = f"({project.work}) >/tmp/output 2>&1 && {commit}; echo $? >/tmp/s; mv /tmp/s /tmp/status"
    with Tmux.dashboard(world, size=(170, 50)) as terminal:
        had_card = _start(world, terminal, name, script, url)
        (tmp,) = (each / "sandbox/tmp" for each in world.home.glob(f".local/state/agentdeck/agents/*.{name}"))
        prompts = _attend(world, name, tmp / "status", url)
        if (tmp / "status").read_text() != "0\n":
            raise RuntimeError((tmp / "output").read_text() + world.screen(name))
        results = _results(project, (tmp / "output").read_text())
        _land(world, terminal, name)
    if (landed := git(world.repo, "show", "--name-only", "--format=", "main")) != f"{name}.txt":
        raise RuntimeError(f"more than the agent's file has landed:\n{landed}")
    cards = had_card + len(world.cards())
    world.ok("stop", name)
    return Task(cards, prompts, results)


def day(project: Project, url: str) -> Iterator[Figure]:
    with fresh_world() as world, closing(ModelServer()) as model:
        _move_in(world, project, model, url)
        first = _task(world, project, "first", url)
        outside = _results(project, shell(f"zsh -c {shlex.quote(project.work)} 2>&1", world.repo))
        second = _task(world, project, "second", url)
    yield Figure(f"{project.name}: tests outside", outside.total(), unit="")
    for name, task, most in (("first", first, 1), ("second", second, 0)):
        work = f"{project.name}, {name} task"
        differences = (outside - task.results) + (task.results - outside)
        yield Figure(f"{work}: results that differ", differences.total(), target=0, unit="")
        yield Figure(f"{work}: cards", task.cards, target=most, unit="")
        yield Figure(", ".join([f"{work}: prompts", *task.prompts]), len(task.prompts), target=most, unit="")


def _pages(url: str) -> Pages:
    return (
        python_pages(SOURCES / "wheels")
        | npm_pages(SOURCES / "fastq", url)
        | cargo_pages([*CRATES.glob("semver-1.*"), *CRATES.glob("doc-comment-*")], url)
        | go_pages(MODULES / "github.com/google/go-cmp", "github.com/google/go-cmp", "v0.5.2")
    )


def projects(_: World) -> Iterator[Figure]:
    """Questions in real projects"""
    with mirror() as (url, pages):
        pages.update(_pages(url))
        for project in PROJECTS:
            yield from day(project, url)

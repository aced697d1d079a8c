"""Which programs in a trace were tests, linters or builds."""

import os.path
import re
from collections.abc import Sequence

from msgspec import Struct

from agentdeck.model.text import shorten

_PROGRAMS = {
    "test": "pytest py.test unittest tox nox jest vitest mocha ava playwright cypress rspec phpunit"
    " ctest bats",
    "lint": "ruff flake8 pylint mypy pyright black isort eslint prettier biome tsc golangci-lint staticcheck"
    " rubocop shellcheck clang-tidy pre-commit",
    "build": "cmake ninja meson webpack",
}
_KINDS = {name: kind for kind, names in _PROGRAMS.items() for name in names.split()}
# These do what their first words say.
_RUNNERS = (
    *("npm", "pnpm", "yarn", "bun", "deno", "vite", "next", "cargo", "go", "zig", "swift", "dotnet", "mix"),
    *("make", "just", "task", "rake", "mvn", "mvnw", "gradle", "gradlew", "bazel", "composer", "hatch"),
)
_TASKS = {
    "test": re.compile(r"(tests?|nextest|spec|e2e|verify)([:_.-].*)?"),
    "lint": re.compile(r"(lint|check|clippy|vet|type-?check|fmt)([:_.-].*)?"),
    "build": re.compile(r"(build|compile|package|all)([:_.-].*)?"),
}
_INTERPRETER = re.compile(r"python[\d.]*|node|ruby|php|(ba|da|z)?sh")
_SCRIPT = re.compile(r"(?:run[_-])?(?P<task>tests?|lint|build)(\.\w+)?|test_.*\.py")
# For a first, rough pick in the log.
HINTS = re.compile("|".join(map(re.escape, (*_KINDS, *_RUNNERS, "test", "lint", "build"))))


class Run(Struct, frozen=True, kw_only=True):
    kind: str  # test, lint or build
    command: str
    time: float  # when it ended, or began if it has not
    exit_code: int | None
    ended: bool = True
    changed_since: int = 0  # files


class Check(Struct, frozen=True, kw_only=True):
    """A run of the project's own check command, which agentdeck started."""

    command: str
    time: float
    exit_code: int
    trees: tuple[str, ...]  # the result that it ran on, for each checkout
    output: str  # the end of it


class Evidence(Struct, frozen=True, kw_only=True):
    """All but `check` is only observed: an agent can give any program the name of a test runner."""

    runs: tuple[Run, ...] = ()  # the last of each command, newest first
    hosts: tuple[str, ...] = ()
    paths: tuple[str, ...] = ()
    check: Check | None = None
    changed_since_check: int = 0


def classify(argv: Sequence[str]) -> tuple[str, str] | None:
    """Its kind, and the command without its interpreter."""
    words = list(argv[:40])
    if words and _INTERPRETER.fullmatch(os.path.basename(words[0])):
        if words[1:2] == ["--test"]:
            return "test", _spelled(words)
        words = words[2:] if words[1:2] == ["-m"] else words[1:]
    if not words or words[0].startswith("-") or {"--version", "--help", "-h"} & set(words):
        return None
    program = os.path.basename(words[0])
    kind = _KINDS.get(program)
    if program in _RUNNERS:
        tasks = [word for word in words[1:] if not word.startswith("-") and word != "run" and "=" not in word]
        named = (name for task in tasks[:1] for name, pattern in _TASKS.items() if pattern.fullmatch(task))
        kind = next(named, "build" if program == "make" and not tasks else None)
    elif not kind and (match := _SCRIPT.fullmatch(program)):
        if program == "test" and os.path.dirname(words[0]) in ("", "/bin", "/usr/bin"):
            return None  # as in `test -f FILE`
        return (match["task"] or "test").removesuffix("s"), shorten(" ".join(words), 120)
    return (kind, _spelled(words)) if kind else None


def _spelled(words: Sequence[str]) -> str:
    return shorten(" ".join([os.path.basename(words[0]), *words[1:]]), 120)


def describe_end(exit_code: int | None, ended: bool, clock: str, changed: int) -> str:
    if not ended:
        return f"began at {clock}, and has not ended"
    how = "ended" if exit_code is None else f"exited {exit_code}"
    files = f"{changed:,} file{'s' * (changed != 1)}" if changed else "nothing"
    return f"{how} at {clock}; {files} changed since"

"""Which programs in a trace were tests, linters or builds.

A command that is not understood is left out, and so is one whose exit status says nothing about the
work, such as a dry run. What it started is then judged by itself.
"""

import os.path
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from agentdeck.api.text import shorten

_PROGRAMS = {
    "test": "pytest py.test unittest tox nox jest vitest mocha ava playwright cypress rspec phpunit"
    " ctest bats",
    "lint": "ruff flake8 pylint mypy pyright black isort eslint prettier biome tsc golangci-lint staticcheck"
    " rubocop shellcheck clang-tidy pre-commit",
    "build": "cmake ninja meson webpack",
}
_KINDS = {name: kind for kind, names in _PROGRAMS.items() for name in names.split()}
# These have other jobs too, and do this one only if one of the words is there.
_NEEDS_A_WORD = {
    "playwright": "test",
    "cypress": "run",
    "pre-commit": "run hook-impl",
    "golangci-lint": "run",
    "ruff": "check --check",
    "biome": "check lint ci",
}

# These do what their first word says...
_ONE_TASK = (
    *("npm", "pnpm", "yarn", "bun", "deno", "vite", "next", "cargo", "go", "zig", "swift", "dotnet", "mix"),
    *("composer", "hatch", "bazel"),
)
# ...and these each of their words, as in `make clean test`.
_MANY_TASKS = ("make", "gmake", "just", "task", "rake", "mvn", "mvnw", "gradle", "gradlew")
_TASKS = {
    "test": re.compile(r"(tests?|nextest|spec|e2e|verify)([:_.-].*)?"),
    "lint": re.compile(r"(lint|check|clippy|vet|type-?check|fmt)([:_.-].*)?"),
    "build": re.compile(r"(build|compile|package|all)([:_.-].*)?"),
}
# The word after one of these is no task.
_TAKES_A_VALUE = re.compile(
    r"-[CIfFoWdx]|-pl|workspace"
    r"|--(directory|dir|cwd|prefix|file|makefile|filter|workspace|manifest-path|config|exclude-task|color)"
)

# With one of these, it runs nothing or cannot fail.
_INCONCLUSIVE_ANYWHERE = re.compile(
    r"-h|--(help|version|dry-run|collect-?only|co|list|list-?[tT]ests|no-run|notest|exit-zero|if-present"
    r"|fixtures|markers|setup-(plan|only)|passWithNoTests|show-?[cC]onfig|print-config|init)(=.*)?"
)
_INCONCLUSIVE_OPTIONS = {
    "make gmake": r"-[BdeksSrRw]*[nqtiv][A-Za-z]*|--(just-print|recon|question|touch|ignore-errors)",
    "just task rake": r"-[nlT]|--(dry|show|summary|status|tasks)",
    "ninja": r"-[nt]",
    "ctest": r"-N|--show-only.*",
    "go": r"-[nc]|-list(=.*)?",
    "tox nox": r"-[la]|l|list|config",
    "pytest py.test": r"-V",
    "vitest": r"list",
    "bats": r"-c|--count",
    "mvn mvnw": r"-fn|--fail-never|-D(skipTests|maven\.test\.(skip|failure\.ignore))(=true)?",
    "gradle gradlew": r"-m",
    "npm pnpm": r"--ignore-scripts",
}
_INCONCLUSIVE = {
    name: re.compile(options) for names, options in _INCONCLUSIVE_OPTIONS.items() for name in names.split()
}

_INTERPRETER = re.compile(r"python[\d.]*|node|ruby|php|(ba|da|z)?sh")
# An interpreter's options with which the script still runs. `-c` and `sh -n` are not among them.
_PLAIN_OPTION = re.compile(
    r"-[BEIOPSbesux]+|-[WX].+|--(experimental-|no-|trace-|enable-|expose-|max-|import=|require=|env-file=).+"
)
_OPTION_WITH_A_VALUE = re.compile(r"-[WX]|-[eux]*o|--(import|require|env-file)")
_MODULE_OPTION = re.compile(r"-[BEIOPSbsu]*m(.*)")
_SCRIPT = re.compile(r"(?:run[_-])?(?P<task>tests?|lint|build)(\.\w+)?|test_.*\.py")
# For a first, rough pick in the log.
HINTS = re.compile("|".join(map(re.escape, (*_KINDS, *_ONE_TASK, *_MANY_TASKS, "test", "lint", "build"))))


class Command(NamedTuple):
    kind: str  # test, lint or build
    text: str  # without its interpreter
    is_wrapper: bool = False  # it has other programs do the work, and may pass over their failure


def classify(argv: Sequence[str]) -> Command | None:
    words = list(argv)
    if words and _INTERPRETER.fullmatch(os.path.basename(words[0])):
        words = _interpreted(words[1:])
        if words[:1] == ["--test"]:
            return Command("test", _spelled(argv))
    if not words or words[0].startswith("-"):
        return None
    program, arguments = os.path.basename(words[0]), words[1:]
    if _is_inconclusive(program, arguments):
        return None
    if program in _KINDS:
        return Command(_KINDS[program], _spelled(words))
    if program in _ONE_TASK or program in _MANY_TASKS:
        kind = _kind_of_tasks(program, arguments)
        return Command(kind, _spelled(words), is_wrapper=True) if kind else None
    is_shells_test = program == "test" and os.path.dirname(words[0]) in ("", "/bin", "/usr/bin")
    script = _SCRIPT.fullmatch(program)
    if not script or is_shells_test:
        return None
    kind = (script["task"] or "test").removesuffix("s")
    return Command(kind, shorten(" ".join(words), 120), is_wrapper=bool(script["task"]))


def is_make(argv: Sequence[str]) -> bool:
    return os.path.basename(argv[0]) in ("make", "gmake")


def _interpreted(arguments: list[str]) -> list[str]:
    """The script or the module that an interpreter runs, with its own arguments."""
    while arguments:
        first, *rest = arguments
        if _OPTION_WITH_A_VALUE.fullmatch(first):
            arguments = rest[1:]
        elif _PLAIN_OPTION.fullmatch(first):
            arguments = rest
        elif module := _MODULE_OPTION.fullmatch(first):
            return [module[1], *rest] if module[1] else rest
        else:
            break
    return arguments


def _is_inconclusive(program: str, arguments: Sequence[str]) -> bool:
    if program in _NEEDS_A_WORD and set(_NEEDS_A_WORD[program].split()).isdisjoint(arguments):
        return True
    patterns = [_INCONCLUSIVE_ANYWHERE, _INCONCLUSIVE.get(program)]
    return any(pattern.fullmatch(word) for pattern in patterns if pattern for word in arguments)


def _kind_of_tasks(program: str, arguments: Sequence[str]) -> str | None:
    tasks = list(_tasks(arguments))
    if program in _ONE_TASK:
        tasks = tasks[:1]
    elif program.startswith("gradle"):
        tasks = [task.rpartition(":")[2] for task in tasks]
    elif program.startswith("mvn") and not {"package", "install"}.isdisjoint(tasks):
        return "test"  # a phase runs all those before it
    for kind, pattern in _TASKS.items():
        if any(map(pattern.fullmatch, tasks)):
            return kind
    return "build" if is_make([program]) and not tasks else None


def _tasks(arguments: Sequence[str]) -> Iterator[str]:
    """The words that are no options, variables, numbers (`-j 4`) or toolchains (`+nightly`)."""
    words = iter(arguments)
    for word in words:
        if _TAKES_A_VALUE.fullmatch(word):
            next(words, None)
        elif not (word.startswith(("-", "+")) or "=" in word or word.isdigit() or word == "run"):
            yield word


def _spelled(words: Sequence[str]) -> str:
    return shorten(" ".join([os.path.basename(words[0]), *words[1:]]), 120)

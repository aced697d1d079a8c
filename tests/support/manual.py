"""Reads the manual's pages, and parses command lines as the real command does."""

import re
import shlex
from contextlib import suppress
from pathlib import Path

import click

from agentdeck.cli.group import COMMANDS, agentdeck

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
_SAMPLE_NAMES = ("NAME", "[NAME]", "refunds")


def page(name):
    return (ROOT / "docs" / name).read_text()


def table(name, *heading):
    """The cells of each row, in all of the page's tables whose heading starts like this."""
    rows = []
    for block in re.findall(r"(?:^\|.*\n)+", page(name), re.MULTILINE):
        first, _, *rest = (
            [cell.strip().replace("\\|", "|") for cell in re.split(r"(?<!\\)\|", line)[1:-1]]
            for line in block.splitlines()
        )
        rows += rest * (tuple(first[: len(heading)]) == heading)
    assert rows, f"{name} has no table of {heading}"
    return rows


def code_in(text):
    return re.findall(r"`([^`]+)`", text)


def code_blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def command_named(name):
    command = agentdeck
    for word in name.split():
        command = command.get_command(click.Context(command), word)
    return command


def every_command():
    """Their names. Those of a group have two words."""
    return [
        f"{name} {word}".strip()
        for name in COMMANDS
        for word in getattr(command_named(name), "commands", [""])
    ]


def calls_in(line):
    """The arguments of each `agentdeck` in a line for the shell."""
    lexer = shlex.shlex(
        re.sub(r'"\$\((.*?)\)"', r"; \1 ;", line.removeprefix("$ ")), posix=True, punctuation_chars="|&;>"
    )
    lexer.whitespace_split = True
    commands = [[]]
    for word in lexer:
        if word.strip("|&;>"):
            commands[-1].append(word)
        else:
            commands.append([])
    return [words[1:] for words in commands if words[:1] == ["agentdeck"]]


def parse(arguments):
    """Raises click.UsageError where the real command would, and runs nothing."""
    first = next(iter(arguments), "")
    with suppress(click.exceptions.Exit):  # --help and --version
        if (pair := " ".join(arguments[:2])) != first and pair in every_command():
            command_named(pair).make_context(pair, arguments[2:])
        elif first in COMMANDS:
            command_named(first).make_context(first, arguments[1:])
        elif first.startswith("-"):
            agentdeck.make_context("agentdeck", list(arguments))
        elif arguments and (first not in _SAMPLE_NAMES or arguments[1:]):
            raise click.UsageError(f"{first} is no command.")

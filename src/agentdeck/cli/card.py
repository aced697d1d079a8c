"""Showing and answering a project's set-up card."""

import os.path
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click

from agentdeck.api.card import Entry, unanswered, with_defaults
from agentdeck.api.errors import UserError
from agentdeck.api.requests import Request
from agentdeck.api.tasks import NewAgent
from agentdeck.api.text import printable, shorten
from agentdeck.cli.arguments import json_option
from agentdeck.cli.output import here, print_json, print_table, say
from agentdeck.client import connect
from agentdeck.system.paths import home_relative

Function = TypeVar("Function", bound=Callable[..., Any])


def switch_options(function: Function) -> Function:
    on = click.option("--on", metavar="ENTRY", multiple=True, help="An entry of the set-up card to turn on.")
    off = click.option("--off", metavar="ENTRY", multiple=True, help="One to turn off.")
    return on(off(function))


def entry_fields(entry: Entry) -> dict[str, object]:
    fields = {name: getattr(entry, name) for name in ("kind", "target", "reason", "secret", "on")}
    return fields | {"answered": entry.answer is not None}


def print_card(entries: Sequence[Entry], repo: str) -> None:
    def row(entry: Entry) -> tuple[str, ...]:
        state = ("on" if entry.on else "off") + ("?" if entry.is_open else "") if entry.is_question else ""
        name = home_relative(entry.name_in(repo))
        return state, entry.kind, name, ("SECRET: " if entry.secret else "") + entry.reason

    print_table(("SET", "KIND", "ENTRY", "WHY"), map(row, entries))


def _switched(entries: Sequence[Entry], repo: str, on: Sequence[str], off: Sequence[str]) -> list[Entry]:
    """The entries that the words name, with their new answers. Off wins."""
    wishes = [*((word, True) for word in on), *((word, False) for word in off)]
    return [entry.answered(wish) for word, wish in wishes for entry in _named(entries, repo, word)]


def _named(entries: Sequence[Entry], repo: str, word: str) -> list[Entry]:
    """By its target, as a path from the repository, or as a host without its port."""
    questions = [entry for entry in entries if entry.is_question]
    forms = (word, os.path.normpath(os.path.join(repo, os.path.expanduser(word))), f"{word}:443")
    if found := [entry for entry in questions if entry.target in forms or entry.key == word]:
        return found
    has = ", ".join(printable(entry.name_in(repo)) for entry in questions) or "none"
    raise UserError(f'The card has no entry "{printable(shorten(word, 80))}". It has: {has}.')


def answer_request(
    machine: str | None, request: Request, *, allow: bool, on: Sequence[str], off: Sequence[str]
) -> None:
    as_shown = [entry.answered(allow and entry.on) for entry in with_defaults(request.entries)]
    _send(machine, request.target, [*as_shown, *_switched(request.entries, request.target, on, off)])


def _send(machine: str | None, repo: str, answers: Sequence[Entry]) -> None:
    """`repo` is a path on that machine. Of two answers to one entry, the later counts."""
    entries = list({entry.key: entry for entry in answers}.values())
    remarks = connect().on(machine).answer_card(Path(repo), entries)
    for wish, word in ((True, "On"), (False, "Off")):
        if targets := [entry.name_in(repo) for entry in entries if entry.answer is wish]:
            say(f"{word} for this project{f' on {machine}' if machine else ''}: {', '.join(targets)}.")
    for remark in remarks:
        say(remark)


@click.command("set-up")
@click.option("--agent", metavar="PROFILE", help="Whose needs to look for. By default, your default agent's.")
@click.option("--accept", is_flag=True, help="Answer the open entries as they are shown.")
@switch_options
@json_option
def set_up(agent: str | None, accept: bool, on: tuple[str, ...], off: tuple[str, ...], as_json: bool) -> None:
    """Show or change what agents get in the current repository.

    \b
    Examples:
      agentdeck set-up
      agentdeck set-up --accept --on .env
      agentdeck set-up --off npm.example.test
    """
    directory = here()
    repo, request = connect().offer(directory).repo, NewAgent(name="", directory=directory, agent=agent)
    entries = connect().card([request])
    if accept or on or off:
        as_shown = with_defaults(unanswered(entries)) if accept else []
        _send(None, repo, [*as_shown, *_switched(entries, repo, on, off)])
        if not as_json:
            return
        entries = connect().card([request])
    if as_json:
        print_json([entry_fields(entry) for entry in entries])
    elif entries:
        print_card(entries, repo)
        if any(entry.is_open for entry in entries):
            say("Entries with a ? are not answered yet. `agentdeck set-up --accept` takes them as shown.")
    else:
        say("This project needs nothing beyond the defaults.")

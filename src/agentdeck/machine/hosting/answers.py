"""Takes over a cluster's lasting answers, in one of its pods: see `client/cluster/answers.py`."""

import tomllib
from contextlib import suppress
from functools import reduce
from pathlib import Path

import tomlkit

from agentdeck.api.card import Change
from agentdeck.api.carrying import Answers
from agentdeck.api.errors import UserError
from agentdeck.config.card_answers import read_answers
from agentdeck.config.load import answers_path, merge_tables
from agentdeck.config.toml_files import Table
from agentdeck.machine.card.answer import answer_card
from agentdeck.system.files import make_private_dir, write_atomically


def take_answers(repo: Path, answers: Answers) -> None:
    """They replace the pod's own, so a line that the user has deleted ends here too."""
    known = read_answers(repo)
    for entry in answers.card:
        if known.get(entry.key) != entry:
            with suppress(
                UserError
            ):  # it trusts another version of the project's file, so the card asks anew
                answer_card(repo, [entry])
    accepted = [change for entry in read_answers(repo).values() if entry.answer for change in entry.changes]
    settings = reduce(merge_tables, map(_as_table, accepted), tomllib.loads(answers.settings))
    make_private_dir(answers_path(repo).parent)
    write_atomically(answers_path(repo), tomlkit.dumps(settings).encode())
    answer_card(repo, [])  # has the runner read them now, and end the requests that they cover


def _as_table(change: Change) -> Table:
    table: Table = {change.key[-1]: change.value}
    for name in reversed(change.key[:-1]):
        table = {name: table}
    return table

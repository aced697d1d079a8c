"""The form that starts an agent."""

import os.path
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from agentdeck.config.load import load_config
from agentdeck.model.agent import Agent, Backend
from agentdeck.tui import labels
from agentdeck.tui.dialogs.base import Dialog
from agentdeck.tui.drawing import Line, scrolled, tint, width_of, wrap
from agentdeck.tui.line_editor import LineEditor
from agentdeck.tui.look import bold, pill
from agentdeck.tui.outer.events import Key, Pointer

if TYPE_CHECKING:
    from agentdeck.tui.app import Dashboard

_FIELDS = ("Task", "Name", "Agent", "Sandbox", "Base", "Repository")
_PLACEHOLDERS = {"Task": "What should the agent do?", "Name": "made from the task", "Base": "HEAD"}
_MARGIN = 13


class Option(NamedTuple):
    value: str
    label: str
    available: bool = True


class Offer(NamedTuple):
    """What the repository's configuration allows, and prefers."""

    options: dict[str, list[Option]]
    defaults: dict[str, str]


@dataclass
class Draft:
    """It outlives the form, so that a start that fails costs no typing."""

    texts: dict[str, LineEditor]
    picks: dict[str, str] = field(default_factory=dict)
    problem: str = ""

    @classmethod
    def blank(cls, directory: Path) -> "Draft":
        texts = {name: LineEditor() for name in _PLACEHOLDERS}
        return cls(texts | {"Repository": LineEditor(labels.home_relative(str(directory)))})

    def value(self, name: str) -> str:
        return self.texts[name].text.strip()

    @property
    def directory(self) -> Path:
        return Path(os.path.expanduser(self.value("Repository"))).absolute()


def read_offer(directory: Path) -> Offer:
    from agentdeck.deck.create import available_profiles

    profiles = [Option(name, title, installed) for name, title, installed in available_profiles(directory)]
    config = load_config(None)
    sandboxes = [
        Option(backend.value, backend.value)
        for backend in dict.fromkeys((config.sandbox.backend, Backend.BWRAP, Backend.NONE))
    ]
    return Offer(
        {"Agent": profiles, "Sandbox": sandboxes},
        {"Agent": config.default_agent, "Sandbox": config.sandbox.backend.value},
    )


def start_agent(draft: Draft) -> Agent:
    """Blocks. What the user left alone is left to the configuration."""
    from agentdeck.deck.create import NewAgent, create_agent
    from agentdeck.deck.names import suggest_name

    task, directory, sandbox = draft.value("Task"), draft.directory, draft.picks.get("Sandbox")
    return create_agent(
        NewAgent(
            name=draft.value("Name") or suggest_name(task, directory),
            directory=directory,
            agent=draft.picks.get("Agent"),
            prompt=task or None,
            base=draft.value("Base") or None,
            sandbox=Backend(sandbox) if sandbox else None,
        )
    )


class NewTaskDialog(Dialog):
    WIDTH = 78

    def __init__(self, deck: "Dashboard", draft: Draft) -> None:
        super().__init__(deck, "New task")
        self._draft = draft
        self._offer: Offer | None = None
        self._held_keys: list[Key] = []
        self._field_at_line: list[int | None] = []
        self._go_to(0)
        deck.in_background(partial(read_offer, draft.directory), self._offered, self._nothing_offered)

    def _offered(self, offer: Offer) -> None:
        self._offer = offer
        held, self._held_keys = self._held_keys, []
        for key in held:
            self.deck.keyboard_owner.press(key)

    def _nothing_offered(self, problem: str) -> None:
        self._draft.problem = problem
        self._offered(Offer({}, {}))

    def _go_to(self, number: int) -> None:
        self._field = number % len(_FIELDS)
        self.editor = self._draft.texts.get(_FIELDS[self._field])

    def _picked(self, name: str) -> str | None:
        return self._draft.picks.get(name) or (self._offer.defaults.get(name) if self._offer else None)

    def _options(self, name: str) -> list[Option]:
        return self._offer.options.get(name, []) if self._offer else []

    def _option_line(self, name: str, width: int) -> Line:
        look, options, picked = self.look, self._options(name), self._picked(name)
        spans = []
        for option in options:
            pen = look.text if option.available else look.muted
            if option.value == picked:
                risky = option.value == Backend.NONE or not option.available
                pen = pill(look.error if risky else look.accent)
            missing = " (not installed)" * (option.value == picked and not option.available)
            spans.append((f" {option.label}{missing} ", pen))
        chosen = next((number for number, option in enumerate(options) if option.value == picked), 0)
        start = next(
            (start for start in range(chosen) if width_of(spans[start : chosen + 1]) < width), chosen
        )
        return spans[start:]

    def key_hints(self) -> Sequence[Line]:
        choose = [] if self.editor else [("← →", bold(self.look.accent)), (" choose", self.look.muted)]
        return [
            choose,
            self.hint("next_item", "next field"),
            self.hint("accept", "start"),
            self.hint("cancel"),
        ]

    def body(self, width: int, height: int) -> Sequence[Line]:
        look = self.look
        notes = (
            wrap(self._draft.problem.replace("\n", " "), look.error, width - 4)[:6]
            if self._draft.problem
            else []
        )
        if self._picked("Sandbox") == Backend.NONE:
            notes += wrap("With no sandbox, the agent can do all that you can.", look.error, width - 4)
        rows: list[int | None] = list(range(len(_FIELDS)))
        if height >= 2 * len(_FIELDS) + 1 + len(notes):
            rows = [None, *(row for number in rows for row in (number, None))]
        top = scrolled(0, rows.index(self._field), height, len(rows))
        self._field_at_line = rows[top : top + height]
        margin = _MARGIN if width > 40 else 6
        lines: list[Line] = []
        for y, number in enumerate(self._field_at_line, 1):
            if number is None:
                lines.append(())
                continue
            name, active, room = _FIELDS[number], number == self._field, width - margin - 2
            label = (
                f"{'▌' if active else ' '} {name[: margin - 2]:<{margin - 2}}",
                bold(look.accent) if active else look.muted,
            )
            if editor := self._draft.texts.get(name):
                entry = self.field(editor, margin + 2, y, room - 1, _PLACEHOLDERS.get(name, ""))
                lines.append([label, *tint([(" ", look.text), *entry], look.selection)])
            else:
                lines.append([label, *self._option_line(name, room)])
        return [*lines, *([("  ", look.text), *line] for line in notes)]

    def press(self, key: Key) -> None:
        name = _FIELDS[self._field]
        choosing = not self.editor and key.name in ("left", "right", "space")
        if self._held_keys or (choosing and not self._offer):
            self._held_keys.append(key)
        elif not choosing:
            super().press(key)
        elif values := [option.value for option in self._options(name)]:
            picked = self._picked(name)
            place = values.index(picked) if picked in values else -1
            self._draft.picks[name] = values[(place + (-1 if key.name == "left" else 1)) % len(values)]

    def point(self, pointer: Pointer) -> None:
        if pointer.clicked and 0 < pointer.y <= len(self._field_at_line):
            number = self._field_at_line[pointer.y - 1]
            self._go_to(self._field if number is None else number)

    def do_next_item(self) -> None:
        self._go_to(self._field + 1)

    def do_previous_item(self) -> None:
        self._go_to(self._field - 1)

    def do_accept(self) -> None:
        self.deck.close_dialog()
        self.deck.commands.start(self._draft)

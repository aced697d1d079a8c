"""The form that starts an agent."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from agentdeck.api.agent import Backend
from agentdeck.api.card import Entry, EntryKind
from agentdeck.api.tasks import SANDBOX_ONLY, NewAgent, Offer, Version
from agentdeck.tui.context import WHEEL_LINES, Context
from agentdeck.tui.dialogs.card import entry_lines
from agentdeck.tui.dialogs.writing import WritingDialog
from agentdeck.tui.engine.drawing import Line, Span, scrolled, tint, width_of, wrap
from agentdeck.tui.engine.events import Key, Pointer
from agentdeck.tui.engine.pens import bold, pill
from agentdeck.tui.state.draft import Choices, Draft, Option, Preview, load_choices, read_preview
from agentdeck.tui.theme import labels

_PLACEHOLDERS = {
    "task": "What should the agent do?",
    "name": "made from the task",
    "image": "registry.example.test/team/toolchain:1",
    "model": "own setting",
    "base": "HEAD",
}
_AFTER_A_GAP = ("name", "agent", "base")
_CARD_HEADING = "asked once for this project; starting the task answers it"
_MARGIN = 14
_MAX_NOTE_LINES = 5
_MAX_PREVIEW_CHARACTERS = 4000  # of one line, which may hold a long task


class NewTaskDialog(WritingDialog):
    WIDTH = 106

    def __init__(self, ctx: Context, draft: Draft, start: Callable[[Draft], None]) -> None:
        super().__init__(ctx, "New task", history="task")
        self._draft = draft
        self._start = start
        self._offered_for: Path | None = None
        self._reading_offer = False
        self._card_read_for: list[NewAgent] = []
        self._field_at_line: list[str | None] = []
        self._versions: dict[str, Version | None] = {}
        self._images: dict[str, str] = {}
        self._preview = Preview()
        self._previewing = self._preview_stale = False
        self._preview_top = self._preview_hidden = self._rows_below = 0
        self._go_to("task")

    # What is looked up in the background.

    def _read_offer(self) -> None:
        directory, draft = self._draft.directory, self._draft

        def read() -> tuple[Offer, Choices]:
            return self.ctx.machine.offer(directory), load_choices()

        def offered(found: tuple[Offer, Choices]) -> None:
            draft.offer, draft.remembered = found
            self._read_versions(draft.offer, directory)
            go_on()

        def failed(problem: str) -> None:
            draft.problem = problem
            go_on()

        def go_on() -> None:
            self._reading_offer = False
            self._go_to(self._field if self._field in draft.fields() else "task")
            self.release_held_keys()

        self._offered_for, self._reading_offer = directory, True
        self.ctx.jobs.run(read, offered, failed)

    def _read_versions(self, offer: Offer, directory: Path) -> None:
        for name, agent in offer.agents.items():
            if agent.has_version and name not in self._versions:
                self._versions[name] = None
                read = partial(self.ctx.machine.agent_version, name, directory)
                self.ctx.jobs.run(read, partial(self._versions.__setitem__, name), may_abandon=True)

    def _read_image(self) -> None:
        """Not at each key, since it may ask a registry."""
        if "image" not in self._draft.fields():
            return
        image = self._draft.value("image")
        if image not in self._images:
            self._images[image] = ""
            self.ctx.jobs.run(
                partial(self.ctx.machine.describe_image, image),
                partial(self._images.__setitem__, image),
                may_abandon=True,
            )

    def _read_card(self) -> None:
        """Not at each key, since it looks through the checkout."""

        def found(entries: list[Entry]) -> None:
            if requests is self._card_read_for:
                self._draft.take_card(requests, entries)
                if self._field not in self._draft.fields():
                    self._go_to("task")

        requests = self._draft.card_requests()
        if not self._reading_offer and requests != self._card_read_for:
            self._card_read_for = requests
            # The preview says what is wrong with a task.
            self.ctx.jobs.run(partial(self.ctx.machine.card, requests), found, lambda _: found([]))

    def edited(self) -> None:
        def show(preview: Preview) -> None:
            self._preview, self._previewing = preview, False
            if self._preview_stale:
                self.edited()

        self._preview_stale = self._previewing
        if not self._previewing and not self._reading_offer:
            self._previewing = True
            read = partial(read_preview, self.ctx.machine, self._draft.requests(), self._draft.value("agent"))
            self.ctx.jobs.run(read, show, lambda problem: show(Preview(warnings=(problem,))))

    # Drawing.

    def _option(self, name: str, option: Option, picked: bool) -> Span:
        styles, label = self.styles, option.label
        pen = styles.text if option.available else styles.muted
        version = self._versions.get(option.value) if name == "agent" and self._uses_own_agents() else None
        if version and version.number:
            label += f" {version.number}!" if version.warning else f" {version.number}"
        if name == "agent" and option.value in self._draft.also:
            label, pen = f"✓ {label}", bold(styles.accent)
        if picked:
            pen = pill(
                styles.error if option.value == Backend.NONE or not option.available else styles.accent
            )
        if picked and not option.available:
            label += " (not installed)"
        return f" {label} ", pen

    def _uses_own_agents(self) -> bool:
        return self._draft.value("sandbox") != Backend.PODMAN

    def _option_line(self, name: str, width: int) -> Line:
        options, picked = self._draft.options(name), self._draft.value(name)
        spans = [self._option(name, option, option.value == picked) for option in options]
        chosen = next((number for number, option in enumerate(options) if option.value == picked), 0)
        start = next(
            (start for start in range(chosen) if width_of(spans[start : chosen + 1]) < width), chosen
        )
        return spans[start:]

    def _field_line(self, name: str, y: int, width: int) -> Line:
        styles, active = self.styles, name == self._field
        margin = _MARGIN if width > 40 else 6
        room = width - margin - 2
        title = f"{'▌' if active else ' '} {name.capitalize()[: margin - 2]:<{margin - 2}}"
        label = title, bold(styles.accent) if active else styles.muted
        editor = self._draft.editor(name)
        if not editor:
            return [label, *self._option_line(name, room)]
        derived = ", ".join(self._preview.names) if name == "name" and self._draft.value("task") else ""
        entry = self.field(editor, margin + 2, y, room - 1, derived or _PLACEHOLDERS.get(name, ""))
        return [label, *tint([(" ", styles.text), *entry], styles.selection)]

    def _notes(self, width: int) -> list[Line]:
        styles, draft = self.styles, self._draft
        versions = map(self._versions.get, draft.agents if self._uses_own_agents() else ())
        asks_for_trust = any(entry.kind is EntryKind.TRUST for entry in draft.card)
        warnings = [
            draft.problem,
            *self._preview.warnings,
            *(() if asks_for_trust else self._preview.ignored),
        ]
        warnings += [each.warning for each in versions if each and each.warning]
        if draft.value("sandbox") == Backend.NONE:
            warnings.append("With no sandbox, the agent can do all that you can.")
        remarks = []
        if len(draft.agents) > 1:
            remarks.append(
                f"The task goes to {', '.join(draft.profile(name).title for name in draft.agents)}."
            )
        if draft.value("permissions") == SANDBOX_ONLY:
            remarks.append("The agent's own prompts are skipped. The sandbox still asks.")
        if "image" in draft.fields():
            remarks.append(self._images.get(draft.value("image"), ""))
        notes = {
            text: pen for texts, pen in ((warnings, styles.error), (remarks, styles.muted)) for text in texts
        }
        return [
            [("  ", styles.text), *line]
            for text, pen in notes.items()
            if text
            for line in wrap(text.replace("\n", " "), pen, width - 4)[:_MAX_NOTE_LINES]
        ]

    def _preview_lines(self, width: int) -> list[Line]:
        styles, lines = self.styles, list[Line]()
        for label, text in self._preview.lines:
            shown = labels.home_relative(text[:_MAX_PREVIEW_CHARACTERS])
            if len(text) > _MAX_PREVIEW_CHARACTERS:
                shown += "…"
            for number, line in enumerate(wrap(shown, styles.text, width - _MARGIN - 3)):
                lines.append([(f"  {'' if number else label:<{_MARGIN - 1}}", styles.muted), *line])
        return lines

    def _card_lines(self, width: int) -> list[tuple[Entry | None, Line]]:
        styles, draft = self.styles, self._draft
        if not (card := draft.card) or not draft.offer:
            return []
        lines: list[tuple[Entry | None, Line]] = []
        if any(entry.is_question for entry in card):
            heading = [(f"  {'Set-up':<{_MARGIN - 1}}", styles.muted), (_CARD_HEADING, styles.muted)]
            lines.append((None, heading))
        shown = [draft.as_switched(entry) for entry in card]
        for entry, block in zip(card, entry_lines(shown, draft.offer.repo, styles, width - 6), strict=True):
            bar = "▌   " if entry.key == self._field else "    ", bold(styles.accent)
            lines += [(entry, [bar, *line]) for line in block]
        return lines

    def body(self, width: int, height: int) -> Sequence[Line]:
        notes, preview = self._notes(width), self._preview_lines(width) if width > 40 else []
        card = self._card_lines(width)
        keys = [entry.key if entry and entry.is_question else None for entry, _ in card]
        rows: list[str | None] = [name for name in self._draft.fields() if name not in keys]
        below = len(card) + bool(card) + len(notes) + len(preview) + bool(preview)
        if height >= len(rows) + len(_AFTER_A_GAP) + below:
            rows = [row for name in rows for row in ((None, name) if name in _AFTER_A_GAP else (name,))]
        if card and height > len(rows) + len(card) + len(notes):
            rows.append(None)
        first_of_card = len(rows)
        rows += keys
        last_of_field = max(number for number, name in enumerate(rows) if name == self._field)
        for_rows = max(height - len(notes), 1) if card else height  # a long card must not hide a warning
        on_last_question = self._field == next(filter(None, reversed(keys)), None)
        top = scrolled(len(rows) if on_last_question else 0, last_of_field, for_rows, len(rows))
        self._field_at_line = rows[top : top + for_rows]
        self._rows_below = len(rows) - top - len(self._field_at_line) if card else 0
        lines: list[Line] = []
        for number, name in enumerate(self._field_at_line, top):
            if number < first_of_card:
                lines.append(self._field_line(name, number - top + 1, width) if name else ())
                continue
            entry, line = card[number - first_of_card]
            lines.append(line)
            if entry and name not in rows[number + 1 :]:
                self._draft.seen.add(entry)
        lines += notes
        room = max(height - len(lines) - 1, 0)
        self._preview_hidden = max(len(preview) - room, 0) if room else 0
        self._preview_top = min(self._preview_top, self._preview_hidden)
        if preview and room:
            lines += [[(f"  {'─' * (width - 4)}", self.styles.border)], *preview[self._preview_top :][:room]]
        return lines

    def corner_label(self) -> Line:
        if self._rows_below:
            return [(f"↓ {self._rows_below} more", self.styles.muted)]
        below = self._preview_hidden - self._preview_top
        return [("pgdn", bold(self.styles.accent)), (f" {below} more", self.styles.muted)] if below else []

    def key_hints(self) -> Sequence[Line]:
        def hint(key: str, words: str) -> Line:
            return [(key, bold(self.styles.accent)), (f" {words}", self.styles.muted)]

        on_card = any(entry.key == self._field for entry in self._draft.card)
        return [
            () if self.editor else hint("space", "on or off") if on_card else hint("← →", "choose"),
            hint("space", "several") if self._field == "agent" else (),
            self.hint("next_item", "next field"),
            self.hint("accept", "start"),
            self.hint("cancel"),
        ]

    # Input.

    def _go_to(self, name: str) -> None:
        self._field, self.editor = name, self._draft.editor(name)
        if self._offered_for != self._draft.directory:
            self._read_offer()
        self._read_image()
        self._read_card()
        self.edited()

    def _move(self, by: int) -> None:
        fields = self._draft.fields()
        self._go_to(fields[(fields.index(self._field) + by) % len(fields)])

    def press(self, key: Key) -> None:
        if self.held_keys or (self._reading_offer and not (self.editor and key.text)):
            self.held_keys.append(key)  # what it means depends on the offer
        elif key.name in ("pageup", "pagedown"):
            self._scroll(1 if key.name == "pagedown" else -1)
        elif self.editor or key.name not in ("left", "right", "space"):
            super().press(key)
        else:
            if key.name == "space" and self._field == "agent":
                self._draft.toggle_also()
            else:
                self._draft.step(self._field, -1 if key.name == "left" else 1)
            self._go_to(self._field)

    def _scroll(self, notches: int) -> None:
        self._preview_top = max(self._preview_top + notches * WHEEL_LINES, 0)

    def point(self, pointer: Pointer) -> None:
        self._scroll(pointer.wheel)
        if pointer.clicked and 0 < pointer.y <= len(self._field_at_line):
            self._go_to(self._field_at_line[pointer.y - 1] or self._field)

    def do_next_item(self) -> None:
        self._move(1)

    def do_previous_item(self) -> None:
        self._move(-1)

    def do_accept(self) -> None:
        if self._offered_for != self._draft.directory:  # its defaults differ, so they are shown first
            self._go_to(self._field)
            return
        self.remember(self._draft.value("task"))
        self.ctx.close_dialog()
        self._start(self._draft)

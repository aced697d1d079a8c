"""The form that starts an agent."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from agentdeck.api.agent import Backend
from agentdeck.api.card import Entry, EntryKind
from agentdeck.api.screen import Cursor
from agentdeck.api.tasks import SANDBOX_ONLY, Completing, NewAgent, Offer, Version, matching
from agentdeck.tui.context import WHEEL_LINES, Context
from agentdeck.tui.dialogs.card import entry_lines
from agentdeck.tui.dialogs.completion import Completer
from agentdeck.tui.dialogs.new_task_lines import MARGIN, option_line, preview_lines
from agentdeck.tui.dialogs.writing import WritingDialog
from agentdeck.tui.engine.drawing import Line, Span, fit, joined, scrolled, tint, wrap
from agentdeck.tui.engine.events import Key, Pointer
from agentdeck.tui.engine.pens import bold
from agentdeck.tui.engine.text_editor import TextEditor
from agentdeck.tui.state.draft import Choices, Draft, Preview, load_choices, read_preview

_PLACEHOLDERS = {
    "task": "What should the agent do?",
    "name": "made from the task",
    "image": "registry.example.test/team/toolchain:1",
    "model": "own setting",
    "base": "HEAD",
    "branch": "a new one; or NAME, #12, URL",
    "after": "no other agent",
    "also": "no other repository",
}
_BESIDE = {"base": "branch", "after": "also"}  # fields that share a row, where it is wide enough
_COMPLETING = {
    "base": Completing.BASE,
    "branch": Completing.BRANCH,
    "also": Completing.REPOSITORY,
    "repository": Completing.REPOSITORY,
}
_AFTER_A_GAP = ("name", "agent", "base")
_PAGES = {"pageup": -1, "pagedown": 1}
_CARD_HEADING = "asked once for this project; starting the task answers it"
_SHORT_MARGIN = 9
_LEAST_WIDTH_FOR_PAIRS = 70
_LEAST_TASK_ROWS, _MOST_TASK_ROWS = 2, 12
_PREVIEW_ROWS = 7  # what a growing task leaves for it
_BRIEF_PREVIEW_ROWS = 3  # what it writes, reads and reaches
_LEAST_FIELD_ROWS = 5  # that the brief preview leaves
_MAX_NOTE_LINES = 5


class _Row(NamedTuple):
    line: Line
    fields: tuple[str, ...] = ()  # from left to right
    entry: Entry | None = None  # of the card


class NewTaskDialog(WritingDialog):
    WIDTH = 106

    def __init__(self, ctx: Context, draft: Draft, start: Callable[[Draft], None]) -> None:
        super().__init__(ctx, "New task", history="task")
        self._draft = draft
        self._start = start
        self._offered_for: Path | None = None
        self._reading_offer = False
        self._card_read_for: list[NewAgent] = []
        self._rows_shown: list[_Row] = []
        self._completer: Completer | None = None
        self._field = self._remark = ""
        self._problem_is_about = draft.requests()
        prompts = (
            agent.record.prompt for agent in sorted(ctx.roster.agents, key=lambda each: -each.record.created)
        )
        self.earlier = [*dict.fromkeys((*self.earlier, *filter(None, prompts)))]
        self._versions: dict[str, Version | None] = {}
        self._images: dict[str, str] = {}
        self._preview = Preview()
        self._previewing = self._preview_stale = False
        self._scrolled_by = self._rows_below = 0
        self._go_to("task")

    # What is looked up in the background.

    def _read_offer(self) -> None:
        directory, draft = self._draft.directory, self._draft

        def read() -> tuple[Offer, Choices]:
            return self.ctx.machine.offer(directory), load_choices()

        def offered(found: tuple[Offer, Choices]) -> None:
            offer, draft.remembered = found
            is_current = draft.directory == directory
            draft.take_offer(offer)
            if is_current:  # it may be spelled with `~` now
                self._offered_for = draft.directory
            self._heading = f"New task in {Path(offer.repo).name}"
            self._read_versions(offer, directory)
            go_on()

        def failed(problem: str) -> None:
            draft.problem, self._problem_is_about = problem, draft.requests()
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

        if self._draft.requests() != self._problem_is_about:
            self._draft.problem = ""
        if self._completer:
            self._completer.follow()
        self._preview_stale = self._previewing
        if not self._previewing and not self._reading_offer:
            self._previewing = True
            read = partial(read_preview, self.ctx.machine, self._draft.requests(), self._draft.value("agent"))
            self.ctx.jobs.run(read, show, lambda problem: show(Preview(warnings=(problem,))))

    def _completer_for(self, name: str) -> Completer | None:
        draft, editor = self._draft, self._draft.editor(name)
        if editor and name in _COMPLETING:
            directory = draft.origin if name == "repository" else draft.directory
            look_up = partial(self.ctx.machine.complete, _COMPLETING[name], directory=directory)
        elif editor and name == "after":
            repo = draft.offer.repo if draft.offer else ""
            names = [agent.record.name for agent in self.ctx.roster.agents if agent.record.repo == repo]
            look_up = partial(matching, candidates=names[::-1])
        else:
            return None
        return Completer(self.ctx, editor, look_up, self.release_held_keys, is_list=name == "also")

    # Drawing.

    @property
    def _own_versions(self) -> dict[str, Version | None]:
        """Those that are installed here say nothing of an image, or of another machine."""
        is_elsewhere = self._draft.value("sandbox") == Backend.PODMAN or self._draft.machine
        return {} if is_elsewhere else self._versions

    def _label(self, name: str, margin: int, title: str) -> Span:
        styles, active = self.styles, name == self._field
        text = f"{'▌' if active else ' '} {title[: margin - 2]:<{margin - 2}}"
        return text, bold(styles.accent) if active else styles.muted

    def _cell(self, name: str, x: int, y: int, width: int, margin: int) -> Line:
        styles, room = self.styles, width - margin - 2
        label, editor = self._label(name, margin, name.capitalize()), self._draft.editor(name)
        if not editor:
            return [label, *option_line(self._draft, name, self._own_versions, styles, room)]
        derived = ", ".join(self._preview.names) if name == "name" and self._draft.value("task") else ""
        entry = self.field(editor, x + margin + 2, y, room - 1, derived or _PLACEHOLDERS.get(name, ""))
        return [label, *tint([(" ", styles.text), *entry], styles.selection)]

    def _task_rows(self, width: int, margin: int, spare: int) -> list[_Row]:
        """It grows with its text, and has a second row from the start if there is room."""
        editor, room = self._draft.editor("task"), width - margin - 3
        assert isinstance(editor, TextEditor)
        most = min(max(1 + spare - _PREVIEW_ROWS, min(1 + spare, 4), 1), _MOST_TASK_ROWS)
        least = _LEAST_TASK_ROWS if spare > _PREVIEW_ROWS else 1
        count = editor.height_at(room)
        lines = self.text_field(
            editor, margin + 2, 1, room, min(max(count, least), most), _PLACEHOLDERS["task"]
        )
        titles = ["Task", *[""] * (len(lines) - 1)]
        if count > len(lines) > 1:
            titles[-1] = f"{count} rows"
        return [
            _Row(
                [
                    self._label("task", margin, title),
                    *tint([(" ", self.styles.text), *line], self.styles.selection),
                ],
                ("task",),
            )
            for title, line in zip(titles, lines, strict=True)
        ]

    def _candidates_line(self, margin: int) -> Line:
        styles, completer = self.styles, self._completer
        if not completer or not completer.candidates:
            return ()
        shown = (
            [(each, bold(styles.accent) if each == completer.best else styles.muted)]
            for each in completer.candidates[:20]
        )
        return [(" " * (margin + 1), styles.text), *joined(shown, ("  ", styles.text))]

    def _field_rows(self, width: int, height: int, wanted_below: int, needed_below: int) -> list[_Row]:
        margin = MARGIN if width > 40 else 6
        beside = _BESIDE if width >= _LEAST_WIDTH_FOR_PAIRS else {}
        own = {entry.key for entry in self._draft.card} | {"task", *beside.values()}
        names = [name for name in self._draft.fields() if name not in own]
        rows = self._task_rows(width, margin, height - 1 - len(names) - needed_below)
        has_gaps = height > len(rows) + len(names) + len(_AFTER_A_GAP) + wanted_below
        for name in names:
            if has_gaps and name in _AFTER_A_GAP:
                rows.append(_Row(()))
            y, half = len(rows) + 1, width // 2
            if other := beside.get(name):
                left = fit(self._cell(name, 0, y, half, margin), half - 1)
                right = self._cell(other, half - 1, y, width - half + 1, _SHORT_MARGIN)
                rows.append(_Row([*left, *right], (name, other)))
            else:
                rows.append(_Row(self._cell(name, 0, y, width, margin), (name,)))
            if self._field in rows[-1].fields and (candidates := self._candidates_line(margin)):
                rows.append(_Row(fit(candidates, width - 2), (self._field,)))
        return rows

    def _notes(self, width: int) -> list[Line]:
        styles, draft = self.styles, self._draft
        versions = map(self._own_versions.get, draft.agents)
        asks_for_trust = any(entry.kind is EntryKind.TRUST for entry in draft.card)
        is_half_typed = self._completer and self._completer.best
        refusals = () if is_half_typed else self._preview.warnings
        warnings = [
            draft.problem,
            *(each for each in refusals if each not in draft.problem),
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
        kinds = ([self._remark], styles.waiting), (warnings, styles.error), (remarks, styles.muted)
        notes = {text: pen for texts, pen in kinds for text in texts}
        return [
            [("  ", styles.text), *line]
            for text, pen in notes.items()
            if text
            for line in wrap(text.replace("\n", " "), pen, width - 4)[:_MAX_NOTE_LINES]
        ]

    def _card_rows(self, width: int) -> list[_Row]:
        styles, draft = self.styles, self._draft
        if not (card := draft.card) or not draft.offer:
            return []
        rows = []
        if any(entry.is_question for entry in card):
            rows.append(_Row([(f"  {'Set-up':<{MARGIN - 1}}", styles.muted), (_CARD_HEADING, styles.muted)]))
        shown = [draft.as_switched(entry) for entry in card]
        for entry, block in zip(card, entry_lines(shown, draft.offer.repo, styles, width - 6), strict=True):
            bar = "▌   " if entry.key == self._field else "    ", bold(styles.accent)
            rows += [_Row([bar, *line], (entry.key,) if entry.is_question else (), entry) for line in block]
        return rows

    def body(self, width: int, height: int) -> Sequence[Line]:
        self.caret = None
        previewed = partial(preview_lines, self._draft, self._preview, self.styles, width)
        notes, preview = self._notes(width), previewed()
        card = self._card_rows(width)
        needed = len(card) + len(notes)
        rows = self._field_rows(width, height, needed + bool(card) + len(preview), needed)
        if card and height > len(rows) + needed:
            rows.append(_Row(()))
        rows += card
        whole = [*rows, *map(_Row, (*notes, *preview))]
        if self._scrolled_by:
            top = self._scrolled_by = min(self._scrolled_by, max(len(whole) - height, 0))
            shown, hidden = whole[top : top + height], whole[top + height :]
        else:  # the active field is in view, and so are the warnings and the preview's beginning
            brief = previewed(_BRIEF_PREVIEW_ROWS, wrapped=False)
            fits = len(rows) + len(notes) + len(previewed(_BRIEF_PREVIEW_ROWS)) <= height
            if fits or len(notes) + len(brief) + _LEAST_FIELD_ROWS > height:
                brief = []
            room = min(len(rows), max(height - len(notes) - len(brief), min(height, _LEAST_TASK_ROWS)))
            last_of_field = max(number for number, row in enumerate(rows) if self._field in row.fields)
            on_last_field = self._field == self._draft.fields()[-1]
            top = scrolled(len(rows) if on_last_field else 0, last_of_field, room, len(rows))
            end = len(rows) + height - room
            below = [*map(_Row, (*notes, *brief))] if brief else whole[len(rows) : end]
            shown = [*rows[top : top + room], *below]
            hidden = [*rows[top + room :], *whole[end:]]
        self._rows_shown, self._rows_below = shown, len(hidden)
        cut_off = {row.entry for row in hidden}
        self._draft.seen.update(row.entry for row in shown if row.entry and row.entry not in cut_off)
        if caret := self.caret:
            self.caret = Cursor(caret.x, caret.y - top, True) if 0 < caret.y - top <= height else None
        return [row.line for row in shown]

    def corner_label(self) -> Line:
        if self.held_keys:
            return [("reading the repository…", self.styles.muted)]
        return self.fixed_hint("pgdn", f"{self._rows_below} more") if self._rows_below else []

    def key_hints(self) -> Sequence[Line]:
        hint = self.fixed_hint
        on_card = any(entry.key == self._field for entry in self._draft.card)
        completes = self._completer and self._completer.best
        return [
            () if self.editor else hint("space", "on or off") if on_card else hint("← →", "choose"),
            hint("space", "several") if self._field == "agent" else (),
            *self.writing_hints(),
            hint("tab", "complete") if completes else self.hint("next_item", "next"),
            self.hint("accept", "start"),
            self.hint("cancel"),
        ]

    # Input.

    def _go_to(self, name: str) -> None:
        if name != self._field:
            self._completer = self._completer_for(name)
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
        completer = self._completer if key.name == "tab" else None
        needs_offer = self._reading_offer and not (self.editor and key.text)
        self._remark = ""
        if key.name not in _PAGES:
            self._scrolled_by = 0
        if self.held_keys or needs_offer or (completer and completer.is_awaited):
            self.held_keys.append(key)  # what it means depends on what is being read
        elif completer and completer.take():
            self.edited()
        elif key.name in _PAGES:
            self._scroll(_PAGES[key.name] * max(self.box.height // 2, 1))
        elif self.editor or key.name not in ("left", "right", "space"):
            super().press(key)
        else:
            if key.name == "space" and self._field == "agent":
                self._draft.toggle_agent()
            else:
                self._draft.step(self._field, -1 if key.name == "left" else 1)
            self._go_to(self._field)

    def _scroll(self, lines: int) -> None:
        self._scrolled_by = max(self._scrolled_by + lines, 0)

    def point(self, pointer: Pointer) -> None:
        self._scroll(pointer.wheel * WHEEL_LINES)
        if pointer.clicked and 0 < pointer.y <= len(self._rows_shown):
            fields = self._rows_shown[pointer.y - 1].fields or (self._field,)
            self._go_to(fields[-1] if pointer.x >= self.box.width // 2 else fields[0])

    def do_next_item(self) -> None:
        self._move(1)

    def do_previous_item(self) -> None:
        self._move(-1)

    def do_accept(self) -> None:
        if self._offered_for != self._draft.directory:
            self._go_to(self._field)
            key = self.ctx.settings.keymap.show("accept")
            self._remark = f"The choices are now those for this repository. Press {key} again to start."
            return
        self.remember(self._draft.value("task"))
        self.ctx.close_dialog()
        self._start(self._draft)

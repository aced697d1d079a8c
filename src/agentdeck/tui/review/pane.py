"""The pane: files and evidence on the left, one file's diff on the right."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from agentdeck.model.clashes import clashes_of
from agentdeck.model.errors import UserError
from agentdeck.model.layout import Content, Rect
from agentdeck.model.work import FileChange, name_list, storable
from agentdeck.store.review_notes import Comment, Notes, editing_notes
from agentdeck.tui import labels
from agentdeck.tui.actions import Group
from agentdeck.tui.dialogs.questions import TextQuestion
from agentdeck.tui.drawing import Line, fit, scrolled
from agentdeck.tui.outer.events import Pointer
from agentdeck.tui.review import parts
from agentdeck.tui.review.badges import summary
from agentdeck.tui.review.diff_rows import HUNK, DiffRow
from agentdeck.tui.review.session import ReviewSession, Shown
from agentdeck.tui.widgets.canvas import NOWHERE, WHEEL_LINES, ListKeys
from agentdeck.tui.widgets.pane import Labels, PaneWidget

if TYPE_CHECKING:
    from agentdeck.tui.app import Dashboard
    from agentdeck.tui.review.syntax import Highlighted

_WIDTH_FOR_COLUMNS = 90
_STACKED_FILES = 5
_MAX_BANNERS = 4
_SHIFT = 16


class ReviewPane(ListKeys, PaneWidget):
    GROUPS = (Group.REVIEW, Group.LISTS)

    def __init__(self, deck: "Dashboard", content: Content) -> None:
        super().__init__(deck, content)
        self._session: ReviewSession | None = None
        self._files: Sequence[FileChange] = ()
        self._chosen = self._first_file = self._row = self._first_row = self._shift = 0
        self._files_area = self._diff_area = NOWHERE
        self._row_at_line: list[int] = []

    # Keeping in step.

    def catch_up(self) -> None:
        agent = self.agent
        if self._session and (not agent or agent.key != self._session.agent.key):
            self.release()
            self._session, self._files = None, ()
        if agent and self.on_screen:
            self._session = self._session or ReviewSession(self.deck, agent, self._take_files)
            self._session.follow(agent)

    def release(self) -> None:
        if self._session:
            self._session.close()

    def trace_changed(self, key: str) -> None:
        if self._session and self._session.agent.key == key and self.on_screen:
            self._session.reload(files=False)

    def _take_files(self) -> None:
        """The same file stays chosen, wherever it is now."""
        path = self._change.path if self._change else None
        self._files = self._shown.review.files if self._shown else ()
        same = next((index for index, change in enumerate(self._files) if change.path == path), None)
        if same is None:
            self._choose(self._chosen if path else 0)
        else:
            self._chosen = same

    @property
    def _shown(self) -> Shown | None:
        return self._session.shown if self._session else None

    @property
    def _notes(self) -> Notes:
        return self._session.notes if self._session else Notes()

    @property
    def _change(self) -> FileChange | None:
        return self._files[self._chosen] if self._files else None

    @property
    def _diff(self) -> "Highlighted | None":
        return self._session.diff_of(self._change) if self._session and self._change else None

    def _is_viewed(self, change: FileChange) -> bool:
        return self._notes.viewed.get(storable(change.path)) == _version(change)

    def _comments_by_line(self) -> dict[tuple[int, bool], Comment]:
        path = self._change and storable(self._change.path)
        return {(each.line, each.removed): each for each in self._notes.comments if each.path == path}

    # Drawing.

    def top_labels(self) -> Labels:
        look, agent, shown = self.look, self.agent, self._shown
        title = [("Review", self.title_pen)]
        if agent:
            title += [(" · ", look.muted), *labels.marked_name(agent, look, look.text)]
        if not shown:
            return title, ()
        about = (
            f"against {shown.review.base}" if shown.checkpoint is None else f"checkpoint {shown.checkpoint}"
        )
        return [*title, (f" · {about}", look.muted)], summary(shown.review.in_brief(), look)

    def bottom_labels(self) -> Labels:
        count, diff = len(self._notes.comments), self._diff
        unsent = self.hint("send_comments", f"send {labels.counted(count, 'comment')}") if count else ()
        return unsent, [(f"{self._row + 1:,}/{len(diff.rows):,}", self.look.muted)] if diff else ()

    def footer_actions(self) -> Sequence[str]:
        if self._shown and self._shown.checkpoint is not None:
            return "roll_back", "all_changes", "checkpoints", "next_file"
        return "next_file", "viewed", "comment", "land", "run_check", "evidence", "checkpoints"

    def body(self, width: int, height: int) -> Sequence[Line]:
        look, session, shown = self.look, self._session, self._shown
        if not session:
            return self.explain(("Nothing to review", look.strong), "An agent's changes show here.")
        if not shown:
            heading = (
                ("Cannot review", look.error) if session.failure else ("Reading the changes…", look.muted)
            )
            return self.explain(heading, session.failure or "")
        banners = [[(" ", look.text), *line] for line in self._banners(session, shown)][
            : min(_MAX_BANNERS, height // 3)
        ]
        top, height = len(banners) + 1, height - len(banners)
        if not self._files:
            self._files_area = self._diff_area = NOWHERE
            return [*banners, *self._nothing(shown)[len(banners) :]]
        if width < _WIDTH_FOR_COLUMNS:
            head = self._file_list(
                Rect(1, top, width, min(len(self._files), _STACKED_FILES, height // 4) + 1)
            )
            for mark, command, end in parts.evidence_items(shown.evidence, look)[: int(height > 12)]:
                label = " " if shown.evidence.check else " observed "
                head.append([(label, look.muted), mark, (command, look.text), (f" {end}", look.muted)])
            return [*banners, *head, *self._diff_view(Rect(1, top + len(head), width, height - len(head)))]
        side = min(max(width // 3, 30), 48)
        evidence = parts.evidence_lines(
            shown.evidence, side, look, self.hint("run_check", "runs it in the sandbox")
        )
        listed = max(min(len(self._files) + 2, height * 2 // 3), height - len(evidence))
        left = self._file_list(Rect(1, top, side, listed))
        left += [*[()] * (listed - len(left)), *evidence, *[()] * height]
        right = [*self._diff_view(Rect(side + 2, top, width - side - 1, height)), *[()] * height]
        return [*banners, *([*fit(left[y], side), ("│", look.border), *right[y]] for y in range(height))]

    def _nothing(self, shown: Shown) -> list[Line]:
        hints = [self.hint("checkpoints")]
        if shown.review.landed:
            hints.append(self.hint("remove_agent", "moves it to the trash"))
            return self.explain(
                ("✓ Landed", self.look.done), f"{shown.review.base} has all of this work.", hints
            )
        if shown.checkpoint is not None:
            return self.explain(("The start", self.look.strong), "", [self.hint("roll_back"), *hints])
        return self.explain(
            ("No changes", self.look.strong), "They show here as the agent makes them.", hints
        )

    def _banners(self, session: ReviewSession, shown: Shown) -> list[Line]:
        look, review = self.look, shown.review
        lines: list[Line] = [
            [(problem, look.error)] for problem in (session.failure, review.problem) if problem
        ]
        if self._notes.outbox:
            waits = "A message waits until the agent is surely at rest.  ", look.accent
            lines.append([waits, *self.hint("take_back", "takes it back, to your clipboard")])
        if review.conflicts:
            files = name_list(review.conflicts, 3)
            lines.append(
                [(f"≠ Conflicts with {review.base} in {files}.  ", look.waiting), *self.hint("ask_rebase")]
            )
        for name, clashing in clashes_of(session.agent, self.deck.roster.agents).items():
            lines.append([(f"≠ Conflicts with the agent {name} in {name_list(clashing)}.", look.waiting)])
        return lines

    def _file_list(self, area: Rect) -> list[Line]:
        self._files_area = area._replace(y=area.y + 1, height=area.height - 1)
        self._first_file = scrolled(self._first_file, self._chosen, area.height - 1, len(self._files))
        comments = Counter(comment.path for comment in self._notes.comments)
        viewed = sum(map(self._is_viewed, self._files)) if self._notes.viewed else 0
        lines = [
            parts.heading(labels.counted(len(self._files), "file"), area.width, self.look, f"{viewed} viewed")
        ]
        for index in range(self._first_file, min(self._first_file + area.height - 1, len(self._files))):
            change = self._files[index]
            marks = {"chosen": index == self._chosen, "viewed": self._is_viewed(change)}
            lines.append(
                parts.file_line(
                    change, area.width, self.look, comments=comments[storable(change.path)], **marks
                )
            )
        return lines

    def _diff_view(self, area: Rect) -> list[Line]:
        look, diff, height = self.look, self._diff, area.height - 1
        assert self._change
        self._diff_area, self._row_at_line = area._replace(y=area.y + 1, height=height), []
        title = parts.file_title(self._change, area.width, look)
        if not diff or height < 1:
            return [title]
        if self._session:  # so that keys typed right after a move to the next file find it
            self._session.diff_of(self._files[(self._chosen + 1) % len(self._files)])
        self._row = min(self._row, len(diff.rows) - 1)
        comments = self._comments_by_line()

        def below(index: int) -> Sequence[Line]:
            row = diff.rows[index]
            comment = comments.get(_place(row)) if row.number or not index else None
            return (
                parts.comment_lines(comment.text, area.width, look, diff.number_width + 2) if comment else ()
            )

        first = max(min(self._first_row, self._row), self._row - height + 1, 0)
        while (
            comments
            and first < self._row
            and sum(1 + len(below(each)) for each in range(first, self._row + 1)) > height
        ):
            first += 1
        self._first_row, lines = first, [title]
        for index in range(first, min(first + height, len(diff.rows))):
            chosen = index == self._row and self.has_keyboard
            added = [
                parts.diff_line(diff, index, area.width, self._shift, look, chosen=chosen),
                *below(index),
            ]
            lines += added
            self._row_at_line += [index] * len(added)
        return lines

    # Moving about.

    def _choose(self, index: int) -> None:
        self._chosen = max(0, min(index, len(self._files) - 1))
        self._row = self._first_row = self._shift = 0

    def move_by(self, count: int) -> None:
        if diff := self._diff:
            self._row = max(0, min(self._row + count, len(diff.rows) - 1))

    def do_next_file(self) -> None:
        self._choose((self._chosen + 1) % max(len(self._files), 1))

    def do_previous_file(self) -> None:
        self._choose((self._chosen - 1) % max(len(self._files), 1))

    def do_next_hunk(self) -> None:
        rows = self._diff.rows if self._diff else ()
        if found := next((each for each in range(self._row + 1, len(rows)) if rows[each].sign == HUNK), None):
            self._row = self._first_row = found
        else:
            self.do_next_file()

    def do_previous_hunk(self) -> None:
        rows = self._diff.rows[: self._row] if self._diff else ()
        self._row = next((each for each in reversed(range(len(rows))) if rows[each].sign == HUNK), 0)

    def do_scroll_left(self) -> None:
        self._shift = max(self._shift - _SHIFT, 0)

    def do_scroll_right(self) -> None:
        self._shift += _SHIFT

    def point(self, pointer: Pointer) -> None:
        if self._files_area.contains(pointer.x, pointer.y) and (pointer.wheel or pointer.clicked):
            clicked = self._first_file + pointer.y - self._files_area.y
            self._choose(self._chosen + pointer.wheel if pointer.wheel else clicked)
        elif pointer.wheel and self._diff:
            last = max(len(self._diff.rows) - self._diff_area.height, self._first_row)
            self._first_row = max(0, min(self._first_row + pointer.wheel * WHEEL_LINES, last))
            self.move_by(pointer.wheel * WHEEL_LINES)
        elif pointer.clicked and self._diff_area.contains(pointer.x, pointer.y):
            for row in self._row_at_line[pointer.y - self._diff_area.y :][:1]:
                self._row = row

    # Notes.

    def _edit_notes(self, change: Callable[[Notes], object]) -> None:
        try:
            if self._session:
                with editing_notes(self._session.directory) as notes:
                    change(notes)
                self._session.notes = notes
        except (UserError, OSError) as error:
            self.deck.complain(str(error))

    def do_viewed(self) -> None:
        if not (change := self._change):
            return
        version = "" if self._is_viewed(change) else _version(change)
        self._edit_notes(lambda notes: notes.viewed.update({storable(change.path): version}))
        order = [*range(self._chosen, len(self._files)), *range(self._chosen)] if version else []
        if (
            index := next((each for each in order if not self._is_viewed(self._files[each])), None)
        ) is not None:
            self._choose(index)

    def do_comment(self) -> None:
        if not self._change or not self._diff:
            return
        path, row = storable(self._change.path), self._diff.rows[self._row]
        (line, removed), old = _place(row), self._comments_by_line().get(_place(row))

        def keep(text: str) -> None:
            quote = storable(row.text) if line else ""
            new = Comment(path=path, line=line, removed=removed, quote=quote, text=text)
            self._edit_notes(lambda notes: _swap(notes, old, new))

        question = TextQuestion(
            self.deck,
            f"Comment on {path}{f':{line}' if line else ''}",
            row.text.strip()[:200] if line else "The whole file.",
            keep,
        )
        question.paste(old.text.encode() if old else b"")
        self.deck.open_dialog(question)

    def do_drop_comment(self) -> None:
        if self._diff and (old := self._comments_by_line().get(_place(self._diff.rows[self._row]))):
            self._edit_notes(lambda notes: _swap(notes, old, None))

    def perform(self, action: str) -> None:
        if hasattr(self, f"do_{action}"):
            super().perform(action)
        elif self._session and (shown := self._shown):
            from agentdeck.tui.review.errands import Errands  # the first frame does not need it

            unviewed = sum(not self._is_viewed(change) for change in self._files)
            getattr(Errands(self.deck, self._session, shown, unviewed), f"do_{action}")()


def _version(change: FileChange) -> str:
    return f"{change.mode} {change.blob}"


def _place(row: DiffRow) -> tuple[int, bool]:
    return row.number, row.sign == "-"


def _swap(notes: Notes, old: Comment | None, new: Comment | None) -> None:
    notes.comments = [each for each in notes.comments if each != old] + ([new] if new else [])

"""The pane: files and evidence on the left, one file's diff on the right."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from agentdeck.api.clashes import clashes_of
from agentdeck.api.review import Comment, Notes
from agentdeck.api.work import name_list, storable
from agentdeck.tui.context import Context, ListKeys
from agentdeck.tui.dialogs.questions import TextQuestion
from agentdeck.tui.engine.drawing import Line, fit, padded
from agentdeck.tui.engine.events import Pointer
from agentdeck.tui.engine.geometry import Rect
from agentdeck.tui.keys.actions import Group
from agentdeck.tui.panes.base import Labels, PaneHost, PaneWidget
from agentdeck.tui.panes.review import parts
from agentdeck.tui.panes.review.diff_rows import DiffRow, DiffRows
from agentdeck.tui.panes.review.diff_view import DiffView, Place, place_of
from agentdeck.tui.panes.review.file_list import FileList, is_viewed, version_of
from agentdeck.tui.panes.review.session import ReviewSession, Shown
from agentdeck.tui.state.layout import Content
from agentdeck.tui.theme import labels
from agentdeck.tui.theme.badges import summary

if TYPE_CHECKING:
    from agentdeck.tui.panes.review.syntax import Highlighted

_WIDTH_FOR_COLUMNS = 90
_STACKED_FILES = 5
_HEIGHT_FOR_EVIDENCE = 13
_MAX_BANNERS = 4


class ReviewPane(ListKeys, PaneWidget):
    GROUPS = (Group.REVIEW, Group.LISTS)

    def __init__(self, ctx: Context, host: PaneHost, content: Content) -> None:
        super().__init__(ctx, host, content)
        self._session: ReviewSession | None = None
        self._list = FileList()
        self._view = DiffView()

    # Keeping in step.

    def catch_up(self) -> None:
        agent = self.agent
        if self._session and (not agent or agent.key != self._session.agent.key):
            self.release()
            self._session, self._list, self._view = None, FileList(), DiffView()
        if agent and self.on_screen:
            self._session = self._session or ReviewSession(self.ctx, agent, self._take_files)
            self._session.follow(agent)

    def release(self) -> None:
        if self._session:
            self._session.close()

    def trace_changed(self, key: str) -> None:
        if self._session and self._session.agent.key == key and self.on_screen:
            self._session.reload_evidence()

    def work_touched(self, key: str) -> None:
        if self._session and self._session.agent.key == key:
            self._session.reload(fresh=False)

    def _take_files(self) -> None:
        if not self._list.take(self._shown.review.files if self._shown else ()):
            self._view = DiffView()

    @property
    def _shown(self) -> Shown | None:
        return self._session.shown if self._session else None

    @property
    def _notes(self) -> Notes:
        return self._session.notes if self._session else Notes()

    @property
    def _diff(self) -> "Highlighted | None":
        change = self._list.current
        return self._session.diff_of(change) if self._session and change else None

    @property
    def _rows(self) -> DiffRows | None:
        diff = self._diff
        return diff.rows if diff else None

    def _comments(self) -> dict[Place, Comment]:
        path = self._list.current and storable(self._list.current.path)
        return {(each.line, each.removed): each for each in self._notes.comments if each.path == path}

    # Drawing.

    def top_labels(self) -> Labels:
        styles, agent, shown = self.styles, self.agent, self._shown
        title = [("Review", self.title_pen)]
        if agent:
            title += [(" · ", styles.muted), *labels.marked_name(agent, styles, styles.text)]
        if not shown:
            return title, ()
        about = (
            f"against {shown.review.base}" if shown.checkpoint is None else f"checkpoint {shown.checkpoint}"
        )
        return [*title, (f" · {about}", styles.muted)], summary(shown.review.in_brief(), styles)

    def bottom_labels(self) -> Labels:
        count, diff = len(self._notes.comments), self._diff
        unsent = self.hint("send_comments", f"send {labels.counted(count, 'comment')}") if count else ()
        return unsent, [(f"{self._view.row + 1:,}/{len(diff.rows):,}", self.styles.muted)] if diff else ()

    def footer_actions(self) -> Sequence[str]:
        if self._shown and self._shown.checkpoint is not None:
            return "roll_back", "all_changes", "checkpoints", "next_file"
        return "next_file", "viewed", "comment", "land", "run_check", "evidence", "checkpoints"

    def body(self, width: int, height: int) -> Sequence[Line]:
        styles, session, shown = self.styles, self._session, self._shown
        if not session:
            return self.explain(("Nothing to review", styles.strong), "An agent's changes show here.")
        if not shown:
            heading = (
                ("Cannot review", styles.error) if session.failure else ("Reading the changes…", styles.muted)
            )
            return self.explain(heading, session.failure or "")
        most = min(_MAX_BANNERS, height // 3)
        banners: list[Line] = [[(" ", styles.text), *line] for line in self._banners(session, shown)[:most]]
        if not self._list.files:
            return [*banners, *self._nothing(shown)[len(banners) :]]
        area = Rect(1, len(banners) + 1, width, height - len(banners))
        arrange = self._stacked if width < _WIDTH_FOR_COLUMNS else self._side_by_side
        return [*banners, *arrange(shown, area)]

    def _stacked(self, shown: Shown, area: Rect) -> list[Line]:
        """A few files, the first piece of evidence, and the diff."""
        styles = self.styles
        listed = min(len(self._list.files), _STACKED_FILES, area.height // 4)
        head = self._file_list(area._replace(height=listed + 1))
        evidence = parts.evidence_items(shown.evidence, styles)
        if evidence and area.height >= _HEIGHT_FOR_EVIDENCE:
            mark, command, end = evidence[0]
            label = " " if shown.evidence.check else " observed "
            head.append([(label, styles.muted), mark, (command, styles.text), (f" {end}", styles.muted)])
        return [*head, *self._diff_view(area._replace(y=area.y + len(head), height=area.height - len(head)))]

    def _side_by_side(self, shown: Shown, area: Rect) -> list[Line]:
        styles, (_, top, width, height) = self.styles, area
        side = min(max(width // 3, 30), 48)
        # Only a project with no check can have neither an outcome nor a warning.
        has_check = shown.evidence.check or shown.check_warning
        check_hint = self.hint("run_check", "runs it in the sandbox" if has_check else "says how to set one")
        evidence = parts.evidence_lines(shown.evidence, side, styles, check_hint)
        listed = max(min(len(self._list.files) + 2, height * 2 // 3), height - len(evidence))
        files = padded(self._file_list(Rect(1, top, side, listed)), listed)
        left = padded([*files, *evidence], height)
        right = padded(self._diff_view(Rect(side + 2, top, width - side - 1, height)), height)
        return [[*fit(left[y], side), ("│", styles.border), *right[y]] for y in range(height)]

    def _nothing(self, shown: Shown) -> list[Line]:
        hints = [self.hint("checkpoints")]
        if shown.review.landed:
            hints.append(self.hint("remove_agent", "moves it to the trash"))
            return self.explain(
                ("✓ Landed", self.styles.done), f"{shown.review.base} has all of this work.", hints
            )
        if shown.checkpoint is not None:
            return self.explain(("The start", self.styles.strong), "", [self.hint("roll_back"), *hints])
        return self.explain(
            ("No changes", self.styles.strong), "They show here as the agent makes them.", hints
        )

    def _banners(self, session: ReviewSession, shown: Shown) -> list[Line]:
        styles, review = self.styles, shown.review
        lines: list[Line] = [
            [(problem, styles.error)] for problem in (session.failure, review.problem) if problem
        ]
        if self._notes.outbox:
            waits = "A message waits until the agent is surely at rest.  ", styles.accent
            lines.append([waits, *self.hint("take_back", "takes it back, to your clipboard")])
        lines += [[(text, styles.waiting)] for text in (shown.carried, review.revert_warning) if text]
        if review.conflicts:
            files = name_list(review.conflicts, 3)
            lines.append(
                [(f"≠ Conflicts with {review.base} in {files}.  ", styles.waiting), *self.hint("ask_rebase")]
            )
        for name, clashing in clashes_of(session.agent, self.ctx.roster.agents).items():
            lines.append([(f"≠ Conflicts with the agent {name} in {name_list(clashing)}.", styles.waiting)])
        if shown.evidence.memory:
            lines.append(
                [("It has added to its memory.  ", styles.accent), *self.hint("memory", "shows that")]
            )
        return lines

    def _file_list(self, area: Rect) -> list[Line]:
        return self._list.lines(area, self._notes, self.styles)

    def _diff_view(self, area: Rect) -> list[Line]:
        files, diff = self._list, self._diff
        change = files.files[files.chosen]
        title = parts.file_title(change, area.width, self.styles)
        if self._session and self._session.is_folded(change):
            folded = [("  This file is large.  ", self.styles.text), *self.hint("load_file", "loads it")]
            return [*title, (), folded]
        if not diff or area.height <= len(title):
            return title
        if self._session:  # so that keys typed right after a move to the next file find it
            self._session.diff_of(files.files[files.beside(1)])
        below = area._replace(y=area.y + len(title), height=area.height - len(title))
        return [
            *title,
            *self._view.lines(diff, below, self._comments(), self.styles, focused=self.has_keyboard),
        ]

    # Moving about.

    def _choose(self, index: int) -> None:
        self._list.choose(index)
        self._view = DiffView()

    def move_by(self, count: int) -> None:
        if rows := self._rows:
            self._view.move_by(count, rows)

    def do_next_file(self) -> None:
        self._choose(self._list.beside(1))

    def do_previous_file(self) -> None:
        self._choose(self._list.beside(-1))

    def do_next_hunk(self) -> None:
        rows = self._rows
        if not rows or not self._view.next_hunk(rows):
            self.do_next_file()

    def do_previous_hunk(self) -> None:
        if rows := self._rows:
            self._view.previous_hunk(rows)

    def do_load_file(self) -> None:
        if self._session and self._list.current:
            self._session.toggle_fold(self._list.current)

    def do_scroll_left(self) -> None:
        self._view.shift(-1)

    def do_scroll_right(self) -> None:
        self._view.shift(1)

    def point(self, pointer: Pointer) -> None:
        if self._list.area.contains(pointer.x, pointer.y) and (pointer.wheel or pointer.clicked):
            self._choose(self._list.index_for(pointer))
        elif rows := self._rows:
            self._view.point(pointer, rows)

    # Notes.

    def do_viewed(self) -> None:
        change = self._list.current
        if not self._session or not change:
            return
        version = "" if is_viewed(change, self._notes) else version_of(change)
        self._session.mark_viewed(storable(change.path), version)
        following = self._list.next_unviewed(self._notes)
        if version and following is not None:
            self._choose(following)

    def _current_row(self) -> DiffRow | None:
        """The diff may have grown shorter since it was drawn."""
        rows = self._rows
        return rows[min(self._view.row, len(rows) - 1)] if rows else None

    def do_comment(self) -> None:
        session, change, row = self._session, self._list.current, self._current_row()
        if not session or not change or not row:
            return
        path = storable(change.path)
        (line, removed), old = place_of(row), self._comments().get(place_of(row))

        def keep(text: str) -> None:
            quote = storable(row.text) if line else ""
            new = Comment(path=path, line=line, removed=removed, quote=quote, text=text)
            session.replace_comment(old, new)

        question = TextQuestion(
            self.ctx,
            f"Comment on {path}{f':{line}' if line else ''}",
            row.text.strip()[:200] if line else "The whole file.",
            keep,
        )
        question.paste(old.text.encode() if old else b"")
        self.ctx.open_dialog(question)

    def do_drop_comment(self) -> None:
        row = self._current_row()
        old = self._comments().get(place_of(row)) if row else None
        if self._session and old:
            self._session.replace_comment(old, None)

    def perform(self, action: str) -> None:
        if hasattr(self, f"do_{action}"):
            super().perform(action)
        elif self._session and self._shown:
            from agentdeck.tui.panes.review.actions import ReviewActions  # the first frame does not need it

            unviewed = sum(not is_viewed(change, self._notes) for change in self._list.files)
            getattr(ReviewActions(self.ctx, self._session, self._shown, unviewed), f"do_{action}")()

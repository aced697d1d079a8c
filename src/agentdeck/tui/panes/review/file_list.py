"""The changed files of a review, and which one is chosen."""

from collections import Counter
from collections.abc import Sequence

from agentdeck.api.review import Notes
from agentdeck.api.work import FileChange, storable
from agentdeck.tui.engine.drawing import Line, scrolled
from agentdeck.tui.engine.events import Pointer
from agentdeck.tui.engine.geometry import NOWHERE, Rect
from agentdeck.tui.panes.review import parts
from agentdeck.tui.theme import labels
from agentdeck.tui.theme.styles import Styles


def version_of(change: FileChange) -> str:
    """A file counts as viewed only for as long as this stays the same."""
    return f"{change.mode} {change.blob}"


def is_viewed(change: FileChange, notes: Notes) -> bool:
    return notes.viewed.get(storable(change.path)) == version_of(change)


class FileList:
    def __init__(self) -> None:
        self.files: Sequence[FileChange] = ()
        self.chosen = self._top = 0
        self.area = NOWHERE

    @property
    def current(self) -> FileChange | None:
        return self.files[self.chosen] if self.files else None

    def beside(self, step: int) -> int:
        return (self.chosen + step) % max(len(self.files), 1)

    def choose(self, index: int) -> None:
        self.chosen = max(0, min(index, len(self.files) - 1))

    def take(self, files: Sequence[FileChange]) -> bool:
        """The same file stays chosen, wherever it is now. False if it has gone."""
        path = self.current.path if self.current else None
        self.files = files
        same = next((index for index, change in enumerate(files) if change.path == path), None)
        self.choose(self.chosen if same is None else same)
        return same is not None

    def next_unviewed(self, notes: Notes) -> int | None:
        order = map(self.beside, range(len(self.files)))
        return next((index for index in order if not is_viewed(self.files[index], notes)), None)

    def index_for(self, pointer: Pointer) -> int:
        return self.chosen + pointer.wheel if pointer.wheel else self._top + pointer.y - self.area.y

    def lines(self, area: Rect, notes: Notes, styles: Styles) -> list[Line]:
        """The first is a heading."""
        files, height = self.files, area.height - 1
        self.area = area._replace(y=area.y + 1, height=height)
        self._top = scrolled(self._top, self.chosen, height, len(files))
        comments = Counter(comment.path for comment in notes.comments)
        viewed = sum(is_viewed(change, notes) for change in files) if notes.viewed else 0
        lines = [parts.heading(labels.counted(len(files), "file"), area.width, styles, f"{viewed} viewed")]
        for index in range(self._top, min(self._top + height, len(files))):
            change = files[index]
            marks = {"chosen": index == self.chosen, "viewed": is_viewed(change, notes)}
            lines.append(
                parts.file_line(change, area.width, styles, comments=comments[storable(change.path)], **marks)
            )
        return lines

"""Keeps Textual from breaking wide and combined characters at the edge of whatever floats over them."""

from collections.abc import Iterable, Iterator, Sequence

from rich.cells import split_graphemes
from rich.segment import Segment
from textual._compositor import Compositor, ReflowResult
from textual.geometry import Region, Size
from textual.screen import Screen
from textual.strip import Strip
from textual.widget import Widget


class _WholeLineCompositor(Compositor):
    def reflow(self, parent: Widget, size: Size) -> ReflowResult:
        """A character across the edge of what came or went is half outside it, so whole lines are redrawn."""
        result = super().reflow(parent, size)
        self._dirty_regions = {Region(0, each.y, size.width, each.height) for each in self._dirty_regions}
        return result

    def _regions_to_spans(self, regions: Iterable[Region]) -> Iterator[tuple[int, int, int]]:  # type: ignore[override]
        """A region from before a resize may end within a widget, and so within a character."""
        for y, start, end in super()._regions_to_spans(regions):
            if y < len(self.cuts):
                yield y, start, next((cut for cut in self.cuts[y] if cut >= end), self.cuts[y][-1])


class WholeLineScreen(Screen[None]):
    def __init__(self) -> None:
        super().__init__()
        self._compositor = _WholeLineCompositor()


class CuttableStrip(Strip):
    """Rich cuts between code points, so the rest of a combined character would shift the rest of the line."""

    def divide(self, cuts: Iterable[int]) -> Sequence[Strip]:
        ends = [cut for cut in cuts if cut <= self.cell_length]
        if ends == [self.cell_length]:
            return [self]
        pieces = Strip(_split_at(self, ends), self.cell_length).divide(ends)
        return [CuttableStrip(piece, piece.cell_length) for piece in pieces]

    def crop(self, start: int, end: int | None = None) -> Strip:
        end = self.cell_length if end is None else min(end, self.cell_length)
        return self.divide([start, end] if start > 0 else [end])[-1] if start < end else Strip([], 0)


def _split_at(segments: Iterable[Segment], cuts: Sequence[int]) -> Iterator[Segment]:
    """A character that lies across a cut becomes spaces."""
    x = 0
    for segment in segments:
        text, style, _ = segment
        end = x + segment.cell_length
        if text.isascii() or not any(x < cut < end for cut in cuts):
            yield segment
        else:
            piece = ""
            for start, stop, cells in split_graphemes(text)[0]:
                if x in cuts and piece:
                    yield Segment(piece, style)
                    piece = ""
                if any(x < cut < x + cells for cut in cuts):
                    yield from (Segment(piece, style), Segment(" " * cells, style))
                    piece = ""
                else:
                    piece += text[start:stop]
                x += cells
            yield Segment(piece, style)
        x = end

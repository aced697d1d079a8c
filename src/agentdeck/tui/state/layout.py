"""The tree of panes, where each lands on the screen, and the file that keeps it for next time."""

import math
from collections.abc import Callable, Iterator, Sequence
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from agentdeck.system import paths
from agentdeck.system.documents import read_cache, write_cache
from agentdeck.tui.engine.geometry import Axis, Rect

FORMAT = 1
MIN_WIDTH, MIN_HEIGHT = 12, 3


class PaneKind(StrEnum):
    TERMINAL = "terminal"
    SHELL = "shell"
    TRACE = "trace"
    ALL_TRACES = "all_traces"
    ACCESS = "access"
    INBOX = "inbox"
    REVIEW = "review"
    COMPARE = "compare"


class Content(Struct, frozen=True, omit_defaults=True):
    view: PaneKind = PaneKind.TERMINAL
    agent: str | None = None  # without one a terminal is empty, and other views follow the current agent
    terminal: int = 0


class Pane(Struct, frozen=True, tag="pane"):
    id: int
    content: Content = Content()


class Split(Struct, frozen=True, tag="split"):
    axis: Axis
    first: "Pane | Split"
    second: "Pane | Split"
    ratio: float = 0.5  # the share of `first`


Node = Pane | Split


class Layout(Struct, frozen=True):
    root: Node = Pane(1)
    focus: int = 1
    zoomed: bool = False
    before_grid: Node | None = None
    sidebar: bool | None = None  # None: shown if there is room


class Divider(NamedTuple):
    path: tuple[bool, ...]  # from the root to its split; True is `second`
    split: Split
    area: Rect
    position: int  # where the second part begins


def panes(node: Node) -> list[Pane]:
    return [node] if isinstance(node, Pane) else panes(node.first) + panes(node.second)


def _least(node: Node, axis: Axis) -> int:
    if isinstance(node, Pane):
        return MIN_WIDTH if axis is Axis.ACROSS else MIN_HEIGHT
    sizes = _least(node.first, axis), _least(node.second, axis)
    return sum(sizes) if node.axis is axis else max(sizes)


def fits(node: Node, area: Rect) -> bool:
    return all(_least(node, axis) <= area.span(axis)[1] for axis in Axis)


def _first_size(split: Split, total: int, wanted: int) -> int:
    return max(_least(split.first, split.axis), min(wanted, total - _least(split.second, split.axis)))


def _halves(split: Split, area: Rect) -> tuple[Rect, Rect]:
    x, y, width, height = area
    total = area.span(split.axis)[1]
    size = _first_size(split, total, round(total * min(max(split.ratio, 0), 1)))
    if split.axis is Axis.ACROSS:
        return Rect(x, y, size, height), Rect(x + size, y, width - size, height)
    return Rect(x, y, width, size), Rect(x, y + size, width, height - size)


def tile(node: Node, area: Rect) -> dict[int, Rect]:
    if isinstance(node, Pane):
        return {node.id: area}
    first, second = _halves(node, area)
    return tile(node.first, first) | tile(node.second, second)


def arrange(layout: Layout, area: Rect) -> dict[int, Rect]:
    """The panes in view. Where there is no room for all, the focused one gets what there is."""
    if area.width < MIN_WIDTH or area.height < MIN_HEIGHT:
        return {}
    return {layout.focus: area} if layout.zoomed or not fits(layout.root, area) else tile(layout.root, area)


def dividers(node: Node, area: Rect, path: tuple[bool, ...] = ()) -> Iterator[Divider]:
    """Outermost first."""
    if isinstance(node, Split):
        first, second = _halves(node, area)
        yield Divider(path, node, area, second.span(node.axis)[0])
        yield from dividers(node.first, first, (*path, False))
        yield from dividers(node.second, second, (*path, True))


def divider_at(root: Node, area: Rect, x: int, y: int) -> Divider | None:
    """Each pane has its own border, so a divider is two cells thick."""
    for divider in dividers(root, area):
        along = x if divider.split.axis is Axis.ACROSS else y
        if divider.area.contains(x, y) and along in (divider.position - 1, divider.position):
            return divider
    return None


def move_divider(root: Node, divider: Divider, position: int) -> Node:
    start, total = divider.area.span(divider.split.axis)
    ratio = _first_size(divider.split, total, position - start) / total

    def descend(node: Node, path: tuple[bool, ...]) -> Node:
        if isinstance(node, Pane):
            return node
        if not path:
            return replace(node, ratio=ratio)
        if path[0]:
            return replace(node, second=descend(node.second, path[1:]))
        return replace(node, first=descend(node.first, path[1:]))

    return descend(root, divider.path)


def resize(root: Node, area: Rect, pane_id: int, axis: Axis, cells: int) -> Node:
    """Moves the nearest divider around the pane."""
    around = [
        divider
        for divider in dividers(root, area)
        if divider.split.axis is axis and any(pane.id == pane_id for pane in panes(divider.split))
    ]
    return move_divider(root, around[-1], around[-1].position + cells) if around else root


def map_panes(node: Node, change: Callable[[Pane], Node]) -> Node:
    if isinstance(node, Pane):
        return change(node)
    return replace(node, first=map_panes(node.first, change), second=map_panes(node.second, change))


def put(root: Node, pane_id: int, content: Content) -> Node:
    return map_panes(root, lambda pane: Pane(pane_id, content) if pane.id == pane_id else pane)


def split(root: Node, pane_id: int, axis: Axis, new: Pane) -> Node:
    return map_panes(root, lambda pane: Split(axis, pane, new) if pane.id == pane_id else pane)


def swap(root: Node, one: Pane, other: Pane) -> Node:
    return map_panes(root, lambda pane: {one.id: other, other.id: one}.get(pane.id, pane))


def remove(node: Node, pane_id: int) -> Node | None:
    if isinstance(node, Pane):
        return None if node.id == pane_id else node
    first, second = remove(node.first, pane_id), remove(node.second, pane_id)
    return replace(node, first=first, second=second) if first and second else first or second


def neighbor(rects: dict[int, Rect], pane_id: int, axis: Axis, step: int) -> int | None:
    """The pane that shares the most of that edge."""
    other_axis = Axis.DOWN if axis is Axis.ACROSS else Axis.ACROSS
    start, length = rects[pane_id].span(axis)
    side, side_length = rects[pane_id].span(other_axis)
    shared = {}
    for candidate, rect in rects.items():
        (begin, size), (other_side, other_length) = rect.span(axis), rect.span(other_axis)
        overlap = min(side + side_length, other_side + other_length) - max(side, other_side)
        if overlap > 0 and (begin == start + length if step > 0 else begin + size == start):
            shared[candidate] = overlap
    return max(shared, key=shared.__getitem__, default=None)


def _evenly(axis: Axis, nodes: Sequence[Node]) -> Node:
    if len(nodes) == 1:
        return nodes[0]
    half = len(nodes) // 2
    return Split(axis, _evenly(axis, nodes[:half]), _evenly(axis, nodes[half:]), half / len(nodes))


def grid(members: Sequence[Pane]) -> Node:
    across = math.ceil(math.sqrt(len(members)))
    rows = [members[start : start + across] for start in range(0, len(members), across)]
    return _evenly(Axis.DOWN, [_evenly(Axis.ACROSS, row) for row in rows])


def presets(members: Sequence[Pane]) -> list[Node]:
    """For two panes or more: columns, rows, one large on top, one large on the left, and tiles."""
    main, *rest = members
    return [
        _evenly(Axis.ACROSS, members),
        _evenly(Axis.DOWN, members),
        Split(Axis.DOWN, main, _evenly(Axis.ACROSS, rest), 0.65),
        Split(Axis.ACROSS, main, _evenly(Axis.DOWN, rest), 0.62),
        grid(members),
    ]


def _path() -> Path:
    return paths.state_dir() / "layout.json"


def load_layout() -> Layout:
    layout = read_cache(_path(), Layout, version=FORMAT)
    ids = [pane.id for pane in panes(layout.root)]
    return layout if layout.focus in ids and len(set(ids)) == len(ids) else Layout()


def save_layout(layout: Layout) -> None:
    write_cache(_path(), layout, version=FORMAT)

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentdeck.system import paths
from agentdeck.tui.engine.geometry import Axis, Rect
from agentdeck.tui.state import layout as tree
from agentdeck.tui.state.layout import Content, Layout, Pane, Split, load_layout, save_layout

AREA = Rect(5, 1, 120, 40)
THREE = Split(Axis.ACROSS, Pane(1), Split(Axis.DOWN, Pane(2), Pane(3)))
EDITS = st.tuples(
    st.sampled_from(["split", "split", "remove", "resize", "swap", "preset"]),
    st.integers(0, 99),
    st.sampled_from(Axis),
    st.integers(-200, 200),
)


@given(st.lists(EDITS, max_size=30))
def test_panes_always_cover_the_area_exactly_and_keep_their_least_size(edits):
    root = Pane(0)
    for number, (edit, pick, axis, cells) in enumerate(edits, 1):
        panes = tree.panes(root)
        pane = panes[pick % len(panes)]
        changed = {
            "split": tree.split(root, pane.id, axis, Pane(number)),
            "remove": tree.remove(root, pane.id) or root,
            "resize": tree.resize(root, AREA, pane.id, axis, cells),
            "swap": tree.swap(root, pane, panes[0]),
            "preset": tree.presets(panes)[pick % 5] if len(panes) > 1 else root,
        }[edit]
        root = changed if tree.fits(changed, AREA) else root
    rects = tree.tile(root, AREA)
    cells = [
        (x + dx, y + dy)
        for x, y, width, height in rects.values()
        for dx in range(width)
        for dy in range(height)
    ]
    assert len(rects) == len(tree.panes(root))
    assert len(cells) == len(set(cells)) == AREA.width * AREA.height
    assert all(AREA.contains(*cell) for cell in cells)
    assert all(rect.width >= tree.MIN_WIDTH and rect.height >= tree.MIN_HEIGHT for rect in rects.values())


def test_neighbours():
    rects = tree.tile(THREE, AREA)
    assert tree.neighbor(rects, 3, Axis.ACROSS, -1) == 1
    assert tree.neighbor(rects, 3, Axis.DOWN, -1) == 2
    assert tree.neighbor(rects, 3, Axis.DOWN, 1) is None


def test_resizing_moves_the_nearest_divider_by_whole_cells():
    rects = tree.tile(tree.resize(THREE, AREA, 3, Axis.ACROSS, -7), AREA)
    assert (rects[1].width, rects[3].width, rects[3].height) == (53, 67, 20)


def test_both_borders_of_a_divider_can_be_held():
    assert [bool(tree.divider_at(THREE, AREA, x, 5)) for x in (63, 64, 65, 66)] == [False, True, True, False]


def test_without_room_the_focused_pane_gets_it_all():
    tiny = Rect(0, 0, 20, 4)
    assert tree.arrange(Layout(THREE, focus=3), tiny) == {3: tiny}


def test_a_layout_is_saved():
    paths.state_dir().mkdir(parents=True)
    layout = Layout(tree.put(THREE, 2, Content(agent="x")), focus=2, zoomed=True)
    save_layout(layout)
    assert load_layout() == layout


@pytest.mark.parametrize("text", ["{", '{"format": 9, "data": {}}', '{"format": 1, "data": {"focus": 7}}'])
def test_a_damaged_layout_gives_way_to_a_fresh_one(text):
    paths.state_dir().mkdir(parents=True)
    (paths.state_dir() / "layout.json").write_text(text)
    assert load_layout() == Layout()

import pytest
from rich.segment import Segment

from agentdeck.tui.engine.compositing import CuttableStrip

LINE = "aあ👩‍💻e\u0301❤️z"  # cells: 1, 2, 2, 1, 2, 1


@pytest.mark.parametrize(
    ("cuts", "pieces"),
    [
        ([3, 5, 9], ["aあ", "👩‍💻", "e\u0301❤️z"]),
        ([2, 4, 7, 9], ["a ", "  ", " e\u0301 ", " z"]),
        ([6, 9], ["aあ👩‍💻e\u0301", "❤️z"]),
    ],
)
def test_a_cut_leaves_a_character_whole_or_blank(cuts, pieces):
    strip = CuttableStrip([Segment(LINE)])
    assert [piece.text for piece in strip.divide(cuts)] == pieces
    assert strip.crop(cuts[0], cuts[1]).text == pieces[1]

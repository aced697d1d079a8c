"""An ended agent's screen, in a pane of another width."""

import pytest

from agentdeck.api.screen import Row, rows_as_text
from agentdeck.terminal.emulator import Emulator
from agentdeck.tui.panes.terminal.reflow import reflow


def fitted(text, width, cols=40):
    emulator = Emulator(cols, 12, None)
    emulator.feed(text.replace("\n", "\r\n").encode())
    rows = reflow(emulator.screen()[0], width)
    assert all(sum(run.width for run in row.runs) <= width for row in rows)
    return rows


def shown(*arguments, **options):
    return rows_as_text(fitted(*arguments, **options), unwrap=False).split("\n")


def test_a_box_stays_a_box():
    box = [f"╭{'─' * 38}╮", f"│{' Run it?':38}│", f"│{' rm -r build docs node_modules':38}│", f"╰{'─' * 38}╯"]
    assert shown("\n".join(box), 20) == [
        "╭──────────────────╮",
        "│ Run it?          │",
        "│ rm -r build docs │",
        "│node_modules      │",
        "╰──────────────────╯",
    ]


def test_a_rule_and_a_status_line_stay_one_row_each():
    assert shown(f"{'─' * 40}\n{'? for help':36}opus", 20) == ["─" * 20, "? for help      opus"]


def test_what_the_terminal_had_wrapped_is_wrapped_anew_between_words():
    text = "the quick brown fox jumps over the lazy dog and runs off"
    assert shown(text, 30) == ["the quick brown fox jumps", "over the lazy dog and runs off"]
    assert shown(text, 80) == [text]


@pytest.mark.parametrize(
    "text", ["    return first_value + second_value", "--- a/src/orders/refunds.py", "x" * 95]
)
def test_text_is_copied_as_it_was(text):
    assert rows_as_text(fitted(text, 26), unwrap=True) == text


def test_a_wide_character_is_not_split():
    assert shown("abcあde", 4) == ["abc", "あde"]


def test_a_pane_with_no_room_inside_its_border_takes_a_blank_row():
    assert reflow([Row()], -1) == [Row()]

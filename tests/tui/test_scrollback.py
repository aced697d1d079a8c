from agentdeck.terminal.emulator import Emulator
from agentdeck.tui.panes.terminal.scrollback import Scrollback


def rows_of(text, cols=12):
    emulator = Emulator(cols, 5, None)
    emulator.feed(text.replace("\n", "\r\n").encode())
    return emulator.screen()[0]


def at_top(text):
    scrollback = Scrollback(rows_of(text), 5)
    scrollback.move_to(0, 0)
    return scrollback


def test_each_step_takes_one_character_however_wide():
    text = at_top("AXあe\u0301Yb")
    text.step(1)
    text.anchor = text.cursor
    seen = []
    for _ in range(3):
        text.step(1)
        seen.append((text.column(text.cursor), text.selected_text()))
    assert seen == [(2, "Xあ"), (4, "Xあe\u0301"), (5, "Xあe\u0301Y")]
    assert text.at(0, 2) == text.at(0, 3)


def test_a_wrapped_line_is_copied_and_found_as_one():
    text = at_top("0123456789 needle\nnext")
    assert text.search("NEEDLE") is False
    assert text.search("9 nee")
    assert text.selected_text() == "9 nee"
    text.anchor, text.whole_lines = text.cursor, True
    text.move_lines(2)
    assert text.selected_text() == "0123456789 needle\nnext"


def test_search_goes_up_into_the_history_and_round():
    text = Scrollback(rows_of("x\nhit"), 5)
    text.prepend(rows_of("Hit"))
    text.search("hit")
    lines = [text.cursor.line]
    for _ in range(2):
        text.find(-1)
        lines.append(text.cursor.line)
    assert lines == [1, -5, 1]


def test_words():
    text = at_top("one two.x\n  three")
    stops = []
    for move in [text.next_word] * 4 + [lambda: text.word_edge(1)] + [lambda: text.word_edge(-1)] * 2:
        move()
        stops.append(tuple(text.cursor))
    assert stops == [(0, 4), (0, 7), (0, 8), (1, 2), (1, 6), (1, 2), (0, 8)]
    text.select_word()
    assert text.selected_text() == "two.x"

"""The field of several rows, and the history behind it."""

import random

from rich.cells import cell_len

from agentdeck.tui.engine.events import Key
from agentdeck.tui.engine.text_editor import TextEditor
from agentdeck.tui.state.history import MAX_TEXTS, add_to_history, load_history


def press(editor, *names):
    for name in names:
        editor.press(Key(b"", name))


def test_lines_wrap_between_words_and_the_cursor_stays_in_view():
    editor = TextEditor("one two three\n\nあいうえおか\x1b")
    assert editor.rows(10, 9) == (["one two ", "three", "", "あいうえお", "か\\x1b"], 6, 4)
    assert editor.rows(10, 2) == (["あいうえお", "か\\x1b"], 6, 1)
    assert [editor.move_rows(-1) for _ in range(5)] == [True] * 4 + [False]
    assert editor.rows(10, 2) == (["one two ", "three"], 0, 0)


def test_any_text_is_shown_whole_and_within_the_width():
    chance = random.Random(1)
    for _ in range(300):
        text, width = "".join(chance.choices("ab \nあ", k=chance.randrange(40))), chance.randrange(3, 12)
        rows, column, row = TextEditor(text).rows(width, 100)
        assert "".join(rows) == text.replace("\n", "")
        assert max(map(cell_len, rows)) <= width and column < width and row == len(rows) - 1


def test_the_keys_for_a_line_keep_to_that_line():
    editor = TextEditor()
    editor.insert("first\r\nsecond\rthird")
    editor.move_rows(-1)
    press(editor, "ctrl+e", "!", "ctrl+a", ">")
    assert editor.text == "first\n>second!\nthird"
    press(editor, "ctrl+k", "ctrl+u")
    assert editor.text == "first\n\nthird"
    press(editor, "ctrl+k", "end", "ctrl+w")
    assert editor.text == "first\n"


def test_history_never_replaces_what_the_user_wrote():
    editor, earlier = TextEditor(), ["new\ner", "older"]
    seen = [(editor.recall(earlier, by), editor.text) for by in (1, 1, 1, -1, -1, -1)]
    assert seen == [
        (True, "new\ner"),
        (True, "older"),
        (False, "older"),
        (True, "new\ner"),
        (True, ""),
        (False, ""),
    ]
    editor.recall(earlier, 1)
    press(editor, "!")
    assert not editor.recall(earlier, 1) and editor.text == "new\ner!"


def test_history_is_bounded_and_has_each_text_once(home):
    for text in (*map(str, range(MAX_TEXTS + 5)), "50", " "):
        add_to_history("task", text)
    kept = load_history("task")
    assert kept[:2] == ["50", str(MAX_TEXTS + 4)] and len(set(kept)) == len(kept) == MAX_TEXTS
    assert load_history("message") == []

import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentdeck.api.screen import RGB, Attribute, Colors, Cursor, Modes, Pen, Run, rows_as_text
from agentdeck.terminal.emulator import SCROLLBACK_LINES, Emulator
from agentdeck.terminal.encoding import encode_mouse, encode_paste


class Recorder:
    def __init__(self):
        self.calls = []

    def __getattr__(self, name):
        return lambda *arguments: self.calls.append((name.removeprefix("on_"), *arguments))


def emulate(output, cols=20, rows=4):
    recorder = Recorder()
    emulator = Emulator(cols, rows, recorder)
    emulator.feed(output.encode())
    return emulator, recorder.calls


def runs(output):
    return emulate(output)[0].screen()[0][0].runs


def test_styles_keep_palette_indexes_and_true_colour():
    assert runs("a\x1b[1;31mb\x1b[0;48;2;1;2;3;4:3;58;5;9mc") == (
        Run("a"),
        Run("b", Pen(foreground=1, attributes=Attribute.BOLD)),
        Run("c", Pen(background=RGB | 0x010203, underline=3, underline_color=9)),
    )


def test_erasing_keeps_the_background():
    assert runs("\x1b[48;2;1;2;3m\x1b[K") == (Run(" " * 20, Pen(background=RGB | 0x010203)),)
    assert runs("\x1b[44m\x1b[K") == (Run(" " * 20, Pen(background=4)),)


def test_wide_and_combined_characters_are_one_cluster_each():
    assert [(run.text, run.width) for run in runs("Aあe\u0301👩‍💻b")] == [
        ("A", 1),
        ("あ", 2),
        ("e\u0301", 1),
        ("👩‍💻", 2),
        ("b", 1),
    ]


def test_neighbouring_links_stay_apart():
    output = "\x1b]8;;http://a.example.test\x1b\\aa\x1b]8;;http://b.example.test\x1b\\b\x1b]8;;\x1b\\c"
    assert [(run.text, run.pen.link) for run in runs(output)] == [
        ("aa", "http://a.example.test"),
        ("b", "http://b.example.test"),
        ("c", ""),
    ]


def test_a_row_cannot_carry_more_than_a_few_long_links():
    def links(count):
        cells = (f"\x1b]8;;http://example.test/{'ab'[n % 2] * 1500}\x1b\\x" for n in range(count))
        return [run.pen.link for run in runs("".join(cells))]

    assert all(links(4)) and not any(links(20))


@pytest.mark.parametrize("shape", range(7))
def test_cursor_shape(shape):
    assert emulate(f"ab\x1b[3 q\x1b[{shape} q")[0].screen()[1] == Cursor(2, 0, True, shape)


def test_modes_are_followed_and_cleared_by_a_reset():
    emulator, _ = emulate("\x1b[?1049h\x1b[>5u\x1b[>4;1m\x1b[?1h\x1b=\x1b[?1002h")
    assert emulator.modes() == Modes(5, 1, True, True, 1002, True)
    emulator.feed(b"\x1bc")
    assert emulator.modes() == Modes()


@pytest.mark.parametrize("step", [1, 3, 1000])
def test_reports_and_replies_come_in_order_however_the_output_is_split(step):
    output = b"\x1b]7501;?\x1b\\\x1b[c\x1b]7501;state=done\x07\x1bc\x1b]2;hi\x07\x1b]7501;state=idle\x1b\\"
    emulator, calls = emulate("")
    for start in range(0, len(output), step):
        emulator.feed(output[start : start + step])
    assert [call for call in calls if call != ("title", "")] == [
        ("reply", b"\x1b]7501;?\x1b\\"),
        ("reply", b"\x1b[?62;22c"),
        ("status_report", b"state=done"),
        ("progress", False),
        ("reset",),
        ("title", "hi"),
        ("status_report", b"state=idle"),
    ]


def test_colour_and_size_queries_are_answered():
    emulator, calls = emulate("")
    emulator.set_colors(Colors(0x111111, 0xFAFAFA, (0, 0xAA0000)))
    emulator.feed(b"\x1b]11;?\x07\x1b]4;1;?\x07\x1b[?996n\x1b[18t")
    assert [data for _, data in calls] == [
        b"\x1b]11;rgb:fafa/fafa/fafa\x07",
        b"\x1b]4;1;rgb:aaaa/0000/0000\x07",
        b"\x1b[?997;2n",
        b"\x1b[8;4;20t",
    ]


def test_a_clipboard_write_is_reported_and_a_read_gets_nothing():
    assert emulate("\x1b]52;c;aGk=\x07\x1b]52;c;?\x07")[1] == [("clipboard_write", "hi")]


@pytest.mark.parametrize("cols", [40, 120, 300])
def test_scrollback_holds_ten_thousand_lines_even_when_compressed(cols):
    emulator, _ = emulate("".join(f"\x1b[3{n % 8}m{n}\r\n" for n in range(40_000)), cols, 50)
    while emulator.compress():
        pass
    total = emulator.scrollback_rows
    assert SCROLLBACK_LINES <= total < 2 * SCROLLBACK_LINES
    rows = emulator.scrollback(total - SCROLLBACK_LINES, total) + emulator.screen()[0]
    assert rows_as_text(rows, unwrap=True).split() == [str(n) for n in range(29_951, 40_000)]


def test_a_mark_follows_its_row():
    emulator, _ = emulate("".join(f"{n}\r\n" for n in range(30_000)), 80)
    mark = emulator.mark(emulator.scrollback_rows - 1)
    emulator.feed(b"x\r\n" * 3000)
    assert emulator.scrollback(mark.row, mark.row + 1)[0].text == "29996"
    mark.free()


def test_reflow():
    emulator, _ = emulate("0123456789" * 3)
    emulator.resize(30, 4)
    assert emulator.screen()[0][0].text == "0123456789" * 3


PIECES = [
    "\x1b[",
    "\x1b]",
    "?",
    ";",
    "3",
    "40",
    "1049",
    "h",
    "l",
    "m",
    "b",
    "H",
    "J",
    "L",
    "@",
    "あ",
    "\u0301",
    "\n",
    "x" * 9,
    "\x07",
]


@settings(max_examples=150)
@given(st.lists(st.one_of(st.sampled_from(PIECES).map(str.encode), st.binary(max_size=4)), max_size=60))
def test_reading_changed_rows_gives_the_same_screen_as_reading_all(pieces):
    stepwise, at_once = emulate("")[0], emulate("")[0]
    for piece in pieces:
        stepwise.feed(piece)
        stepwise.screen()
        at_once.feed(piece)
    rows = stepwise.screen()[0]
    assert rows == at_once.screen()[0]
    assert all(sum(run.width for run in row.runs) <= stepwise.size[0] for row in rows)


def test_paste_markers_come_only_when_asked_for_and_cannot_be_forged():
    assert encode_paste(emulate("")[0], b"a\rb") == b"a\rb"
    assert encode_paste(emulate("\x1b[?2004h")[0], b"a\x1b[201~b") == b"\x1b[200~a [201~b\x1b[201~"


@pytest.mark.parametrize(
    ("modes", "event", "expected"),
    [
        ("", (0, 1, 2, False), b""),
        ("1000", (0, 1, 2, False), b'\x1b[M "#'),
        ("1000", (0, 1, 2, True), b'\x1b[M#"#'),
        ("1000;1006", (0, 1, 2, True), b"\x1b[<0;2;3m"),
        ("1000;1006", (32, 1, 2, False), b""),
        ("1002;1006", (32, 99, -1, False), b"\x1b[<32;20;1M"),
        ("1002;1006", (35, 1, 2, False), b""),
        ("1003;1006", (35, 1, 2, False), b"\x1b[<35;2;3M"),
        ("1049", (64, 1, 2, False), b"\x1b[A" * 3),
    ],
)
def test_mouse_reports(modes, event, expected):
    assert encode_mouse(emulate(f"\x1b[?{modes}h")[0], *event) == expected


def test_the_slow_binding_is_never_imported():
    check = "import sys, agentdeck.runner.terminal.session\n"
    check += "sys.exit(len({'pyghostty', 'cffi'} & {*sys.modules}))"
    assert subprocess.run([sys.executable, "-I", "-c", check]).returncode == 0

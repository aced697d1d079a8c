import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentdeck.tui.engine import events
from agentdeck.tui.engine.events import Key, Pasted, Pointer
from agentdeck.tui.engine.parser import MAX_PASTE_BYTES, InputParser


def parse(*chunks):
    parser = InputParser()
    return [event for chunk in chunks for event in parser.feed(chunk)] + parser.give_up()


@pytest.mark.parametrize(
    ("name", "encodings"),
    [
        ("ctrl+b", ["\x02", "\x1b[98;5u", "\x1b[27;5;98~", "\x1b[98;69:1u", "\x1b[1080::98;5u"]),
        ("ctrl+]", ["\x1d", "\x1b[93;5u"]),
        ("ctrl+space", ["\x00", "\x1b[32;5u"]),
        ("alt+b", ["\x1bb", "\x1b[98;3u"]),
        ("alt+enter", ["\x1b\r", "\x1b[13;3u"]),
        ("shift+enter", ["\x1b[13;2u", "\x1b[27;2;13~"]),
        ("escape", ["\x1b", "\x1b[27u"]),
        ("%", ["%", "\x1b[53:37;2u"]),
        ("A", ["A", "\x1b[97;2u"]),
        ("up", ["\x1b[A", "\x1bOA", "\x1b[1;1:1A"]),
        ("ctrl+left", ["\x1b[1;5D"]),
        ("shift+tab", ["\x1b[Z", "\x1b[9;2u"]),
        ("f5", ["\x1b[15~"]),
        ("あ", ["あ"]),
        ("", ["\x1b[98;5:3u", "\x1b[57442;5u", "\x1b[?1u", "\x1b[99999999999u"]),
        ("", ["\x9b", "\x1b[155u", "\x1b[55296u"]),  # no text field may be given a control or a surrogate
    ],
)
def test_a_key_has_one_name_in_every_encoding(name, encodings):
    for encoding in encodings:
        assert parse(encoding.encode()) == [Key(encoding.encode(), name)]


def test_escape_is_not_held_back():
    assert InputParser().feed(b"\x1b") == [Key(b"\x1b", "escape")]


PIECES = [b"\x1b", b"[", b"]", b"O", b"1", b";", b":", b"u", b"~", b"\xff", b"\xe3", b"\x81", b"\xed\xa0\x80"]


@given(st.lists(st.lists(st.sampled_from(PIECES)).map(b"".join)))
def test_no_byte_is_lost_or_changed(chunks):
    found = parse(*chunks)
    if all(isinstance(event, Key) for event in found):
        assert b"".join(key.raw for key in found) == b"".join(chunks)


@pytest.mark.parametrize("step", [1, 5, 1000])
def test_a_paste_is_one_event_whatever_it_holds_and_however_it_is_split(step):
    text = b"a\x1b[Ab\x02d\xff\x1b[201"
    data = text + b"\x1b[201~x"
    chunks = [data[start : start + step] for start in range(0, len(data), step)]
    assert parse(b"\x1b[2", b"00~", *chunks) == [Pasted(text), Key(b"x", "x")]


def test_a_paste_that_never_ends_is_given_up_whole():
    assert parse(b"\x1b[200~some text") == [Pasted(b"some text")]


def test_a_paste_over_the_limit_is_refused_and_none_of_it_becomes_keys():
    assert parse(b"\x1b[200~", b"x" * MAX_PASTE_BYTES, b"y" * 99, b"\x1b[201~") == [Pasted(None)]


def test_a_mouse_report_in_the_old_form_is_not_taken_for_keys():
    assert parse(b"\x1b[M y", b"y\x1b[M#yy") == [Pointer(0, 88, 88, False), Pointer(3, 88, 88, True)]


def test_a_pointer_is_never_left_of_or_above_the_screen():
    assert parse(b"\x1b[M \0!\x1b[<0;0;0M") == [Pointer(0, 223, 0, False), Pointer(0, 0, 0, False)]


def test_reports_are_not_keys():
    assert parse(
        b"\x1b[<0;3;4M\x1b[O\x1b]11;rgb:ffff/80", b"80/0000\x1b", b"\\\x1b]4;2;rgb:01/02/03\x07"
    ) == [
        Pointer(0, 2, 3, False),
        events.WindowFocus(False),
        events.ColorReport(events.BACKGROUND, 0xFF8000),
        events.ColorReport(2, 0x010203),
    ]

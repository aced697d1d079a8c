"""What the user's terminal sends to the dashboard."""

from agentdeck.tui.engine.events import ColorReport, InputEvent, Key, Pointer
from agentdeck.tui.engine.parser import InputParser
from tests.fuzz.splits import splits

_LONGEST_UNFINISHED = 80
SEEDS = [
    "aあ\x02\x1bb\x1b[A\x1bOP\x1b[98;5u\x1b[27;5;98~\x1b[1080::98;5:1u".encode(),
    b"\x1b[200~pasted \x1b[A\x1b[201~x\x1b[<0;3;4M\x1b[M yy\x1b[I\x1b[?997;1n",
    b"\x1b]11;rgb:ffff/8080/0000\x1b\\\x1b]4;2;rgb:01/02/03\x07\xe3\x81",
]
WORDS = [
    *b"\x1b[ \x1bO \x1b]10; \x1b]4; \x1b[200~ \x1b[201~ \x1b[< \x1b[M rgb: ;5u \xc2".split(),
    *b"\x1b[27; \x1b[55295u \x1b[1114111u \x1b[160u".split(),
]


def parse(pieces: list[bytes]) -> list[InputEvent]:
    parser = InputParser()
    found = []
    for piece in pieces:
        found += parser.feed(piece)
        assert len(parser._pending) <= _LONGEST_UNFINISHED
    found += parser.give_up()
    assert parser.patience is None
    return found


def with_no_escape_last(pieces: list[bytes]) -> list[bytes]:
    """An Esc at the end of a read is the key, by design, so the stream is never cut there."""
    joined = [b""]
    for piece in pieces:
        joined.append((joined.pop() if joined[-1].endswith(b"\x1b") else b"") + piece)
    return joined


def check(data: bytes) -> None:
    whole = parse([data])
    assert all(parse(with_no_escape_last(pieces)) == whole for pieces in splits(data))
    keys = [event for event in whole if isinstance(event, Key)]
    if len(keys) == len(whole) and b"\x1b]" not in data:  # a report of a colour that is none is dropped
        assert b"".join(key.raw for key in keys) == data
    for event in whole:
        match event:
            case Key():
                assert not any(character < " " or "\x7f" <= character <= "\x9f" for character in event.text)
                assert event.name.encode().decode() == event.name
            case Pointer():
                assert min(event.code, event.x, event.y) >= 0
            case ColorReport():
                assert 0 <= event.rgb < 1 << 24

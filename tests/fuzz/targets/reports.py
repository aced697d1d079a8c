"""Status reports, one a line: parsed, applied, and found in a terminal's output."""

import re

from agentdeck.runner.status.reports import StatusReport, apply_report, parse_report
from agentdeck.runner.status.rules import StateEvidence, derive_state
from agentdeck.terminal.emulator import Emulator
from tests.fuzz.splits import splits

SEEDS = [
    b"state=working\nstate=blocked:id=a/b:kind=permission:msg=UnVuIGl0Pw==\nstate=clear:id=a\nstate=done",
    b"state=error:title=w6k\nstate=idle:msg=Gw==\n\x1bc\n?\n\x1b[>4;2m",
    b"\n".join(b"state=blocked:id=%d" % number for number in range(18)),
]
WORDS = [
    *b"state= :id= :kind= :msg= :title= idle working done blocked error clear question auth".split(),
    *b"\x1b\\ \x1bc \x1b[>4;1m \x1b]7501;".split(),
]


class Heard(list[bytes | None]):
    """The bodies of reports, and None for each reset."""

    on_status_report = list.append

    def on_reset(self) -> None:
        self.append(None)

    def _ignore(self, *_: object) -> None:
        pass

    on_reply = on_title = on_progress = on_clipboard_write = on_hold = _ignore


def hear(pieces: list[bytes]) -> tuple[Heard, int]:
    emulator = Emulator(10, 2, heard := Heard())
    for piece in pieces:
        emulator.feed(piece)
    return heard, emulator.modes().modify_other_keys


def check(data: bytes) -> None:
    bodies = data.split(b"\n")
    records: dict[str, StatusReport] = {}
    for report in filter(None, map(parse_report, bodies)):
        text = report.message or ""
        assert len(text.encode()) <= 2048 and not re.search("[\x00-\x1f\x7f-\x9f]", text)
        assert len(report.id) <= 128 and report.id.isascii() and report.id.isprintable()
        records = apply_report(records, report)
        assert records.get(report.id) == (None if report.state == "clear" else report)
        assert len(records) <= 256 and sum(each.state == "blocked" for each in records.values()) <= 16
        derive_state(StateEvidence(records=records))
    output = b"".join(b"\x1b]7501;%s\x1b\\" % body for body in bodies)
    whole = hear([output])
    assert all(hear(pieces) == whole for pieces in splits(output))

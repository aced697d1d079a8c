"""One file's patch, as rows to show."""

import re
from typing import NamedTuple

HUNK, NOTE = "@", "\\"
_LONGEST_LINE = 2000
_HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)(?:,\d+)? @@")
_NOTED = ("old mode", "new mode", "similarity index", "Binary files")


class DiffRow(NamedTuple):
    sign: str  # "+", "-", " ", HUNK or NOTE
    number: int  # in the old version for a removed line, else in the new; 0 if it is no line of the file
    text: str


def parse_patch(patch: str) -> list[DiffRow]:
    rows: list[DiffRow] = []
    old = new = 0
    in_hunk = False
    for line in patch.split("\n"):
        sign = line[:1]
        if in_hunk and sign in ("+", "-", " "):
            text = line[1:_LONGEST_LINE].removesuffix("\r").expandtabs(4) + "…" * (len(line) > _LONGEST_LINE)
            rows.append(DiffRow(sign, old if sign == "-" else new, text))
            old, new = old + (sign != "+"), new + (sign != "-")
        elif match := _HUNK.match(line):
            old, new, in_hunk = int(match[1]), int(match[2]), True
            rows.append(DiffRow(HUNK, 0, line[:_LONGEST_LINE]))
        elif sign == NOTE:
            rows.append(DiffRow(NOTE, 0, line[2:]))
        else:
            in_hunk = False
            if line.startswith(_NOTED):
                rows.append(DiffRow(NOTE, 0, "A binary file." if line.startswith("Binary") else line))
    return rows

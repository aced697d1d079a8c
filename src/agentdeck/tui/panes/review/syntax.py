"""Colours the rows of a diff a block at a time, as they come into view."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any

from pygments.lexers import get_lexer_for_filename
from pygments.token import Comment, Keyword, Name, Number, String
from pygments.util import ClassNotFound

from agentdeck.tui.panes.review.diff_rows import HUNK, NOTE, DiffRows

Tokens = list[tuple[str, str]]  # text, and the name of its pen in `Styles`

_BLOCK = 100
_KEPT_ROWS = 2000
_LONGEST_LINE = 300  # some lexers take quadratic time
_ROLES = (
    (Comment, "muted"),
    (String, "waiting"),
    (Number, "waiting"),
    (Keyword, "accent"),
    (Name.Tag, "accent"),
    (Name.Function, "working"),
    (Name.Class, "working"),
    (Name.Decorator, "working"),
)


class Highlighted:
    """Make it off the event loop: a lexer takes a while to load."""

    def __init__(self, path: str, rows: DiffRows) -> None:
        self.rows = rows
        self.number_width = len(str(rows.highest_number))
        self._tokens: dict[int, Tokens] = {}
        self._lexer: Any = None
        with suppress(ClassNotFound):
            self._lexer = get_lexer_for_filename(path)

    def tokens(self, index: int) -> Tokens:
        if index not in self._tokens:
            if len(self._tokens) > _KEPT_ROWS:
                self._tokens.clear()
            start = index - index % _BLOCK
            block = range(start, min(start + _BLOCK, len(self.rows)))
            self._tokens.update({each: [(self.rows[each].text, "text")] for each in block})
            for is_heading, run in groupby(block, lambda each: self.rows[each].sign == HUNK):
                lines = [each for each in run if len(self.rows[each].text) <= _LONGEST_LINE]
                for other_side in ("+", "-") if self._lexer and not is_heading else ():
                    self._lex([each for each in lines if self.rows[each].sign not in (other_side, NOTE)])
        return self._tokens[index]

    def _lex(self, indexes: Sequence[int]) -> None:
        lines: list[Tokens] = [[]]
        source = "".join(self.rows[index].text + "\n" for index in indexes)
        for _, kind, text in self._lexer.get_tokens_unprocessed(source):
            role = next((role for family, role in _ROLES if kind in family), "text")
            first, *rest = text.split("\n")
            lines[-1].append((first, role))
            lines += [[(part, role)] for part in rest]
        for index, tokens in zip(indexes, lines, strict=False):
            if "".join(text for text, _ in tokens) == self.rows[index].text:  # a lexer must not hide text
                self._tokens[index] = tokens

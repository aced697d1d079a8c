"""As much of quotes and shell words as it takes to tell where a value ends, and what of it is literal."""

import re
from bisect import bisect_left
from functools import lru_cache

_EXPANSION = r"\$\{[#!(]?[^}:=-]*\}|\$\{\w+:?[-=]|\$\{[^}]*\}|\$\w+|\$[@*#?]"

_DOUBLE_QUOTED = r'"(?:[^"\\]|\\.)*"'
SHELL_WORD = (
    rf"""(?s)(?:\$'(?:[^'\\]|\\.)*'|'[^']*'|{_DOUBLE_QUOTED}|\$\{{[^{{}}\n]*\}}|\\.|[^\s;&|()<>"'`\\])+"""
)
FISH_WORD = rf"""(?s)(?:'(?:[^'\\]|\\.)*'|{_DOUBLE_QUOTED}|\\.|[^\s;&|()<>"'\\])+"""
STRING = rf"""(?s)\"\"\".*?\"\"\"|'''.*?'''|\[\[[^\]\n]*\]\]|{_DOUBLE_QUOTED}|(?:'(?:[^'\\]|\\.)*')+"""
_ENCLOSURE = r"""\\.|'[^'\n]*'?|"(?:[^"\\\n]|\\.)*"?|(?<!\S)#.*"""


def enclosure_at(text: str, position: int) -> tuple[str, int]:
    """The quote or the `#` that a place lies behind in its line, if any, and where that ends."""
    spans = _enclosures(text)
    if index := bisect_left(spans, (position,)):
        start, end = spans[index - 1]
        opening = text[start]
        last = end - 1 if opening != "#" and end - start > 1 and text[end - 1] == opening else end
        if opening != "\\" and position <= last:
            return opening, last
    return "", len(text)


@lru_cache(maxsize=2)
def _enclosures(text: str) -> list[tuple[int, int]]:
    return [match.span() for match in re.finditer(_ENCLOSURE, text)]


def shell_value(word: str) -> tuple[str, str]:
    """Without its quotes, and also without what the shell would fill in."""
    value = literal = ""
    for part in re.findall(rf"""(?s)\$?'[^']*'|{_DOUBLE_QUOTED}|\\.|(?:[^"'\\$]|\$(?!'))+""", word):
        if part.endswith("'") and len(part) > 1 and part[0] in "$'":
            plain = fixed = part.removeprefix("$")[1:-1]
        elif part.startswith("\\"):
            plain = fixed = part[1:]
        else:
            inner = part.removeprefix('"').removesuffix('"')
            if re.search(r"(?<!\\)(\$\(|`)", inner):
                return word, ""
            plain = re.sub(r'\\([$`"\\])', r"\1", inner)
            fixed = re.sub(rf"(?<!\\)(?:{_EXPANSION})", "", inner)
            fixed = plain if fixed == inner else fixed.rstrip("}")
        value, literal = value + plain, literal + fixed
    return value, literal

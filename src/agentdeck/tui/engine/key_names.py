"""Names for keys, whether they come in the legacy, the modifyOtherKeys or the kitty encoding."""

import re

_MODIFIERS = {"ctrl": 4, "alt": 2, "shift": 1, "super": 8}
_SHIFT, _ALT, _CTRL = 1, 2, 4
_BY_CODE = {9: "tab", 13: "enter", 27: "escape", 32: "space", 127: "backspace", 57414: "enter"}
_BY_LETTER = {
    "A": "up", "B": "down", "C": "right", "D": "left", "H": "home", "F": "end", "M": "enter",
    "P": "f1", "Q": "f2", "R": "f3", "S": "f4",
}  # fmt: skip
_BY_NUMBER = {
    1: "home", 2: "insert", 3: "delete", 4: "end", 5: "pageup", 6: "pagedown", 7: "home", 8: "end",
    **{number: f"f{n}" for n, number in enumerate((11, 12, 13, 14, 15, 17, 18, 19, 20, 21, 23, 24), 1)},
}  # fmt: skip
NAMED_KEYS = frozenset({*_BY_CODE.values(), *_BY_LETTER.values(), *_BY_NUMBER.values()})
# Controls, surrogates, and kitty's keys.
_NOT_TEXT = (range(0x80, 0xA0), range(0xD800, 0xE000), range(57344, 63744))
_KITTY_RELEASE = 3
_PARAMETERS = re.compile(r"[0-9:;]{0,64}")


def _join(base: str, modifiers: int) -> str:
    if modifiers & _SHIFT and len(base) == 1 and not modifiers & _CTRL:
        base, modifiers = base.upper(), modifiers & ~_SHIFT
    elif modifiers & _CTRL and len(base) == 1:
        base = base.lower()
    return "".join(f"{name}+" for name, bit in _MODIFIERS.items() if modifiers & bit) + base


def _by_code(code: int, modifiers: int) -> str:
    if code in _BY_CODE:
        return _join(_BY_CODE[code], modifiers)
    if code < 32 or code > 0x10FFFF or any(code in codes for codes in _NOT_TEXT):
        return ""
    return _join(chr(code), modifiers)


def name_character(character: str, alt: bool) -> str:
    code, modifiers = ord(character), _ALT if alt else 0
    if code < 32 and code not in _BY_CODE:
        return _by_code(code + 64 if code else 32, modifiers | _CTRL)
    return _by_code(code, modifiers)


def name_sequence(parameters: str, final: str) -> str:
    """For `CSI parameters final` and `SS3 final`."""
    if not _PARAMETERS.fullmatch(parameters):
        return ""
    fields = [
        [int(part or 0) for part in field.split(":")] + [0, 0] for field in f"{parameters};;".split(";")
    ]
    (number, shifted, layout_key, *_), (encoded, event, *_) = fields[:2]
    modifiers = max(encoded - 1, 0)
    if event == _KITTY_RELEASE:
        return ""
    if final == "u":
        if modifiers & _CTRL:
            return _by_code(layout_key or number, modifiers)  # ctrl+b is the same key in any alphabet
        return _by_code(shifted if shifted and modifiers & _SHIFT else number, modifiers)
    if final == "~" and number == 27:
        return _by_code(fields[2][0], modifiers)
    if final == "Z":
        return "shift+tab"
    base = _BY_NUMBER.get(number) if final == "~" else _BY_LETTER.get(final)
    return _join(base, modifiers) if base else ""


def normalise(spelling: str) -> str | None:
    """The name of a key as a user wrote it, or None if there is no such key."""
    match = re.fullmatch(r"((?:[A-Za-z]+\+)*)(.+)", spelling)
    if not match:
        return None
    held, base = match[1].lower().split("+")[:-1], match[2]
    if len(base) > 1:
        base = {"esc": "escape", "return": "enter"}.get(base.lower(), base.lower())
    if not set(held) <= set(_MODIFIERS) or not (base in NAMED_KEYS or (len(base) == 1 and base > " ")):
        return None
    return _join(base, sum(_MODIFIERS[name] for name in set(held)))

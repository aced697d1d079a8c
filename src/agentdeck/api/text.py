"""Makes untrusted text safe to show, or to hand to git."""

import re

# Controls, line separators, bidirectional overrides, and the surrogates that stand for bad bytes.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """One line that cannot move the cursor or reorder its neighbours; controls are spelled out."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def git_quoted(text: str) -> str:
    """In double quotes, as git reads a value in its configuration, or a path in a list."""
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def format_size(size: float) -> str:
    """`512M` or `1.5G`, as the configuration writes them."""
    power = min(max(int(size).bit_length() - 1, 0) // 10, 4)
    return f"{round(size / 1024**power, 1):g}{'BKMGT'[power]}"


def format_duration(seconds: float) -> str:
    """`12s`, `2m14s`, `3h05m` or `2d04h`."""
    whole = max(0, int(seconds))
    if whole < 60:
        return f"{whole}s"
    if whole < 3600:
        return f"{whole // 60}m{whole % 60:02}s"
    if whole < 86400:
        return f"{whole // 3600}h{whole % 3600 // 60:02}m"
    return f"{whole // 86400}d{whole % 86400 // 3600:02}h"

"""Reads settings files however an editor saved them."""

import codecs
import os
import re
import stat
from pathlib import Path

from agentdeck.api.errors import UserError
from agentdeck.api.text import printable

SIZE_LIMIT = 1024 * 1024

_MARKS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


def file_error(path: Path, line: int | None, cause: str) -> UserError:
    return UserError(printable(f"{path}:{line}: {cause}" if line else f"{path}: {cause}"))


def read_bytes(path: Path) -> bytes | None:
    """None if there is no such file."""
    try:
        # O_NONBLOCK: opening a FIFO would otherwise wait for a writer.
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise file_error(path, None, "it is not a regular file.")
            data = file.read(SIZE_LIMIT + 1)
    except (FileNotFoundError, NotADirectoryError):
        if path.is_symlink():  # its deny rules would silently stop applying
            raise file_error(path, None, "it is a link to a missing file. Mend or remove it.") from None
        return None
    except OSError as error:
        raise file_error(path, None, f"cannot read it: {error.strerror}.") from None
    if len(data) > SIZE_LIMIT:
        raise file_error(path, None, "it is larger than 1 MiB, the limit for a settings file.")
    return data


def _encoding(data: bytes) -> tuple[bytes, str]:
    return next(((mark, name) for mark, name in _MARKS.items() if data.startswith(mark)), (b"", "utf-8"))


def decode(path: Path, data: bytes) -> str:
    """The text, with no byte order mark and with LF line ends."""
    mark, encoding = _encoding(data)
    body = data.removeprefix(mark)
    try:
        text = body.decode(encoding)
    except UnicodeDecodeError as error:
        line = body.count(b"\n", 0, error.start) + 1
        raise file_error(path, line, "this is not UTF-8 text. Save the file as UTF-8.") from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise file_error(path, line, "there is a NUL character here. Save the file as UTF-8 text.")
    return _with_lf(text)


def _with_lf(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def encode_like(original: bytes, text: str) -> bytes:
    """The inverse of `decode`: `text`, saved the way that `original` was. Kept lines keep their ends."""
    from difflib import SequenceMatcher

    mark, encoding = _encoding(original)
    saved, wanted = _lines(original.removeprefix(mark).decode(encoding)), _lines(text)
    ends = [line[len(line.rstrip("\r\n")) :] for line in saved if line.endswith(("\r", "\n"))] or ["\n"]
    lines = []
    for change, start, stop, first, last in SequenceMatcher(
        None, [*map(_with_lf, saved)], wanted
    ).get_opcodes():
        if change == "equal":
            lines += saved[start:stop]
        else:
            lines += [line.replace("\n", ends[min(start, len(ends) - 1)]) for line in wanted[first:last]]
    return mark + "".join(lines).encode(encoding)


def _lines(text: str) -> list[str]:
    """Unlike `splitlines`, it does not split at a form feed or U+2028."""
    return re.findall(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text)


def read_required(path: Path, fix: str) -> str:
    data = read_bytes(path)
    if data is None:
        raise file_error(path, None, f"there is no such file. {fix}")
    return decode(path, data)

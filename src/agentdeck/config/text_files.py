"""Reads settings files however an editor saved them."""

import io
import json
import os
import re
import stat
from pathlib import Path

from agentdeck.api.errors import UserError
from agentdeck.api.text import printable

SIZE_LIMIT = 1024 * 1024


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


def decode(path: Path, data: bytes) -> str:
    """The text, with no byte order mark and with LF line ends."""
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise file_error(path, line, "this is not UTF-8 text. Save the file as UTF-8.") from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise file_error(path, line, "there is a NUL character here. Save the file as UTF-8 text.")
    return io.StringIO(text, newline=None).read()


def encode_like(original: bytes, text: str) -> bytes:
    """`text`, in the encoding of `original` and with the line end of its first line."""
    encoding = json.detect_encoding(original)
    line_end = re.search(r"\r\n?|\n", original.decode(encoding))
    return text.replace("\n", line_end[0] if line_end else "\n").encode(encoding)


def read_required(path: Path, fix: str) -> str:
    data = read_bytes(path)
    if data is None:
        raise file_error(path, None, f"there is no such file. {fix}")
    return decode(path, data)

"""Logs that cannot grow without bound."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from agentdeck.system import paths
from agentdeck.system.files import make_private_dir

MAX_BYTES = 1 << 20  # then the log becomes `NAME.1`, in place of the one before
_MAX_ENTRY_BYTES = 1 << 16
_PARTING_SECONDS = 1.0  # a child that lives on may hold the pipe open
_STDERR = 2


def append(path: Path, entry: bytes) -> bool:
    """False if it cannot be written. Of a long entry the end is kept, where a traceback has its cause."""
    try:
        make_private_dir(path.parent)
        with suppress(OSError):
            if path.stat().st_size > MAX_BYTES:
                path.replace(f"{path}.1")
        with open(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "ab") as log:
            log.write(b"%s\n%s\n" % (time.ctime().encode(), entry[-_MAX_ENTRY_BYTES:].rstrip(b"\n")))
    except OSError:
        return False
    return True


@contextmanager
def taking_stderr(path: Path) -> Iterator[None]:
    """By its descriptor, so that it holds for libraries in C and for child processes too."""

    def copy() -> None:
        with open(reading, "rb", buffering=0) as pipe:
            while data := pipe.read(_MAX_ENTRY_BYTES):
                append(path, data)

    reading, writing = os.pipe()
    original = os.dup(_STDERR)
    os.dup2(writing, _STDERR)
    os.close(writing)
    copier = threading.Thread(target=copy, name="log", daemon=True)
    copier.start()
    try:
        yield
    finally:
        sys.stderr.flush()
        os.dup2(original, _STDERR)
        os.close(original)
        copier.join(_PARTING_SECONDS)


def save_crash(details: str) -> str:
    """Logs a fault of agentdeck's own. Returns a sentence that says where."""
    log = paths.state_dir() / "crash.log"
    if append(log, details.encode(errors="replace")):
        return f"The details are in {log}."
    return f"The details could not be written to {log}."

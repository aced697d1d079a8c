"""Serves a pair of clean and smudge commands over git's long-running filter protocol: `CLEAN SMUDGE`.

Git starts such a server once for all files, so one sandbox serves a whole command. The protocol is in
gitattributes(5). This file runs by itself in that sandbox, and may import only the standard library.
"""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO

_MAX_PACKET = 65516
_FLUSH = b"0000"


def serve(commands: dict[str, str]) -> None:
    _receive_fields()
    _send([b"git-filter-server\n", b"version=2\n"])
    _receive_fields()
    _send(f"capability={name}\n".encode() for name in commands)
    while request := _receive_fields():
        with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as result:
            given.writelines(_receive())
            if _convert(commands[request["command"]] or "cat", request["pathname"], given, result):
                _send([b"status=success\n"])
                _send(iter(lambda: result.read(_MAX_PACKET), b""))
                _send([])  # the status stands
            else:
                _send([b"status=error\n"])


def _convert(command: str, path: str, given: IO[bytes], result: IO[bytes]) -> bool:
    line = re.sub("%[%f]", lambda match: shlex.quote(path) if match[0] == "%f" else "%", command)
    given.seek(0)
    status = subprocess.run(["/bin/sh", "-c", line], stdin=given, stdout=result).returncode
    result.seek(0)
    return status == 0


def _receive() -> Iterator[bytes]:
    """Packets up to the next flush, or the end."""
    while length := int(sys.stdin.buffer.read(4) or _FLUSH, 16):
        yield sys.stdin.buffer.read(length - 4)


def _receive_fields() -> dict[str, str]:
    return dict(os.fsdecode(packet).removesuffix("\n").partition("=")[::2] for packet in _receive())


def _send(packets: Iterable[bytes]) -> None:
    for packet in packets:
        sys.stdout.buffer.write(b"%04x%s" % (len(packet) + 4, packet))
    sys.stdout.buffer.write(_FLUSH)
    sys.stdout.buffer.flush()


if __name__ == "__main__":
    serve({"clean": sys.argv[1], "smudge": sys.argv[2]})

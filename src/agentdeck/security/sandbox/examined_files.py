"""Reads the user's files for their secrets and for what they source, and remembers what it found.

Searching takes far longer than a start should, so each file is searched once for as long as it is unchanged.
The record says where the secrets are, and holds none of them.
"""

import os
import stat
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from agentdeck.security.credentials import quoting, recognition, shapes, uses
from agentdeck.security.credentials.recognition import Syntax
from agentdeck.security.credentials.scrubbing import Removal, Scrubbed, removals_for, without
from agentdeck.security.sandbox import sourcing
from agentdeck.system import paths
from agentdeck.system.documents import read_cache, write_cache
from agentdeck.system.nofollow import read_regular

MAX_BYTES = 1 << 20
_FORMAT = 1


class Findings(Struct, frozen=True, array_like=True):
    version: str  # of the file
    removals: list[Removal]
    steps: list[sourcing.Step]


class _Record(Struct):
    rules: str = ""
    files: dict[str, Findings] = {}
    scripts: dict[str, Findings] = {}  # the files that a shell reads, whatever their names suggest


class ExaminedFiles:
    def __init__(self) -> None:
        self._path = paths.state_dir() / "examined-files.json"
        self._record = read_cache(self._path, _Record, version=_FORMAT)
        rules = " ".join(
            _version(os.stat(str(each.__file__))) for each in (quoting, recognition, shapes, uses, sourcing)
        )
        if self._record.rules != rules:
            self._record = _Record(rules)
        self._changed = False

    def findings(self, path: str, *, is_script: bool = False) -> Findings | None:
        """None for what is no regular file, too large, or unreadable."""
        with suppress(OSError):
            known = self._table(is_script).get(path)
            if known and known.version == _version(os.stat(path)):
                return known
            return self._read(path, is_script)[0]
        return None

    def scrubbed(self, path: str, *, is_script: bool = False, source: str | None = None) -> Scrubbed | None:
        """`source` is its real path, if no link may be followed."""
        with suppress(OSError):
            findings, data = self._read(path, is_script, source)
            return without(findings.removals, path, data)
        return None

    def save(self) -> None:
        if self._changed:
            for table in (self._record.files, self._record.scripts):
                for path in [path for path in table if not os.path.exists(path)]:
                    del table[path]
            write_cache(self._path, self._record, version=_FORMAT)
            self._changed = False

    def _table(self, is_script: bool) -> dict[str, Findings]:
        return self._record.scripts if is_script else self._record.files

    def _read(self, path: str, is_script: bool, source: str | None = None) -> tuple[Findings, bytes]:
        """The findings are for exactly the bytes that come with them."""
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_BYTES:
            raise OSError(f"{path} is not a small file")
        data = read_regular(source, MAX_BYTES + 1) if source else Path(path).read_bytes()
        version = _version(status)
        known = self._table(is_script).get(path)
        if not known or not known.version == version == _version(os.stat(path)):
            known = self._table(is_script)[path] = _examine(path, data, version, is_script)
            self._changed = True
        return known, data


def _examine(path: str, data: bytes, version: str, is_script: bool) -> Findings:
    if not is_script:
        return Findings(version, removals_for(path, data), [])
    removals = removals_for(path, data, Syntax.FISH if path.endswith(".fish") else Syntax.SHELL)
    clean = without(removals, path, data).data.decode(errors="replace")
    return Findings(version, removals, sourcing.steps_of(clean))


def _version(status: os.stat_result) -> str:
    return f"{status.st_ino}:{status.st_size}:{status.st_ctime_ns}"

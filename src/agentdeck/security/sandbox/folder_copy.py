"""Keeps the copy of a small folder of the user's, such as `~/bin`, that a sandbox has in the folder's place.

A mount of the folder itself would show each change at once, before anything had looked at it. Here a change
reaches the sandbox only once it has been examined. The copy is on disk, so programs in it run at full speed.

What it must keep true:

- It follows no link, since an agent may have been allowed to write in the folder.
- A file that is too large to examine is a hard link to the user's own. Nothing is ever written to one.
"""

import os
import shutil
import stat
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from agentdeck.security.sandbox.examined_files import MAX_BYTES
from agentdeck.system.nofollow import closing_fd, open_nofollow
from agentdeck.system.trees import remove_tree


class Treatment(Enum):
    SCRUBBED = auto()
    WHOLE = auto()
    EMPTY = auto()


class _Entry(NamedTuple):
    name: str  # from the top of the folder, with a leading slash
    status: os.stat_result
    treatment: Treatment

    @property
    def is_linked(self) -> bool:
        is_large = stat.S_ISREG(self.status.st_mode) and self.status.st_size > MAX_BYTES
        return is_large and self.treatment is not Treatment.EMPTY

    @property
    def file(self) -> object:
        """While this stays, so does the file in the copy."""
        file_type = stat.S_IFMT(self.status.st_mode)
        inode = {stat.S_IFDIR: 0, stat.S_IFLNK: self.status.st_ctime_ns}.get(file_type, self.status.st_ino)
        return file_type, inode, self.is_linked

    @property
    def content(self) -> object:
        return self.status.st_ctime_ns, self.status.st_size, self.treatment


class FolderCopy:
    """`treatment` and `read` get an entry's name from the top of the folder, with a leading slash."""

    def __init__(
        self,
        source: str,
        path: Path,
        treatment: Callable[[str], Treatment],
        read: Callable[[str, Treatment], bytes],
    ) -> None:
        self.path = path
        self._source = source
        self._treatment, self._read = treatment, read
        self._entries: dict[str, _Entry] = {}

    def create(self, most: int) -> bool:
        """False if it has more entries than `most`, or cannot be copied cheaply."""
        entries = self._list(most)
        with suppress(OSError):
            if entries is not None:
                self.path.mkdir(parents=True)
                for entry in entries.values():
                    self._put(entry, may_take_long=False)
                return True
        return False

    def refresh(self, most: int) -> bool:
        """False if some of the folder is not in the copy now."""
        entries, is_whole = self._list(most), True
        if entries is None:
            return False
        for name, old in reversed(list(self._entries.items())):
            if name not in entries or entries[name].file != old.file:
                self._remove(self._entries.pop(name))
        for entry in entries.values():
            try:
                self._put(entry, may_take_long=True)
            except OSError:
                is_whole &= not os.path.lexists(self._source + entry.name)
        return is_whole

    def _list(self, most: int) -> dict[str, _Entry] | None:
        """Shallow ones first."""
        entries: dict[str, _Entry] = {}
        pending = deque([""])
        while pending:
            for entry in self._entries_in(pending.popleft()):
                entries[entry.name] = entry
                if len(entries) > most:
                    return None
                if stat.S_ISDIR(entry.status.st_mode) and entry.treatment is not Treatment.EMPTY:
                    pending.append(entry.name)
        return entries

    def _entries_in(self, folder: str) -> Iterator[_Entry]:
        with suppress(OSError), closing_fd(open_nofollow(self._source + folder, os.O_DIRECTORY)) as directory:
            for name in os.listdir(directory):
                with suppress(FileNotFoundError):
                    status = os.lstat(name, dir_fd=directory)
                    yield _Entry(f"{folder}/{name}", status, self._treatment(f"{folder}/{name}"))

    def _put(self, entry: _Entry, *, may_take_long: bool) -> None:
        old, copy, mode = self._entries.get(entry.name), f"{self.path}{entry.name}", entry.status.st_mode
        if stat.S_ISDIR(mode) or stat.S_ISLNK(mode) or entry.is_linked:
            if not old:
                self._make(entry, copy, may_take_long)
        elif not old or old.content != entry.content:
            has_content = stat.S_ISREG(mode) and entry.treatment is not Treatment.EMPTY
            data = self._read(entry.name, entry.treatment) if has_content else b""
            if old:  # in place, as the user did: an overlay would go on showing a file that is replaced
                os.chmod(copy, 0o600)
            with open(copy, "wb" if old else "xb") as file:
                file.write(data)
            os.chmod(copy, mode & 0o777)
            os.utime(copy, ns=(entry.status.st_atime_ns, entry.status.st_mtime_ns))
        self._entries[entry.name] = entry

    def _make(self, entry: _Entry, copy: str, may_take_long: bool) -> None:
        folder, name = os.path.split(self._source + entry.name)
        with closing_fd(open_nofollow(folder, os.O_PATH)) as parent:
            if stat.S_ISDIR(entry.status.st_mode):
                os.mkdir(copy, entry.status.st_mode & 0o777 | 0o700)
            elif not entry.is_linked:
                os.symlink(os.readlink(name, dir_fd=parent), copy)
            else:
                try:
                    os.link(name, copy, src_dir_fd=parent, follow_symlinks=False)
                except OSError:  # it is on another disk, or is another user's
                    if not may_take_long:
                        raise
                    with closing_fd(open_nofollow(name, os.O_PATH, dir_fd=parent)) as file:
                        shutil.copy2(f"/proc/self/fd/{file}", copy)

    def _remove(self, entry: _Entry) -> None:
        copy = f"{self.path}{entry.name}"
        if stat.S_ISDIR(entry.status.st_mode):
            remove_tree(Path(copy))
        else:
            Path(copy).unlink(missing_ok=True)

"""Lets the kernel remember names, attributes and contents, and tells it when they are out of date.

A round trip to the gate costs more than a search spends on a whole file. So once the gate is busy, it
watches the directories in use with inotify, and the kernel may keep what lies in a watched one. A file with
several names, as uv, pnpm and conda make them, needs its own watch: it can change through another directory.

What it must keep true:

- Every open still reaches the gate, and compares the file with what the kernel has. Only `stat`, and
  reading a file that is open already, can lag behind the host, by as long as an event takes to arrive.
- Nothing is kept where events may be missing: on a network file system, without the watch that it needs,
  or of a file that has just changed.
- The gate's thread never waits for the kernel. Dropping pages or names takes locks that a request in
  the gate's queue may hold, so other threads send those notices.
"""

import os
import queue
import stat
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from agentdeck.security.gate import wire
from agentdeck.security.gate.nodes import Node, version_of
from agentdeck.system.linux import inotify
from agentdeck.system.nofollow import closing_fd, open_nofollow

CACHE_SECONDS = 600
_LOOKUPS_BEFORE_WATCHING = 256  # ending a watch takes milliseconds, which a short command would feel
_MAX_WATCHES = 16_384  # they count against the user's quota
_MAX_WATCHES_FOR_FILES = _MAX_WATCHES // 4  # one of a directory is worth more
_SETTLED_NS = 10**9  # two changes in quick succession can have one timestamp
_MODIFY = 0x2
_EVENTS = inotify.ENTRIES | inotify.MODES | _MODIFY


class _Sender:
    """Sends notices that may have to wait, from a thread of its own."""

    def __init__(self, fuse: int) -> None:
        self._fuse = fuse
        self._queue: queue.SimpleQueue[tuple[list[bytes], Callable[[], None] | None] | None] | None = None

    def send(self, notices: list[bytes], done: Callable[[], None] | None = None) -> None:
        if not self._queue:
            self._queue = queue.SimpleQueue()
            own = os.dup(self._fuse)
            self.thread = threading.Thread(target=self._run, args=(own,), name="gate-notices", daemon=True)
            self.thread.start()
        self._queue.put((notices, done))

    def finish(self) -> bool:
        """Whether it has ended. Until then, requests have to be answered."""
        if self._queue:
            self._queue.put(None)
            self.thread.join(0.01)
        return not (self._queue and self.thread.is_alive())

    def _run(self, fuse: int) -> None:
        assert self._queue
        with closing_fd(fuse):
            for notices, done in iter(self._queue.get, None):
                for notice in notices:
                    _send(fuse, notice)
                if done:
                    done()


def _send(fuse: int, notice: bytes) -> None:
    with suppress(OSError):  # the kernel has forgotten it already
        os.write(fuse, notice)


class KernelCache:
    def __init__(self, fuse: int | None) -> None:
        """Without a descriptor, nothing is cached."""
        self._fuse = -1 if fuse is None else fuse
        self._pages, self._names = _Sender(self._fuse), _Sender(self._fuse)
        self._lookups = 0
        self._watched: dict[int, list[Node]] = {}
        self._is_local: dict[int, bool] = {}  # by device
        self._stale_names: list[tuple[int, str]] = []
        self.events: inotify.Inotify | None = None

    def count_lookup(self) -> None:
        self._lookups += 1
        if not self.events and self._fuse >= 0 and self._lookups % _LOOKUPS_BEFORE_WATCHING == 0:
            with suppress(OSError):  # the user's quota is used up
                self.events = inotify.Inotify()

    def watch(self, node: Node, paths: Iterable[str]) -> None:
        """All of them, or none."""
        is_directory = node.file_type == stat.S_IFDIR
        limit = _MAX_WATCHES if is_directory else _MAX_WATCHES_FOR_FILES
        if not self.events or node.is_unwatchable or len(self._watched) >= limit:
            return
        flags = os.O_PATH | (os.O_DIRECTORY if is_directory else 0)
        try:
            for path in paths:
                with closing_fd(open_nofollow(path, flags)) as descriptor:
                    if not self._reports_changes(descriptor):
                        raise OSError("not local")
                    watch = self.events.watch(descriptor, _EVENTS)
                self._watched.setdefault(watch, []).append(node)
                node.watches += (watch,)
        except OSError:
            node.is_unwatchable = True
            self.unwatch(node)

    def unwatch(self, node: Node) -> None:
        for watch in node.watches:
            self._watched[watch].remove(node)
            if self.events and not self._watched[watch]:
                del self._watched[watch]
                self.events.unwatch(watch)
        node.watches = ()

    def may_keep(self, node: Node, status: os.stat_result) -> bool:
        if not (node.path and node.parent and node.parent.watches):
            return False
        reported = node.watches or (status.st_nlink == 1 and not stat.S_ISDIR(status.st_mode))
        settled = time.time_ns() - status.st_ctime_ns > _SETTLED_NS
        return bool(reported) and settled and not stat.S_ISLNK(status.st_mode)

    def seconds_for(self, node: Node, status: os.stat_result) -> int:
        """How long the kernel may keep the attributes that it is about to be told."""
        node.told = version_of(status) if self.may_keep(node, status) else None
        return CACHE_SECONDS if node.told else 0

    def changes(self) -> list[tuple[Node, inotify.Change]] | None:
        """What has happened to each watched node, or in it. None if events have been lost."""
        found = []
        while self.events and (batch := self.events.read()):
            if any(change.watch == inotify.OVERFLOW for change in batch):
                return None
            found += [(node, change) for change in batch for node in self._watched.get(change.watch, ())]
        return found

    def fill(self, node: Node, descriptor: int, size: int) -> bool:
        """Hands over a whole file, to spare a request. It must not be open, or a page may be locked."""
        try:
            data = os.pread(descriptor, size, 0)
            os.writev(self._fuse, [wire.content_notice(node.number, len(data)), data])
        except OSError:
            return False
        return len(data) == size

    def drop_attributes(self, node: Node) -> None:
        if node.told:
            node.told = None
            _send(self._fuse, wire.stale_node_notice(node.number, content=False))

    def drop_pages(self, nodes: Iterable[Node], done: Callable[[], None] | None = None) -> None:
        """What was changed through a mapping is written first. `done` is called on another thread."""
        if self._fuse >= 0:
            self._pages.send([wire.stale_node_notice(node.number, content=True) for node in nodes], done)

    def drop_name(self, parent: Node, name: str) -> None:
        self._stale_names.append((parent.number, name))

    def send_names(self, is_locked: Callable[[int], bool]) -> None:
        """A held change keeps its directory locked, and a notice about that one would hold up all others."""
        if self._stale_names:
            ready = dict.fromkeys(each for each in self._stale_names if not is_locked(each[0]))
            self._stale_names = [each for each in self._stale_names if each not in ready]
            if ready:
                self._names.send([wire.stale_entry_notice(*each) for each in ready])

    def finish(self) -> bool:
        """Whether all notices have been sent."""
        return self._pages.finish() and self._names.finish()

    def close(self) -> None:
        if self.events:
            self.events.close()

    def _reports_changes(self, descriptor: int) -> bool:
        device = os.fstat(descriptor).st_dev
        if device not in self._is_local:
            self._is_local[device] = inotify.reports_changes(descriptor)
        return self._is_local[device]

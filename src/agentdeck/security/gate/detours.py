"""Moves the wait for an answer out from under the lock of a directory.

The kernel locks a directory while a name in it is made, renamed or deleted. Holding such a request at the top
of the home would stall every program that looks for a dotfile. So the gate first replies ESTALE. The kernel
then drops the lock and starts the call again, checking each directory on the path with the gate. One of those
lookups is held instead, and the answer is applied when the change itself comes back.

If the path has no such directory, as with `cd ~; touch x`, the change is held after all.
"""

import time

from msgspec import Struct

from agentdeck.security.gate.access import Access
from agentdeck.security.gate.nodes import Node, Nodes
from agentdeck.security.gate.wire import Op, Request

# Not MKNOD: `bind` does not start again.
LOCKING = {Op.CREATE, Op.MKDIR, Op.SYMLINK, Op.LINK, Op.UNLINK, Op.RMDIR, Op.RENAME, Op.RENAME2}
_RETURN_SECONDS = 30  # a call that has not come back by then has failed in another way


class Detour(Struct):
    change: Request
    access: Access
    since: float
    outcome: int | None = None  # 0 once it is allowed, or else the error that the change gets


class Detours:
    def __init__(self, nodes: Nodes) -> None:
        self._nodes = nodes
        self._by_thread: dict[int, Detour] = {}

    def begin(self, change: Request, access: Access) -> bool:
        """Whether the change is to get ESTALE."""
        now = time.monotonic()
        if change.op in LOCKING:
            recent = {
                key: each for key, each in self._by_thread.items() if now - each.since < _RETURN_SECONDS
            }
            self._by_thread = {**recent, change.thread: Detour(change, access, now)}
        return change.op in LOCKING

    def to_hold(self, request: Request) -> Detour | None:
        """If it is a lookup on the way back to a change."""
        detour = self._by_thread.get(request.thread)
        if not detour or detour.outcome is not None or request.op != Op.LOOKUP:
            return None
        node: Node | None = self._nodes.by_number.get(detour.change.node)
        while node and node.parent and time.monotonic() - detour.since < _RETURN_SECONDS:
            if node.parent.number == request.node and node.parent.children.get(request.arguments[0]) is node:
                return detour
            node = node.parent
        return None

    def settle(self, detour: Detour, outcome: int) -> None:
        detour.outcome, detour.since = outcome, time.monotonic()
        self._by_thread[detour.change.thread] = detour

    def end(self, request: Request) -> Detour | None:
        """If it is the change that has come back."""
        detour = self._by_thread.pop(request.thread, None) if request.op in LOCKING else None
        is_same = detour and (request.op, request.arguments[-1]) == (
            detour.change.op,
            detour.change.arguments[-1],
        )
        return detour if is_same else None

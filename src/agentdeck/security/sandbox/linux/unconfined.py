"""`--sandbox none`: traced, and nothing more."""

import os
import signal
import socket
from collections.abc import Sequence

from agentdeck.api.mounts import Bind
from agentdeck.api.requests import AccessKind, Grant
from agentdeck.security.policy.rules import Policy
from agentdeck.security.sandbox.backend import SocketKind
from agentdeck.security.sandbox.linux.base import LinuxSandbox
from agentdeck.system import tty
from agentdeck.system.nofollow import open_nofollow

_KILL_ROUNDS = 50


class Unconfined(LinuxSandbox):
    confined = False

    def open_pty(self) -> tuple[int, int]:
        return tty.open_pty()

    def sockets(self, kinds: Sequence[SocketKind]) -> list[socket.socket | None]:
        return [socket.socket(*kind) for kind in kinds]

    def show_socket(self, path: str, stand_in: Bind) -> None:
        pass

    def open_private(self, path: str) -> int:
        return open_nofollow(path, os.O_PATH)

    def expose(self, kind: AccessKind, path: str) -> None:
        pass

    def withdraw(self, path: str, allowed: Sequence[Grant]) -> None:
        pass

    def restrict(self, policy: Policy) -> None:
        pass

    def is_split(self, directory: str) -> bool:
        return False

    def catch_up(self) -> bool:
        return True

    async def _destroy(self) -> None:
        # With no pid namespace to end them all at once, some may fork while others are killed.
        for _ in range(_KILL_ROUNDS):
            self._signal_all(signal.SIGKILL)
            if await self._until_empty(0.1):
                return

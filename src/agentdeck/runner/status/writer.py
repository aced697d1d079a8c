"""Keeps an agent's status where commands find it, also on a disk that takes no more writes."""

import os
from collections.abc import Callable
from contextlib import suppress

from agentdeck.api.agent import Status
from agentdeck.store import live_status
from agentdeck.store.agent_dir import AgentDir
from agentdeck.system.throttle import Throttle

_RETRY_SECONDS = 1.0
_RESERVE_BYTES = 64 << 10  # for the last status, which holds the user's answers


class StatusWriter:
    def __init__(
        self, directory: AgentDir, notice: Callable[[str], None], retract: Callable[[str], None]
    ) -> None:
        self._directory = directory
        self._notice = notice
        self._retract = retract
        self._reserve = directory.path / "reserve"
        self._descriptor = os.open(directory.path, os.O_RDONLY | os.O_DIRECTORY)
        self._status: Status | None = None
        self._retry = Throttle(self._write)
        self._complaint: str | None = None

    def start(self) -> None:
        with suppress(OSError), self._reserve.open("wb") as file:
            os.posix_fallocate(file.fileno(), 0, _RESERVE_BYTES)

    def save(self, status: Status) -> None:
        self._status = status
        if status.state.ended:
            self._release_reserve()
        self._write()

    def close(self) -> None:
        self._retry.cancel()
        self._release_reserve()
        os.close(self._descriptor)

    def _write(self) -> None:
        assert self._status
        self._retry.cancel()
        try:
            self._directory.write_status(self._status)
        except OSError as error:
            self._retry.request(_RETRY_SECONDS)
            self._complain(f"Its state cannot be saved: {error.strerror} ({self._directory.path}).")
        else:
            self._complain(None)

    def _complain(self, complaint: str | None) -> None:
        if complaint == self._complaint:
            return
        with suppress(OSError):
            live_status.flag_outdated(self._descriptor, bool(complaint))
        if self._complaint:
            self._retract(self._complaint)
        if complaint:
            self._notice(complaint)
        self._complaint = complaint

    def _release_reserve(self) -> None:
        with suppress(OSError):
            self._reserve.unlink()

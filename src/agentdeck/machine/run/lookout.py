"""Names the risky files that a command has made, while it still runs. They are set aside only at its end."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from agentdeck.api.work import name_list, storable
from agentdeck.security.workdir.guard import Baseline, Guard

_GAP_SECONDS = 2
_REST = 50  # times as long as a search took
_NAMED = 5


class Lookout:
    def __init__(self, workdir: Path, say: Callable[[str], None]) -> None:
        self._workdir, self._say = workdir, say
        self._guards: list[tuple[Guard, Baseline]] = []
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def add(self, guard: Guard, baseline: Baseline) -> None:
        self._guards.append((guard, baseline))

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Returns once the guards are free again."""
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join()

    def _run(self) -> None:
        told: set[str] = set()
        took = 0.0
        while not self._stopping.wait(max(_GAP_SECONDS, took * _REST)):
            began = time.thread_time()
            new = {path for guard, baseline in self._guards for path in guard.new_so_far(baseline)} - told
            took = time.thread_time() - began
            if new and not self._stopping.is_set():
                told |= new
                names = [storable(path.removeprefix(f"{self._workdir}/")) for path in sorted(new)]
                with suppress(OSError):
                    self._say(
                        "Your editor, shell or git could run these new files until the command ends:"
                        f" {name_list(names, _NAMED)}"
                    )

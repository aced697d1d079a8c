"""Names the risky files that a command has made, while it still runs. They are set aside only at its end."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from agentdeck.api.work import name_list, storable
from agentdeck.machine.run.ending import read_baselines
from agentdeck.security.workdir.guard import Baseline, Guard
from agentdeck.store.agent_dir import AgentDir

_GAP_SECONDS = 0.2
_REST = 50  # times as long as a search took
_NAMED = 5


class Lookout:
    def __init__(self, workdir: Path, guard_for: Callable[[str], Guard], say: Callable[[str], None]) -> None:
        self._workdir, self._guard_for, self._say = workdir, guard_for, say
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None

    def start(self, directory: AgentDir) -> None:
        self._thread = threading.Thread(target=self._run, args=(directory,), daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """Returns once the guards are free again."""
        self._stopping.set()
        if self._thread:
            self._thread.join()

    def _run(self, directory: AgentDir) -> None:
        baselines: list[Baseline] = []
        told: set[str] = set()
        took = 0.0
        while not self._stopping.wait(max(_GAP_SECONDS, took * _REST)):
            baselines = baselines or read_baselines(directory)  # these know the run's own placeholders
            began = time.thread_time()
            new = {path for each in baselines for path in self._guard_for(each.root).new_so_far(each)} - told
            took = time.thread_time() - began
            if new and not self._stopping.is_set():
                told |= new
                names = [storable(path.removeprefix(f"{self._workdir}/")) for path in sorted(new)]
                with suppress(OSError):
                    self._say(
                        "Your editor, shell or git could run these new files until the command ends:"
                        f" {name_list(names, _NAMED)}"
                    )

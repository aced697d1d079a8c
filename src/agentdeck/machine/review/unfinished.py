"""Concludes a landing in several repositories that was killed between two of them.

A small shell waits beside each such landing. If that dies without a word, the shell runs this module, so
the repositories agree again at once. If the shell died too, the next review, landing or removal does it.
"""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from agentdeck.api.errors import UserError
from agentdeck.git.command import explained
from agentdeck.git.merge.moves import Mover, Outcome, conclude, taking_turns
from agentdeck.runner.workspaces import open_workspaces
from agentdeck.store.agent_dir import AgentDir, announce_change


def conclude_landing(directory: AgentDir) -> Outcome | None:
    """None if there was none to conclude."""
    record = directory.read_record()
    if not record.others:
        return None
    parts = zip(open_workspaces(directory, record), record.parts, strict=True)
    movers = [Mover(workspace.checkouts[0], Path(part.repo)) for workspace, part in parts]
    if not any(mover.record.exists() for mover in movers):
        return None
    with explained("conclude the last landing"), taking_turns(movers):
        outcome = conclude(movers)
    announce_change()
    return outcome


def conclude_in_passing(directory: AgentDir) -> None:
    """If that fails, the next landing says why."""
    with suppress(UserError, OSError):
        conclude_landing(directory)


@contextmanager
def concluded_even_if_killed(directory: AgentDir) -> Iterator[None]:
    concluding = [sys.executable, "-I", "-m", __name__, str(directory.path)]
    with subprocess.Popen(
        ["/bin/sh", "-c", 'read -r _ || exec "$@"', "agentdeck-landing", *concluding],
        cwd="/",
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as shell:
        try:
            yield
        finally:
            shell.communicate(b"\n")


if __name__ == "__main__":
    conclude_in_passing(AgentDir(Path(sys.argv[1])))

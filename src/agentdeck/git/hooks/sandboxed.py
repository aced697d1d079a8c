"""A sandbox like an agent's, built for one command: a hook or a filter of the user's.

Such a command may run whatever is in the worktree, so it gets what the agent gets and no more: the
user's toolchains and caches, and the agent's grants. It does not run in the agent's own sandbox,
where the agent could have replaced those tools, and which is gone once the agent has ended.

`agentdeck.runner.one_command` builds the sandbox, in a process of its own. That needs a main thread,
and lies in a higher layer than this one.
"""

import json
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import astuple

from agentdeck.api.mounts import Bind
from agentdeck.git.command import users_environment
from agentdeck.system import paths
from agentdeck.system.files import make_private_dir
from agentdeck.system.trees import remove_tree

_KEPT_ERRORS = 64 << 10
_KEPT_SECONDS = 7 * 86400


class Job(NamedTuple):
    command: Sequence[str]
    environment: Mapping[str, str]
    workdir: Path  # writable, unless a bind lies over it
    start: Path  # where in it the command starts
    binds: Sequence[Bind]
    workspace: Path  # the state directory of the agent's workspace

    def command_line(self, scratch: Path) -> list[str]:
        """The command's errors come out of it as plain text, and its output as it is."""
        places = [self.workdir, self.start, self.workspace]
        job = [self.command, dict(self.environment), places, [astuple(bind) for bind in self.binds]]
        (scratch / "job").write_text(json.dumps(job, default=str))  # msgspec refuses names that are no UTF-8
        return [sys.executable, "-I", "-m", "agentdeck.runner.one_command", str(scratch)]

    @classmethod
    def read(cls, scratch: Path) -> "Job":
        command, environment, places, binds = json.loads((scratch / "job").read_text())
        workdir, start, workspace = map(Path, places)
        mounts = [Bind(Path(source), Path(target), *rest) for source, target, *rest in binds]
        return cls(command, environment, workdir, start, mounts, workspace)


def run_sandboxed(
    command: Sequence[str], *, stdin: int | None, stdout: int | None, stderr: int | None = None
) -> tuple[int, str]:
    """Returns its status, and the end of its errors if `stderr` is a pipe."""
    errors = bytearray()
    with subprocess.Popen(
        command,
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        env=users_environment(),
        cwd="/",
        start_new_session=True,
    ) as process:
        try:
            for line in process.stderr or ():
                errors += line
                del errors[:-_KEPT_ERRORS]
            process.wait()
        except KeyboardInterrupt:  # hook managers set unstaged changes aside, and have to put them back
            process.send_signal(signal.SIGINT)
            with suppress(KeyboardInterrupt):
                process.communicate()
            process.terminate()
            process.wait()
            raise
    return process.returncode, errors.decode(errors="replace").strip("\n")


@contextmanager
def scratch_directory() -> Iterator[Path]:
    """No sandbox sees it. One that a killed process left stays a week: a hook may have put work there."""
    parent = paths.state_dir() / "scratch"
    make_private_dir(parent)
    for other in parent.iterdir():
        with suppress(OSError):
            if time.time() - other.stat().st_mtime > _KEPT_SECONDS:
                remove_tree(other)
    scratch = Path(tempfile.mkdtemp(dir=parent))
    try:
        yield scratch
    finally:
        remove_tree(scratch)

"""A sandbox like an agent's, built for one command: a hook or a filter of the user's.

Such a command may run whatever is in the worktree, so it gets what the agent gets and no more: the
user's toolchains and caches, and the agent's grants. It does not run in the agent's own sandbox,
where the agent could have replaced those tools, and which is gone once the agent has ended.

`agentdeck.runner.one_command` builds the sandbox, in a process of its own. That needs a main thread,
and lies in a higher layer than this one.
"""

import fcntl
import json
import os
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import astuple

from agentdeck.git.layout import Checkout
from agentdeck.git.repository import main_checkout
from agentdeck.git.turns import exclusive
from agentdeck.model.mounts import Bind
from agentdeck.system import paths
from agentdeck.system.files import make_private_dir
from agentdeck.system.nofollow import closing_fd
from agentdeck.system.trees import remove_tree


class Job(NamedTuple):
    command: Sequence[str]
    environment: Mapping[str, str]
    workdir: Path  # writable, unless a bind lies over it
    binds: Sequence[Bind]
    workspace: Path  # the state directory of the agent's workspace
    repo: Path

    @classmethod
    def read(cls, scratch: Path) -> "Job":
        command, environment, workdir, binds, workspace, repo = json.loads((scratch / "job").read_text())
        mounts = [Bind(Path(source), Path(target), *rest) for source, target, *rest in binds]
        return cls(command, environment, Path(workdir), mounts, Path(workspace), Path(repo))


def sandboxed(
    checkout: Checkout,
    scratch: Path,
    command: Sequence[str],
    *,
    workdir: Path,
    binds: Sequence[Bind],
    environment: Mapping[str, str],
) -> list[str]:
    """The command line that runs `command` so. Its errors come out as plain text, its output as it is."""
    repo = main_checkout(checkout.top_common_dir)
    job = [
        command,
        dict(environment),
        workdir,
        [astuple(bind) for bind in binds],
        checkout.state.parent,
        repo,
    ]
    (scratch / "job").write_text(json.dumps(job, default=str))  # msgspec refuses names that are no UTF-8
    return [sys.executable, "-I", "-m", "agentdeck.runner.one_command", str(scratch)]


@contextmanager
def scratch_directory() -> Iterator[Path]:
    """No sandbox sees it. One that a killed process left, and so is not locked, goes with the next."""
    parent = paths.state_dir() / "scratch"
    make_private_dir(parent)
    with ExitStack() as stack:
        with exclusive(parent):
            for other in parent.iterdir():
                with suppress(OSError), _held(other):
                    remove_tree(other)
            scratch = Path(tempfile.mkdtemp(dir=parent))
            stack.enter_context(_held(scratch))
        stack.callback(remove_tree, scratch)
        yield scratch


@contextmanager
def _held(directory: Path) -> Iterator[None]:
    with closing_fd(os.open(directory, os.O_RDONLY | os.O_DIRECTORY)) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield

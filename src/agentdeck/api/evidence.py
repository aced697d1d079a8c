"""What has run on an agent's work, and how it ended."""

from msgspec import Struct

from agentdeck.api.relative import Moment


class Run(Struct, frozen=True, kw_only=True):
    kind: str  # test, lint or build
    command: str
    directory: str  # where it ran: from the top of the worktree, or absolute if outside
    began: Moment
    time: Moment  # when it ended, or began if it has not
    exit_code: int | None
    ended: bool = True
    changed_since: int = 0  # files, since it began

    @property
    def title(self) -> str:
        return self.command if self.directory == "." else f"{self.command} (in {self.directory})"


class Check(Struct, frozen=True, kw_only=True):
    """A run of the project's own check command, which agentdeck started."""

    command: str
    time: Moment
    exit_code: int
    trees: tuple[str, ...]  # the result that it ran on, for each checkout
    output: str  # the end of it


class Evidence(Struct, frozen=True, kw_only=True):
    """All but `check` is only observed: an agent can give any program the name of a test runner."""

    runs: tuple[Run, ...] = ()  # the last of each command in each directory, newest first
    hosts: tuple[str, ...] = ()
    paths: tuple[str, ...] = ()
    check: Check | None = None
    changed_since_check: int = 0
    memory: tuple[str, ...] = ()  # the user's files that the agent has something to add to


def describe_end(exit_code: int | None, ended: bool, clock: str, changed: int) -> str:
    if not ended:
        return f"began at {clock}, and has not ended"
    how = "ended" if exit_code is None else f"exited {exit_code}"
    files = f"{changed:,} file{'s' * (changed != 1)}" if changed else "nothing"
    return f"{how} at {clock}; {files} changed since"

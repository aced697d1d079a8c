"""Runs git with hooks off, a clean environment, and limits on time, memory and output."""

import io
import os
import re
import resource
import selectors
import signal
import subprocess
import sys
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO

from agentdeck.api.errors import UserError
from agentdeck.api.text import printable, shorten
from agentdeck.git import locks
from agentdeck.git.locks import LockClaim, clear_stale_locks
from agentdeck.system.causes import cause_of
from agentdeck.system.programs import find_program


def repeated(option: str, values: Iterable[str]) -> list[str]:
    """The option before each of the values."""
    return [word for value in values for word in (option, value)]


TIMEOUT = 30.0
LONG_TIMEOUT = 3600.0  # for trusted work that grows with the repository; it has no memory limit
OUTPUT_LIMIT = 256 << 20
FILE_LIMIT = 4 << 30
MEMORY_LIMIT = 2 << 30  # a few small trees that repeat each other can stand for billions of files

FIRST_WITH_CONFIGURED_HOOKS = (2, 54)
# The events that agentdeck's own commands cause. Hooks in git's configuration know no `core.hooksPath`.
_CAUSED = (
    "reference-transaction",
    "post-index-change",
    "post-checkout",
    "post-merge",
    "pre-push",
    "pre-auto-gc",
)
NO_HOOKS = repeated("-c", ["core.hooksPath=/dev/null", *(f"hook.{event}.enabled=false" for event in _CAUSED)])
_SETTINGS = (
    "core.fsmonitor=false",
    # These make an index depend on other files, and indexes get copied.
    "core.splitIndex=false",
    "core.untrackedCache=false",
    "index.sparse=false",
)
OPTIONS = (*NO_HOOKS, *repeated("-c", _SETTINGS))
ENVIRONMENT = {
    "LC_ALL": "C",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_NO_REPLACE_OBJECTS": "1",
}
OWN_IDENTITY = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "agentdeck"), ("EMAIL", "agentdeck@localhost"))
}
# Other GIT_ variables, as a hook or an alias sets them, would point git at another repository.
_INHERITED = ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM", "GIT_EXEC_PATH", "GIT_SSH")
_INHERITED_FAMILIES = ("GIT_AUTHOR_", "GIT_COMMITTER_", "GIT_SSH_", "GIT_SSL_", "GIT_LFS_", "GIT_CEILING_")
_SHARED = ("refs/", "packed-refs", "reftable/", "config")


class GitError(UserError):
    """Git's own complaint, made printable."""

    def __init__(self, complaint: str, status: int | None = None) -> None:
        super().__init__(shorten(printable(complaint), 300))
        self.status = status  # None if it was stopped at a limit

    @property
    def killed(self) -> bool:
        return self.status is None or not 0 <= self.status <= 128


class Git:
    """Git on the host, in a directory that no agent can write. It never looks for a repository."""

    def __init__(self, git_dir: Path, work_tree: Path | None = None) -> None:
        self.git_dir = git_dir
        self.work_tree = work_tree

    def __call__(
        self,
        *arguments: str,
        input: str | BinaryIO = "",
        output: BinaryIO | None = None,
        environment: Mapping[str, str] | None = None,
        timeout: float = TIMEOUT,
        ok: Collection[int] = (0,),
    ) -> str:
        """What it printed, less the last newline."""
        if git_version() == FIRST_WITH_CONFIGURED_HOOKS:
            arguments = (*self._each_hook_off(), *arguments)
        return self.execute(arguments, environment or {}, input, output, timeout, ok)

    def execute(
        self,
        arguments: Sequence[str],
        environment: Mapping[str, str],
        input: str | BinaryIO,
        output: BinaryIO | None,
        timeout: float,
        ok: Collection[int],
    ) -> str:
        command, variables = self.prepare(arguments, environment)
        # A subclass runs confined, where a directory's descriptor would be a way out.
        inherited = locks.held.get() if type(self) is Git else ()
        return run(command, variables, self.work_tree or Path("/"), input, output, timeout, ok, inherited)

    def prepare(
        self, arguments: Sequence[str], environment: Mapping[str, str]
    ) -> tuple[list[str], dict[str, str]]:
        place = [f"--git-dir={self.git_dir}", *([f"--work-tree={self.work_tree}"] if self.work_tree else [])]
        return [find_program("git"), *OPTIONS, *place, *arguments], {**host_environment(), **environment}

    def _each_hook_off(self) -> list[str]:
        """That version has no switch for a whole event."""
        query = ("config", "-z", "--name-only", "--get-regexp", r"^hook\..*\.event$")
        keys = fields(self.execute(query, {}, "", None, TIMEOUT, (0, 1)))
        return repeated("-c", (key.removesuffix("event") + "enabled=false" for key in keys))

    def commit_of(self, revision: str) -> str | None:
        found = self("rev-parse", "-q", "--verify", "--end-of-options", f"{revision}^{{commit}}", ok=(0, 1))
        return found or None

    def tree_of(self, revision: str) -> str:
        return self("rev-parse", "--verify", f"{revision}^{{tree}}")

    def is_ancestor(self, old: str, new: str) -> bool:
        return not self("rev-list", "-1", old, "--not", new, "--")

    def refs(self, *prefixes: str) -> dict[str, str]:
        """Names to object ids, without symbolic refs."""
        listing = self("for-each-ref", "--format=%(objectname) %(refname) %(symref)", *prefixes)
        rows = (line.split(" ") for line in listing.split("\n"))
        return {row[1]: row[0] for row in rows if len(row) == 3 and not row[2]}

    def worktrees(self) -> list[list[str]]:
        """The facts that git lists of each, the main one first."""
        return [entry.split("\0") for entry in self("worktree", "list", "--porcelain", "-z").split("\0\0")]

    def declared_submodules(self, revision: str) -> list[tuple[str, str]]:
        """The name and the path of each one in that revision's `.gitmodules`."""
        query = ("--blob", f"{revision}:.gitmodules", "-z", "--get-regexp", r"^submodule\..*\.path$")
        entries = (
            each.partition("\n") for each in fields(self("config", "--no-includes", *query, ok=(0, 1, 128)))
        )
        return [(key.removeprefix("submodule.").removesuffix(".path"), path) for key, _, path in entries]

    def update_refs(self, instructions: Iterable[str], reason: str = "agentdeck") -> None:
        """All or none, in the words of `git update-ref --stdin`."""
        orders = list(instructions)
        if orders:
            with self.claiming(instructions=orders):
                self("update-ref", "--no-deref", "-m", reason, "--stdin", input=lines(orders))

    def path_of(self, name: str) -> Path:
        """Where one of its files is, on the host. A linked worktree has only some of its own."""
        is_shared = self.git_dir.parent.name == "worktrees" and name.startswith(_SHARED)
        return (self.git_dir.parent.parent if is_shared else self.git_dir) / name

    @contextmanager
    def claiming(self, *locks: str, instructions: Iterable[str] = ()) -> Iterator[None]:
        """For a block that takes these locks or updates these refs. What a kill leaves of them is cleared."""
        names = set(locks)
        for verb, ref, *_ in (instruction.split(" ") for instruction in instructions):
            if ".." not in ref:
                names |= {f"{ref}.lock", "HEAD.lock", "reftable/tables.list.lock"}
            if verb == "delete":
                names |= {"packed-refs.lock", "packed-refs.new"}
        clear_stale_locks()
        claim, killed = LockClaim(self.path_of(name) for name in names), False
        try:
            yield
        except BaseException as error:
            killed = error.killed if isinstance(error, GitError) else not isinstance(error, Exception)
            raise
        finally:
            claim.end(killed=killed)


@contextmanager
def explained(task: str) -> Iterator[None]:
    try:
        yield
    except (GitError, OSError, UnicodeEncodeError) as error:
        raise UserError(f"Could not {task}: {printable(cause_of(error))}.") from error


def lines(items: Iterable[str], end: str = "\n") -> str:
    return "".join(item + end for item in items)


def revision_range(tips: Iterable[str], known: Iterable[str]) -> str:
    """For `--stdin`: what the tips reach, but for what the known ones reach."""
    return lines([*tips, *(f"^{revision}" for revision in known)])


def fields(output: str) -> list[str]:
    """Splits what a command printed under `-z`."""
    return output.split("\0")[:-1]


@cache
def git_version() -> tuple[int, ...]:
    """Its first two numbers."""
    said = run([find_program("git"), "version"], host_environment(), Path("/"))
    return tuple(map(int, re.findall(r"\d+", said)[:2]))


def host_environment() -> dict[str, str]:
    return users_environment() | ENVIRONMENT


def users_environment() -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("GIT_") or name in _INHERITED or name.startswith(_INHERITED_FAMILIES)
    }


def run(
    command: Sequence[str],
    environment: Mapping[str, str],
    directory: Path,
    input: str | BinaryIO = "",
    output: BinaryIO | None = None,
    timeout: float = TIMEOUT,
    ok: Collection[int] = (0,),
    inherited: Collection[int] = (),
    complaints: io.BytesIO | None = None,
) -> str:
    printed = Printed(output, complaints)
    with _scratch_file() as text:
        if isinstance(input, str):
            text.write(os.fsencode(input))
            text.seek(0)
        with subprocess.Popen(
            command,
            stdin=text if isinstance(input, str) else input,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=environment,
            cwd=directory,
            pass_fds=inherited,
            start_new_session=True,
        ) as process:
            try:
                if timeout < LONG_TIMEOUT and sys.platform == "linux":
                    with suppress(OSError):  # it has ended, or has a lower limit already
                        resource.prlimit(process.pid, resource.RLIMIT_DATA, (MEMORY_LIMIT, MEMORY_LIMIT))
                printed.read_from(process, timeout)
            except BaseException:
                stop(process)
                raise
    return printed.result(process.returncode, ok)


def _scratch_file() -> BinaryIO:
    """In memory where that can be, so that git still runs when the disk is full."""
    if sys.platform == "linux":
        from agentdeck.system.linux.libc import memfd_create

        return open(memfd_create("git-input"), "w+b")
    from tempfile import TemporaryFile

    return TemporaryFile()


class Printed:
    """What one command prints, within the limits."""

    def __init__(self, output: BinaryIO | None = None, complaints: io.BytesIO | None = None) -> None:
        self._text, self._complaints = io.BytesIO(), complaints or io.BytesIO()
        self._output, self._limit = (output, FILE_LIMIT) if output else (self._text, OUTPUT_LIMIT)

    def read_from(self, process: "subprocess.Popen[bytes]", timeout: float, until: int | None = None) -> None:
        """To the end, or for a process that lives on, all that it printed before `until` was readable."""
        assert process.stdout
        assert process.stderr
        deadline, is_over = time.monotonic() + timeout, False
        with selectors.PollSelector() as selector:
            selector.register(process.stdout, selectors.EVENT_READ, self._output)
            selector.register(process.stderr, selectors.EVENT_READ, self._complaints)
            if until is not None:
                selector.register(until, selectors.EVENT_READ)
            while selector.get_map():
                if time.monotonic() > deadline:
                    raise GitError(f"git did not finish within {timeout:.0f} seconds")
                ready = selector.select(0 if is_over else deadline - time.monotonic())
                if is_over and not ready:
                    return
                for key, _ in ready:
                    is_over |= key.fd == until
                    if key.fd == until or not (data := os.read(key.fd, 1 << 16)):
                        selector.unregister(key.fileobj)
                    elif key.data is self._output or self._complaints.tell() < 1 << 16:
                        key.data.write(data)
                if self._output.tell() > self._limit:
                    raise GitError(f"git produced more than {self._limit >> 20} MiB")

    def result(self, status: int, ok: Collection[int]) -> str:
        if status not in ok:
            raise GitError(_complaint(os.fsdecode(self._complaints.getvalue()), status), status)
        return os.fsdecode(self._text.getvalue()).removesuffix("\n")


def stop(process: "subprocess.Popen[bytes]") -> None:
    """SIGTERM first, on which git removes its lock files."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, number)
            process.wait(1)
            return


def _complaint(stderr: str, status: int) -> str:
    said = [line for line in stderr.split("\n") if line.strip()]
    errors = [line.partition(": ")[2] for line in said if line.startswith(("fatal: ", "error: "))]
    return (errors or said or [f"git exited with status {status}"])[0].rstrip(".")

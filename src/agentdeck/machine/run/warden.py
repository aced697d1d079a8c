"""A process beside a run, which searches the directory before the command, during it and after it.

It is a process for two reasons. It searches while the run is still loading, on another core. And it has a
session of its own, so it outlives a run that is killed, and clears up at once.

The two exchange plain values over pipes. The run sends (request, argument), and the warden answers:

    at the start          the repository, and then the survey of the current directory
    "survey", directory   its survey: a baseline, and the sockets to close
    "started", (the run's directory, its sandbox's first process)
    "end", None           what was set aside
"""

import marshal
import os
import select
import signal
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from io import BufferedReader
from pathlib import Path
from typing import Any

from agentdeck.api.errors import UserError
from agentdeck.git.repository import Repository, discover
from agentdeck.machine.run.ending import clear_up_killed, end_guards
from agentdeck.machine.run.lookout import Lookout
from agentdeck.security.workdir.checks import is_own_repository, is_too_wide
from agentdeck.security.workdir.guard import Baseline, Outcome
from agentdeck.store.agent_dir import AgentDir
from agentdeck.system.files import write_all
from agentdeck.system.linux.forking import Forked
from agentdeck.system.linux.libc import pidfd_open


class Warden:
    """The run's end of the line. Make it before any thread."""

    def __init__(self, workdir: Path, say: Callable[[str], None]) -> None:
        (requests, self._requests), (answers, answering) = os.pipe(), os.pipe()
        self._process = Forked(lambda _: _serve(workdir, requests, answering, say), (requests, answering))
        self._process.close()
        os.close(requests)
        os.close(answering)
        self._answers = os.fdopen(answers, "rb")
        self._workdir = workdir
        self._first: Any = None

    def repository(self) -> Repository | None:
        """Call it first, and once."""
        places = self._receive()
        self._first = self._receive()
        return Repository(*(place and Path(place) for place in places)) if places else None

    def survey(self, directory: Path) -> tuple[Baseline, list[str]]:
        if directory == self._workdir:
            baseline, sockets = self._first
        else:
            _send(self._requests, ("survey", str(directory)))
            baseline, sockets = self._receive()
        return Baseline(*baseline), sockets

    def started(self, directory: AgentDir, first_process: int) -> None:
        _send(self._requests, ("started", (str(directory.path), first_process)))

    def end(self, directory: AgentDir) -> Outcome:
        try:
            _send(self._requests, ("end", str(directory.path)))
            return Outcome(*self._receive())
        except (OSError, UserError):  # it was killed
            return end_guards(directory)

    def close(self) -> None:
        os.kill(self._process.pid, signal.SIGKILL)  # it has nothing left to do, unless the start failed
        os.waitpid(self._process.pid, 0)
        self._answers.close()

    def _receive(self) -> Any:
        try:
            answer = _receive(self._answers)
        except EOFError:
            raise UserError(f"The process that searches {self._workdir} has died. Try again.") from None
        if isinstance(answer, str):
            raise UserError(f"Cannot search {self._workdir} for risky files: {answer}")
        return answer


def _send(pipe: int, value: Any) -> None:
    data = marshal.dumps(value)
    write_all(pipe, len(data).to_bytes(8) + data)


def _receive(pipe: BufferedReader) -> Any:
    return marshal.loads(pipe.read(int.from_bytes(pipe.read(8))))


def _serve(workdir: Path, requests: int, answers: int, say: Callable[[str], None]) -> None:
    os.setsid()
    signal.signal(signal.SIGPIPE, signal.SIG_IGN)
    try:
        _answer_requests(workdir, os.fdopen(requests, "rb"), partial(_send, answers), say)
    except Exception as error:
        _send(answers, str(error) or repr(error))


def _answer_requests(
    workdir: Path, requests: BufferedReader, answer: Callable[[Any], None], say: Callable[[str], None]
) -> None:
    from agentdeck.machine.run import guards

    guard_for, repository = cache(guards.guard_for), _repository_of(workdir)
    lookout = Lookout(workdir, guard_for, say)

    def survey(root: str) -> None:
        baseline, sockets = guards.begin(guard_for(root), repository)
        answer((tuple(baseline), sockets))
        guard_for(root).search.keep_index()

    places = repository and (repository.root, repository.common_dir, repository.checkout, repository.git_dir)
    answer(places and [place and str(place) for place in places])
    if is_too_wide(workdir):
        answer(None)
    else:
        survey(str(workdir))
    directory = sandbox = None
    with suppress(EOFError, BrokenPipeError):
        while True:
            match _receive(requests):
                case "survey", root:
                    survey(root)
                case "started", (path, first_process):
                    directory = AgentDir(Path(path))
                    with suppress(ProcessLookupError):
                        sandbox = pidfd_open(first_process)
                    lookout.start(directory)
                case "end", path:
                    lookout.stop()
                    answer(tuple(end_guards(AgentDir(Path(path)), guard_for)))
    lookout.stop()
    if directory:
        if sandbox is not None:
            select.select([sandbox], [], [])  # it dies with the run, but a moment later
        clear_up_killed(directory, say, wait=True)


def _repository_of(workdir: Path) -> Repository | None:
    with suppress(UserError, OSError):
        found = discover(workdir)
        if is_own_repository(
            workdir, checkout=found.checkout, git_dir=found.git_dir, common_dir=found.common_dir
        ):
            return found
    return None

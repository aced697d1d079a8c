"""What agentdeck asks of a forge. It always goes through the forge's own program, which has the login."""

import io
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import ClassVar, NamedTuple, TypeVar

import msgspec

from agentdeck.api.errors import UserError
from agentdeck.api.pull_requests import PullRequest
from agentdeck.api.text import printable, shorten
from agentdeck.git.command import GitError, host_environment, run
from agentdeck.system.programs import find_program

T = TypeVar("T")

_QUIET = {
    **dict.fromkeys(("GH_PROMPT_DISABLED", "GH_NO_UPDATE_NOTIFIER", "GLAB_NO_PROMPT", "NO_COLOR"), "1"),
    "GLAB_CHECK_UPDATE": "false",
}
_LOUD = ("GH_FORCE_TTY", "CLICOLOR_FORCE", "GH_DEBUG", "GLAB_DEBUG", "GLAB_DEBUG_HTTP", "DEBUG")


class Project(msgspec.Struct, frozen=True):
    program: str  # gh or glab
    host: str
    path: str  # such as OWNER/REPOSITORY

    def is_same(self, other: "Project | None") -> bool:
        return other is not None and (self.host, self.path.lower()) == (other.host, other.path.lower())


class Branches(NamedTuple):
    """Of a pull request."""

    request: PullRequest
    base: str
    head: str
    head_project: Project | None  # None if that was deleted


class Item(NamedTuple):
    """A failed check or a comment. A log is fetched only if it is wanted."""

    id: str
    heading: str
    text: Callable[[], str]
    is_log: bool = False


class Forge(ABC):
    HEAD_REF: ClassVar[str]  # where the project keeps each pull request's last commit
    HOST_VARIABLE: ClassVar[str]

    def __init__(self, project: Project, timeout: float = 120.0) -> None:
        self.project = project
        self._timeout = timeout

    @abstractmethod
    def find(self, head: Project, branch: str) -> int | None:
        """The number of the open pull request from that branch."""

    @abstractmethod
    def create(self, head: Project, branch: str, base: str, title: str, body: str) -> PullRequest: ...

    @abstractmethod
    def status(self, number: int) -> PullRequest: ...

    @abstractmethod
    def branches(self, number: int) -> Branches: ...

    @abstractmethod
    def feedback(self, number: int) -> Iterator[Item]:
        """Failed checks, and then the comments that are not resolved."""

    def call(self, *arguments: str, input: str = "") -> str:
        """Outside any repository, so that the program reads no settings from one."""
        program = self.project.program
        variables = {name: value for name, value in host_environment().items() if name not in _LOUD}
        variables |= {**_QUIET, self.HOST_VARIABLE: self.project.host}
        command, complaints = [find_program(program), *arguments], io.BytesIO()
        try:
            return run(command, variables, Path("/"), input, timeout=self._timeout, complaints=complaints)
        except GitError as error:  # its cause and its advice take several lines
            said = " ".join(os.fsdecode(complaints.getvalue()).split()).removeprefix(f"{program}: ")
            if error.killed or not said:
                said = re.sub(r"^git(?= )", "it", str(error))
            raise UserError(f"{program} failed: {printable(shorten(said, 400)).rstrip('.')}.") from None

    def ask(self, shape: type[T], *arguments: str, input: str = "") -> T:
        answer = self.call(*arguments, input=input)
        try:
            return msgspec.json.decode(answer.encode(errors="replace"), type=shape)
        except (msgspec.DecodeError, RecursionError) as error:
            cause = printable(shorten(str(error), 200))
            raise UserError(f"{self.project.program} gave an answer that cannot be read: {cause}.") from None


def link(text: str) -> str:
    return printable(shorten(text, 500))

"""Follows agents' pull requests.

Only an open one is asked about, and the less often, the longer it has been quiet. The time of the last
question is on disk, so any number of dashboards and commands together ask no more often than one.
"""

import sys
import threading
import time
from collections.abc import Iterable
from contextlib import suppress

from msgspec.structs import astuple, replace

from agentdeck.api.agent import Agent
from agentdeck.api.errors import UserError
from agentdeck.api.pull_requests import Checks, PullRequest
from agentdeck.git.hosting.forge import Project
from agentdeck.git.hosting.projects import forge_of
from agentdeck.machine.own_process import start_in_background
from agentdeck.store.agent_dir import AgentDir, announce_change
from agentdeck.store.pull_request import Followed, editing_followed, read_followed

_SHORTEST_PAUSE = 30.0
_LONGEST_PAUSE, _LONGEST_WHILE_CHECKING, _AFTER_FAILURE = 600.0, 120.0, 300.0
_TIMEOUT = 30.0
_OLD = 900.0  # more than the longest pause
NOT_ASKED_LATELY = "The forge has not been asked lately."


def follow(directory: AgentDir, project: Project, request: PullRequest, *, is_complete: bool = True) -> None:
    """Unless it `is_complete`, its checks and reviews are asked for at the next chance."""
    with editing_followed(directory.path) as followed:
        if not followed.request or followed.request.url != request.url:
            followed.shown, followed.settled = (), set()
        followed.request, followed.project = request, astuple(project)
        followed.changed = time.time()
        followed.asked = followed.changed if is_complete else 0
    announce_change()


def is_due(followed: Followed, now: float) -> bool:
    request = followed.request
    if not request or not request.is_open:
        return False
    longest = _LONGEST_WHILE_CHECKING if request.checks is Checks.PENDING else _LONGEST_PAUSE
    pause = min(max((followed.asked - followed.changed) / 4, _SHORTEST_PAUSE), longest)
    # `abs`, since the clock may have been set back.
    return abs(now - followed.asked) >= (max(pause, _AFTER_FAILURE) if request.problem else pause)


def update_in_background(agents: Iterable[Agent]) -> None:
    """In a process that outlives the command. Until then, an old answer is marked as such."""
    now, directories = time.time(), (AgentDir.for_key(agent.key) for agent in agents)
    due = [directory for directory in directories if is_due(read_followed(directory.path), now)]
    for directory in due:
        with suppress(OSError), editing_followed(directory.path) as followed:
            request = followed.request
            if request and not request.problem and now - max(followed.asked, followed.changed) > _OLD:
                followed.request = replace(request, problem=NOT_ASKED_LATELY)
    if due:
        start_in_background(__name__, *(directory.key for directory in due))


def update_due(agents: Iterable[Agent]) -> None:
    _update_each(agent.key for agent in agents)


def _update_each(keys: Iterable[str]) -> None:
    """A few at a time, in threads that cannot hold up the end of the program."""
    pending = iter([AgentDir.for_key(key) for key in keys])

    def work() -> None:
        for directory in pending:
            _update_if_due(directory)

    workers = [threading.Thread(target=work, daemon=True) for _ in range(4)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()


def _update_if_due(directory: AgentDir) -> None:
    with suppress(OSError):  # it has been removed meanwhile
        if not is_due(read_followed(directory.path), time.time()):
            return
        with editing_followed(directory.path) as followed:
            if not is_due(followed, time.time()):
                return
            followed.asked = time.time()
        if read_followed(directory.path).asked == followed.asked:  # or a full disk would lift the limit
            update(directory, _TIMEOUT)


def update(directory: AgentDir, timeout: float) -> PullRequest:
    """Asks the forge now. A failure is noted in the result."""
    before = read_followed(directory.path)
    assert before.request
    try:
        request = forge_of(Project(*before.project), timeout).status(before.request.number)
    except UserError as error:
        request = replace(before.request, problem=str(error))
    with editing_followed(directory.path) as followed:
        if followed.changed != before.changed:  # a push has made this answer old
            return request
        followed.request, followed.asked = request, time.time()
        if request != before.request:
            followed.changed = followed.asked
    if request != before.request:
        announce_change()
    return request


if __name__ == "__main__":
    _update_each(sys.argv[1:])

"""Clears up after a run: what it planted is set aside, and what it left goes to the trash.

The run does this itself. If it is killed, its warden does, and if both are, the next run or `rm`. So each
step works from the run's directory alone, and can be repeated.
"""

import json
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from agentdeck.api.errors import UserError
from agentdeck.api.work import name_list, storable
from agentdeck.security.workdir.guard import Baseline, Guard, Outcome
from agentdeck.store.agent_dir import AgentDir
from agentdeck.system.files import write_atomically
from agentdeck.system.nofollow import closing_fd

_BASELINES = "baselines.json"
_FORMAT = 1
_NAMED_RISKS = 50
_NAMED_FILES = 5


def save_baselines(directory: AgentDir, baselines: Sequence[Baseline]) -> None:
    """Not with msgspec, which takes no file name that is not UTF-8."""
    document = {"format": _FORMAT, "data": [baseline._asdict() for baseline in baselines]}
    write_atomically(directory.path / _BASELINES, json.dumps(document).encode(), durable=False)


def read_baselines(directory: AgentDir) -> list[Baseline]:
    try:
        return [
            Baseline(**fields) for fields in json.loads((directory.path / _BASELINES).read_bytes())["data"]
        ]
    except (FileNotFoundError, ValueError):  # it did not get as far as the command, or the power failed
        return []


def end_guards(directory: AgentDir, guard_for: Callable[[str], Guard] | None = None) -> Outcome:
    from agentdeck.machine.run import guards

    outcome, baselines = Outcome([], [], []), read_baselines(directory)
    for baseline in baselines:
        if os.path.isdir(baseline.root):
            destination = directory.set_aside
            if len(baselines) > 1:
                destination /= baseline.root.lstrip("/")
            guard = (guard_for or guards.guard_for)(baseline.root)
            for everything, more in zip(outcome, guard.end(baseline, destination), strict=True):
                everything.extend(more)
    (directory.path / _BASELINES).unlink(missing_ok=True)
    return outcome


def clear_up(directory: AgentDir, outcome: Outcome, say: Callable[[str], None]) -> None:
    """The caller holds the directory's lock."""
    from agentdeck.machine.run.private_files import collect

    record = directory.read_record()

    def named(places: list[str]) -> str:
        return name_list(
            [storable(place.removeprefix(f"{record.worktree}/")) for place in places], _NAMED_RISKS
        )

    left, sentences = list(map(storable, collect(directory.sandbox, directory.left))), []
    if outcome.stuck:
        sentences.append(
            f"Could not set these aside. Delete them, or your tools may run them: {named(outcome.stuck)}"
        )
    if outcome.changed:
        sentences.append(
            f"What these tell your tools to run has changed, so check them: {named(outcome.changed)}"
        )
    if outcome.set_aside:
        sentences.append(
            f"Set aside, as your tools would run them outside the sandbox: {named(outcome.set_aside)}"
        )
    if left:
        sentences.append(f"These were written only inside the sandbox: {name_list(left, _NAMED_FILES)}")
    if directory.left.exists():
        from agentdeck.machine.trash.expiry import expire_in_passing
        from agentdeck.machine.trash.runs import move_to_trash

        names = [storable(os.path.relpath(path, record.worktree)) for path in outcome.set_aside] + left
        move_to_trash(directory, f"left {name_list(names, _NAMED_FILES) or 'files'}")
        sentences.append(f"They are in the trash. `agentdeck restore {record.name}` gives them back.")
        expire_in_passing()
    else:
        directory.delete()
    with suppress(OSError):  # the terminal has gone
        for sentence in sentences:
            say(sentence)


def clear_up_killed(
    directory: AgentDir, say: Callable[[str], None] = lambda _: None, *, wait: bool = False
) -> None:
    """Does nothing if another process is at it, or has done it."""
    with suppress(OSError, UserError), closing_fd(directory.take_lock(wait=wait)):
        record = directory.read_record()
        prefix = f"After {record.name} was killed in {Path(record.worktree)}:"
        clear_up(directory, end_guards(directory), lambda sentence: say(f"{prefix} {sentence}"))

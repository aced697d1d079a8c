"""Sends commits to another machine's copy of a repository: those that it lacks, and nothing beside them."""

import tempfile
from collections.abc import Callable
from contextlib import suppress
from typing import BinaryIO, cast

from agentdeck.api.carrying import Place
from agentdeck.api.errors import ErrorCode, Problem, UserError
from agentdeck.api.machine import Machine
from agentdeck.api.text import format_size, printable
from agentdeck.git.command import LONG_TIMEOUT, Git, explained, revision_range
from agentdeck.git.layout import Checkout

_ASKED = (64, 4096)  # of the latest commits, in a first and a second question
_WORTH_TELLING = 1 << 20


def send_commit(
    far: Machine,
    place: Place,
    checkout: Checkout,
    commit: str,
    *,
    git: Git | None = None,
    progress: Callable[[str], None] = lambda _: None,
) -> None:
    """With its history. `git` has it, if the user's repository does not."""
    git = git or checkout.repository_git
    with explained(f"send the commits to {place.machine}"):
        known = _common(far, place, git, commit)
        if commit in known:
            return
        revisions, shallow = revision_range([commit], known), []
        if checkout.record.partial and not known:  # its history would have to be fetched first
            revisions, shallow = f"--shallow {commit}\n{revisions}", [commit]
            progress("Yours is a partial clone, so the agent gets no history before its start.")
        elif cut_off := checkout.shallow().split():
            roots = git("rev-list", "--max-parents=0", "--stdin", input=revisions, timeout=LONG_TIMEOUT)
            shallow = [each for each in roots.split() if each in cut_off]
        with tempfile.TemporaryFile(dir=checkout.state) as pack:
            git(
                *("pack-objects", "--revs", "--stdout", "--quiet", "--delta-base-offset"),
                input=revisions,
                output=cast(BinaryIO, pack),
                environment={"GIT_NO_LAZY_FETCH": "0"},
                timeout=LONG_TIMEOUT,
            )
            if pack.tell() > _WORTH_TELLING:
                progress(f"Sending {format_size(pack.tell())} of commits to {place.machine}.")
            pack.seek(0)
            _upload(far, place, cast(BinaryIO, pack), shallow)


def _common(far: Machine, place: Place, git: Git, commit: str) -> set[str]:
    """It is asked only about what it is about to get, and its answer counts for nothing else."""
    for count in _ASKED:
        latest = git("rev-list", f"--max-count={count}", commit, "--").split()
        if (known := set(latest).intersection(far.known_commits(place, latest))) or len(latest) < count:
            break
    return known


def _upload(far: Machine, place: Place, pack: BinaryIO, shallow: list[str]) -> None:
    answer = b""
    with far.open_intake(place, shallow) as intake, intake.makefile("rb") as answers:
        with suppress(ConnectionError):
            while piece := pack.read(1 << 16):
                intake.sendall(piece)
        with suppress(ConnectionError):
            answer = answers.read(1000)
    if not answer:
        raise Problem(ErrorCode.UNREACHABLE, f"The connection to {place.machine} was lost.").as_error()
    if answer != b"\0":
        raise UserError(
            f"{place.machine} did not take the commits: {printable(answer.decode(errors='replace'))}"
        )

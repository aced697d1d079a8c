"""Tells the guard of a directory what the review counts as risky, and what the user's git runs there."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from agentdeck.api.errors import UserError
from agentdeck.git.command import Git
from agentdeck.git.hooks.executed import executed_by
from agentdeck.git.repository import Repository
from agentdeck.git.review import risk
from agentdeck.security.sandbox.scanning import entries_of
from agentdeck.security.workdir.guard import Baseline, Guard
from agentdeck.security.workdir.search import Kind, Risks
from agentdeck.system import paths

_RISKS = Risks(
    places=risk.ANY_PLACE,
    around_places=risk.AROUND_SETTINGS,
    manifests=risk.CONTENTS,
    of_place=risk.risk_of_place,
    of_the_project=risk.OF_THE_PROJECT,
    runnable_part=risk.runnable_part,
)
_NAMES_A_FILE = re.compile(rb"(?i)hookspath|fsmonitor|\[(include|filter|diff|merge|hook)")


def guard_for(root: str) -> Guard:
    return Guard(root, _RISKS, paths.state_dir() / "run-indexes")


def begin(guard: Guard, repository: Repository | None) -> tuple[Baseline, list[str]]:
    """Also returns the sockets to close."""
    found = guard.search.run()
    repositories = {
        Path(path).parent: Path(path) for path in found if found[path] is Kind.GIT and _may_run_files(path)
    }
    if repository and repository.checkout:
        repositories[repository.checkout] = repository.common_dir
    return guard.begin(found, list(_run_by_git(repositories)))


def _run_by_git(repositories: dict[Path, Path]) -> Iterator[str]:
    for checkout, git_dir in repositories.items():
        with suppress(UserError):  # then git would not work there either
            yield from (str(checkout / path) for path in executed_by(Git(git_dir)))


def _may_run_files(git_dir: str) -> bool:
    """A directory may hold hundreds of plain clones, and asking git about each is slow."""
    if any(not hook.name.endswith(".sample") for hook in entries_of(f"{git_dir}/hooks")):
        return True
    config = f"{git_dir}/config"
    with suppress(OSError):
        return os.path.isfile(config) and bool(_NAMES_A_FILE.search(Path(config).read_bytes()))
    return False

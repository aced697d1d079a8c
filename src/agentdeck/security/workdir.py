"""Guards a directory of the user's own that `agentdeck run` makes writable.

An agent's worktree belongs to agentdeck. This directory does not: the user goes on to open it with git
and with editors, and an earlier run may have left anything in it.
"""

from collections.abc import Iterable
from pathlib import Path

from agentdeck.api.errors import UserError
from agentdeck.security.policy.boundaries import in_git_directory, within_any
from agentdeck.security.policy.warnings import AUTO_RUN_NAMES
from agentdeck.security.sandbox.known_paths import KERNEL, SYSTEM, boundaries_for
from agentdeck.security.sandbox.scanning import git_directories
from agentdeck.system import paths

_TEMPORARY = ("/tmp", "/var/tmp")


def check_writable(workdir: Path, *, also_written: Iterable[str], hidden: Iterable[str]) -> None:
    """Raises UserError if the command would get to write far more than a project."""
    home = paths.home()
    if home.is_relative_to(workdir):
        raise UserError(
            f"Refusing to make {workdir} writable, as that opens your whole home."
            " Change to a project's directory."
        )
    for place in (Path(path).resolve() for path in also_written):
        if home.is_relative_to(place) and str(place) not in _TEMPORARY:
            raise UserError(
                f"Refusing to make {place} writable, as that opens your whole home."
                " Name narrower paths in the settings."
            )
    boundaries, here = boundaries_for(hidden), str(workdir)
    if in_git_directory(here):
        raise UserError(
            f"Refusing to make {workdir} writable: a directory named .git or *.git is taken for a"
            " repository's own. Use a worktree outside it."
        )
    system = here in (*SYSTEM, *_TEMPORARY, "/var", "/run") or within_any(here, KERNEL)
    if system or boundaries.is_hidden(here) or boundaries.is_read_only(here):
        raise UserError(f"Refusing to make {workdir} writable. Change to a project's directory.")


def is_own_repository(workdir: Path, *, checkout: Path | None, git_dir: Path, common_dir: Path) -> bool:
    """Whether the repository that git finds from `workdir` is really that directory's. Raises OSError.

    An earlier run may have left a `.git` here that points at another project, to be shown its history.
    """
    if checkout != workdir or common_dir == workdir / ".git":
        return True
    if git_dir == common_dir:  # a submodule, whose `.git` is in a parent's
        return any(git_dir.is_relative_to(parent / ".git") for parent in workdir.parents)
    link_back = git_dir / (git_dir / "gitdir").read_text().strip()
    return link_back.resolve() == workdir / ".git" and not git_dir.is_relative_to(workdir)


def run_by_the_host(workdir: Path, of_repository: Iterable[Path]) -> list[Path]:
    """What git, editors and agents would obey the next time that the user opens them here.

    `of_repository` is its git directory, and the hooks that its configuration names.
    """
    return [
        *(workdir / name for name in AUTO_RUN_NAMES),
        *map(Path, git_directories(str(workdir), bounded=True)),
        workdir / ".git",
        *of_repository,
    ]

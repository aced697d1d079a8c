"""Which directories a command may be given to write in."""

from collections.abc import Iterable
from pathlib import Path

from agentdeck.api.errors import UserError
from agentdeck.security.policy.boundaries import in_git_directory, within_any
from agentdeck.security.sandbox.git_directories import enclosing_git_directory
from agentdeck.security.sandbox.known_paths import KERNEL, SYSTEM, TEMPORARY, boundaries_for
from agentdeck.system import paths


def is_too_wide(directory: Path) -> bool:
    """Whether it is far more than a project."""
    here = str(directory)
    system = here in (*SYSTEM, *TEMPORARY, "/var", "/run") or within_any(here, KERNEL)
    return system or paths.home().is_relative_to(directory)


def check_not_the_home(written: Iterable[str]) -> None:
    for place in (Path(path).resolve() for path in written):
        if paths.home().is_relative_to(place) and str(place) not in TEMPORARY:
            raise UserError(
                f"Refusing to make {place} writable, as that opens your whole home."
                " Name narrower paths in the settings."
            )


def check_writable(workdir: Path, *, hidden: Iterable[str]) -> None:
    """Raises UserError if the command would get to write far more than a project."""
    if paths.home().is_relative_to(workdir):
        raise UserError(
            f"Refusing to make {workdir} writable, as that opens your whole home."
            " Change to a project's directory."
        )
    boundaries, here = boundaries_for(hidden), str(workdir)
    if in_git_directory(here) or enclosing_git_directory(here):
        raise UserError(
            f"Refusing to make {workdir} writable: it is in a git directory. Use a worktree outside it."
        )
    if is_too_wide(workdir) or boundaries.is_hidden(here) or boundaries.is_read_only(here):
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

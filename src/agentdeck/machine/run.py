"""Runs one command in the foreground, sandboxed, in a directory of the user's."""

import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from agentdeck.api.agent import AgentRecord, Backend
from agentdeck.api.errors import UserError
from agentdeck.api.mounts import Bind
from agentdeck.config.load import load_config
from agentdeck.config.schema import Config
from agentdeck.git.command import Git, GitError
from agentdeck.git.repository import Repository, discover
from agentdeck.machine.names import agent_dir_for
from agentdeck.machine.preflight import check_backend, check_texts, project_warnings
from agentdeck.security.credentials.secrets import CANARY_VARIABLES
from agentdeck.security.policy.boundaries import in_git_directory, within
from agentdeck.security.policy.warnings import AUTO_RUN_NAMES
from agentdeck.security.sandbox.known_paths import KERNEL, SYSTEM, boundaries_for
from agentdeck.security.sandbox.scanning import git_directories
from agentdeck.store.agent_dir import AgentDir, list_agents
from agentdeck.system import paths
from agentdeck.system.linux.nofollow import closing_fd
from agentdeck.system.loading import loading, without


def run_in_sandbox(
    command: Sequence[str], workdir: Path, *, ask: bool, srt_settings: Path | None, say: Callable[[str], None]
) -> int:
    """Returns the command's exit status."""
    with ThreadPoolExecutor() as pool, loading():  # git answers while the runner loads
        survey = pool.submit(_survey, workdir)
        with without("ssl"):  # only an agent's key relay speaks TLS
            import asyncio

        from agentdeck.runner.foreground import ForegroundRunner
    repository, run_by_the_host = survey.result()
    repo = repository.root if repository else workdir
    told: set[str] = set()

    def configuration() -> Config:
        config, notices = load_config(repo), project_warnings(repo)
        if srt_settings:
            from agentdeck.config.srt import apply_srt_settings

            policy = apply_srt_settings(config, srt_settings, workdir)
            config, notices = policy.config, (*notices, *policy.notices)
        for notice in set(notices) - told:
            say(notice)
        told.update(notices)
        _check_writable(workdir, config)
        return config

    record = AgentRecord(
        name=f"run-{os.getpid()}",
        repo=str(repo),
        branch=None,
        worktree=str(workdir),
        agent=None,
        command=tuple(command),
        sandbox=Backend.BWRAP,
        created=time.time(),
    )
    config = configuration()
    check_texts(record)
    check_backend(record.sandbox)
    os.environ.update(CANARY_VARIABLES)
    _clear_killed_runs()
    directory = agent_dir_for(repo, record.name)
    settings_file = [workdir / srt_settings] if srt_settings else []

    async def run() -> int:
        return await ForegroundRunner(
            directory,
            record,
            config,
            reload_config=configuration,
            ask=ask,
            binds=_git_binds(repository, workdir),
            read_only=[*run_by_the_host, *settings_file],
            say=say,
        ).run()

    with closing_fd(directory.create(record)):
        try:
            return asyncio.run(run())
        finally:
            directory.delete()


def _survey(workdir: Path) -> tuple[Repository | None, list[Path]]:
    repository = _repository_of(workdir)
    return repository, _run_by_the_host(workdir, repository)


def _repository_of(workdir: Path) -> Repository | None:
    """An earlier run may have left a `.git` here that points at another project, to be shown its history."""
    with suppress(UserError, OSError):
        repository = discover(workdir)
        if repository.checkout != workdir or repository.common_dir == workdir / ".git":
            return repository
        if repository.git_dir == repository.common_dir:  # a submodule, whose `.git` is in a parent's
            above = any(repository.git_dir.is_relative_to(parent / ".git") for parent in workdir.parents)
            return repository if above else None
        link_back = repository.git_dir / (repository.git_dir / "gitdir").read_text().strip()
        if link_back.resolve() == workdir / ".git" and not repository.git_dir.is_relative_to(workdir):
            return repository
    return None


def _check_writable(workdir: Path, config: Config) -> None:
    home = paths.home()
    for place in (workdir, *(Path(path).resolve() for path in config.sandbox.files.write)):
        if home.is_relative_to(place) and (place == workdir or str(place) not in ("/tmp", "/var/tmp")):
            fix = (
                "Change to a project's directory"
                if place == workdir
                else "Name narrower paths in the settings"
            )
            raise UserError(f"Refusing to make {place} writable, as that opens your whole home. {fix}.")
    boundaries, here = boundaries_for(config.sandbox.files), str(workdir)
    system = here in (*SYSTEM, "/tmp", "/var", "/var/tmp", "/run") or any(
        within(here, path) for path in KERNEL
    )
    if in_git_directory(here):
        raise UserError(
            f"Refusing to make {workdir} writable: a directory named .git or *.git is taken for a"
            " repository's own. Use a worktree outside it."
        )
    if system or boundaries.is_hidden(here) or boundaries.is_read_only(here):
        raise UserError(f"Refusing to make {workdir} writable. Change to a project's directory.")


def _run_by_the_host(workdir: Path, repository: Repository | None) -> list[Path]:
    """What git, editors and agents would obey the next time that the user opens them here."""
    places = [workdir / name for name in AUTO_RUN_NAMES]
    places += map(Path, git_directories(str(workdir), bounded=True))
    if repository and repository.checkout:
        with suppress(GitError):
            hooks = Git(repository.git_dir)(
                "config", "--show-scope", "--type=path", "--get-all", "core.hooksPath"
            )
            places += [
                repository.checkout / line[6:] for line in hooks.splitlines() if line.startswith("local\t")
            ]
    return [*places, workdir / ".git", *([repository.common_dir] if repository else [])]


def _git_binds(repository: Repository | None, workdir: Path) -> list[Bind]:
    """From a subdirectory or a linked worktree, git looks outside the current directory."""
    if not repository or not repository.checkout:
        return []
    places = dict.fromkeys((repository.common_dir, (repository.checkout / ".git").resolve()))
    return [Bind(place, place) for place in places if not place.is_relative_to(workdir)]


def _clear_killed_runs() -> None:
    for agent in list_agents()[0]:
        if agent.record.branch is None and agent.status.state.ended:
            AgentDir.for_key(agent.key).delete()

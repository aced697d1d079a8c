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
from agentdeck.security.workdir import check_writable, is_own_repository, run_by_the_host
from agentdeck.store.agent_dir import AgentDir, list_agents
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

        from agentdeck.runner.foreground import run_in_foreground
        from agentdeck.runner.spec import build_spec
    repository, obeyed = survey.result()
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
        check_writable(workdir, also_written=config.sandbox.files.write, hidden=config.sandbox.files.hide)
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
        binds = _git_binds(repository, workdir)
        spec = build_spec(
            directory, record, config, ask=ask, binds=binds, read_only=[*obeyed, *settings_file]
        )
        return await run_in_foreground(directory, spec, command, reload_config=configuration, say=say)

    with closing_fd(directory.create(record)):
        try:
            return asyncio.run(run())
        finally:
            directory.delete()


def _survey(workdir: Path) -> tuple[Repository | None, list[Path]]:
    """The directory's repository, and what in it has to stay read-only."""
    repository = _repository_of(workdir)
    of_repository = [repository.common_dir, *_local_hooks(repository)] if repository else []
    return repository, run_by_the_host(workdir, of_repository)


def _repository_of(workdir: Path) -> Repository | None:
    with suppress(UserError, OSError):
        found = discover(workdir)
        if is_own_repository(
            workdir, checkout=found.checkout, git_dir=found.git_dir, common_dir=found.common_dir
        ):
            return found
    return None


def _local_hooks(repository: Repository) -> list[Path]:
    if repository.checkout:
        with suppress(GitError):
            hooks = Git(repository.git_dir)(
                "config", "--show-scope", "--type=path", "--get-all", "core.hooksPath"
            )
            settings = [line.partition("\t") for line in hooks.splitlines()]
            return [repository.checkout / path for scope, _, path in settings if scope == "local"]
    return []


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

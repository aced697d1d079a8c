"""Starts a new agent, or leaves nothing behind."""

import dataclasses
import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from agentdeck.api.agent import Agent, AgentRecord, Backend, Container
from agentdeck.api.errors import UserError
from agentdeck.api.tasks import MAX_PROMPT_BYTES, OWN_SETTING, NewAgent
from agentdeck.api.text import printable
from agentdeck.config.load import load_config
from agentdeck.config.profile import Profile
from agentdeck.config.schema import Config
from agentdeck.git.repository import Repository, discover
from agentdeck.git.worktree.ignored_files import users_checkout
from agentdeck.machine import branches
from agentdeck.machine.card.choices import default_mode
from agentdeck.machine.card.project import Project
from agentdeck.machine.incomplete import creating, is_half_made, mark_of
from agentdeck.machine.names import agent_dir_for, check_name
from agentdeck.machine.preflight import check_backend, check_texts, project_warnings
from agentdeck.machine.starting import StartingRunner
from agentdeck.profiles.catalog import find_profile
from agentdeck.profiles.command import InitialInput, Launch, check_choices, launch_for
from agentdeck.runner.place import can_be_covered, other_repo_at, subdirectory_of, worktree_for
from agentdeck.store.agent_dir import AgentDir
from agentdeck.store.predecessor import write_predecessor
from agentdeck.system.nofollow import closing_fd

_LETTING_GO_SECONDS = 5  # a killed `new` has the lock until it has gone


@dataclasses.dataclass(frozen=True)
class Plan:
    repository: Repository
    record: AgentRecord
    directory: AgentDir
    profile: Profile
    warnings: tuple[str, ...]
    project: Project
    request: NewAgent
    after: Agent | None = None

    @property
    def launch(self) -> Launch:
        return launch_for(
            self.profile, self.record, InitialInput(self.record.prompt), self.directory.feed, {}
        )


def plan_agent(request: NewAgent) -> Plan:
    """Checks all that can be checked without changing anything."""
    check_name(request.name)
    other = None
    if request.after is not None:
        from agentdeck.machine import after  # slow to load

        request, other = after.follow_on(request, request.after)
    project = project_for(request)
    if other:
        after.check_confinement(project.record, other)
    record, profile, repo = project.record, project.profile, project.repository.root
    check_texts(record)
    if record.prompt and len(record.prompt.encode()) > MAX_PROMPT_BYTES:
        raise UserError(
            f"The prompt is over {MAX_PROMPT_BYTES} bytes. Put it in a file, and tell the agent to read that."
        )
    check_command(record, profile)
    check_choices(profile, record)
    directory = agent_dir_for(repo, request.name)
    if directory.path.exists() and not is_half_made(directory):
        raise _taken(record)
    branches.check_branch(request, project.repository, str(record.branch))
    warnings = tuple(each for part in record.parts for each in project_warnings(Path(part.repo)))
    return Plan(project.repository, record, directory, profile, warnings, project, request, other)


def project_for(request: NewAgent) -> Project:
    """The request, with the defaults filled in."""
    repository = discover(request.directory)
    repo = repository.root
    config = load_config(repo)
    agent = request.agent or (None if request.command else config.default_agent)
    profile = find_profile(agent, repo)
    backend = request.sandbox or config.sandbox.backend
    check_backend(backend)
    checkout, _ = users_checkout(repository) or (None, None)
    mode = request.permission_mode or default_mode(repo, profile, backend)
    record = AgentRecord(
        name=request.name,
        repo=str(repo),
        branch=branches.branch_name(request, config, repo),
        worktree=worktree_for(repo, request.name),
        agent=agent,
        command=request.command or profile.command,
        sandbox=backend,
        container=_container_for(request, backend, config),
        created=time.time(),
        prompt=request.prompt or None,
        permission_mode=None if mode == OWN_SETTING else mode,
        model=request.model or None,
        effort=request.effort or None,
        scripted=request.scripted,
        checkout=str(checkout) if checkout else None,
        at_checkout=bool(checkout and backend is not Backend.NONE and can_be_covered(checkout, profile)),
        subdirectory=subdirectory_of(request.directory, repository),
    )
    if request.carried:
        record = replace(record, ticket=request.carried.ticket, subdirectory=request.carried.subdirectory)
    for place in dict.fromkeys(request.with_repos):
        _, other = other_repo_at(request.directory / os.path.expanduser(place), record, profile)
        record = replace(record, others=(*record.others, other))
    return Project(repository, config, profile, record, request.base, bool(request.permission_mode))


def _container_for(request: NewAgent, backend: Backend, config: Config) -> Container | None:
    if backend is Backend.PODMAN:
        from agentdeck.machine.containers import choose_container

        return choose_container(config.sandbox.podman, request.image, request.runtime)
    if request.image or request.runtime:
        raise UserError(f"--{'image' if request.image else 'runtime'} goes with --sandbox podman.")
    return None


def create_agent(plan: Plan, runner: StartingRunner, progress: Callable[[str], None]) -> Agent:
    """`progress` hears of the steps that take a while."""
    directory, project = plan.directory, plan.project
    start = branches.find_start(plan.request, plan.repository, str(plan.record.branch), progress)
    record, base = replace(plan.record, branch=start.branch.name), plan.request.base or start.base
    if start.branch.commit and plan.after:
        raise UserError(f"--after needs a new branch, and {printable(start.branch.name)} exists already.")
    if start.branch.commit:
        project = dataclasses.replace(project, base=start.branch.commit)
    if record.container:
        from agentdeck.machine.containers import with_image

        record = replace(record, container=with_image(record.container, progress))
    lock = _take_name(directory, record)
    workspace = None
    try:
        with closing_fd(lock):
            from agentdeck.git.worktree.workspace import Workspace
            from agentdeck.machine.card.build import leave_card
            from agentdeck.machine.ready import make_ready  # slow to load, and a preview needs none of these

            mark_of(directory).touch()
            workspace = Workspace.create(
                plan.repository,
                record.name,
                worktree=Path(record.worktree),
                state=directory.git,
                base=base,
                branch=start.branch,
                private=record.sandbox is not Backend.NONE,
                progress=progress,
            )
            make_ready(plan.repository, record, workspace, progress)
            if record.others:
                from agentdeck.machine.repositories import create_others

                continues = branches.continues(plan.request)
                create_others(directory, record, workspace, progress, continues=continues)
            leave_card(project, directory, progress)
            if start.pull_request:
                from agentdeck.machine.review.pull_requests import follow

                follow(directory, *start.pull_request, is_complete=False)
            if plan.after:
                write_predecessor(directory, plan.after)
            mark_of(directory).unlink()
            runner.go(directory, lock)
    except BaseException:
        if not runner.may_be_running:
            with suppress(OSError):
                mark_of(directory).touch()
            if workspace:
                from agentdeck.machine.repositories import discard_other

                for number in range(len(record.others), 0, -1):
                    discard_other(directory, number)
                workspace.discard()
            directory.delete()
            with suppress(OSError):
                Path(record.worktree).parent.rmdir()
        raise
    return directory.read()


def _take_name(directory: AgentDir, record: AgentRecord) -> int:
    """Returns the new agent's lock. What a killed `new` left under that name gives way."""
    deadline = time.monotonic() + _LETTING_GO_SECONDS
    while is_half_made(directory) and directory.is_locked() and time.monotonic() < deadline:
        time.sleep(0.01)
    try:
        with creating():
            if is_half_made(directory):
                _clear_half_made(directory)
            return directory.create(record)
    except (FileExistsError, BlockingIOError):
        raise _taken(record) from None


def _clear_half_made(directory: AgentDir) -> None:
    from agentdeck.machine.trash.moves import remove

    with closing_fd(directory.take_lock(wait=False)):
        if directory.record.exists() or directory.git.exists():
            remove(directory.read())
        else:
            directory.delete()


def check_command(record: AgentRecord, profile: Profile) -> None:
    if not record.command:
        raise UserError(
            f"The profile {record.agent} has no command. Set `command` under [agents.{record.agent}]."
        )
    program = record.command[0]
    in_worktree = "/" in program and not os.path.isabs(program)
    if not in_worktree and not record.container and not shutil.which(program):
        own = profile.install and record.command == profile.command
        fix = (
            f"Install it ({profile.install}), or choose another with --agent."
            if own
            else "Check its name and PATH."
        )
        raise UserError(f'The command "{printable(program)}" was not found. {fix}')


def _taken(record: AgentRecord) -> UserError:
    return UserError(
        f"{printable(record.repo_name)} already has an agent {record.name}."
        f" Choose another name, or run `agentdeck rm {record.name}`."
    )

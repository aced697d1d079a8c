"""Starts an agent on another machine, from a repository of this one."""

import dataclasses
import hashlib
import os
import socket
import time
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from agentdeck.api.agent import Agent, AgentRecord, State, Status
from agentdeck.api.carrying import Carried, Kit
from agentdeck.api.errors import UserError
from agentdeck.api.machine import Machine, Progress
from agentdeck.api.tasks import NewAgent, Preview
from agentdeck.api.text import printable
from agentdeck.api.work import name_list
from agentdeck.config.load import load_config
from agentdeck.config.profile import Profile
from agentdeck.git.command import Git, explained
from agentdeck.git.hooks.filters import named_in
from agentdeck.git.repository import Repository, discover, resolve_base
from agentdeck.git.sync.mirror import SHOWN
from agentdeck.git.worktree.ignored_files import users_checkout
from agentdeck.git.worktree.local_files import local_files
from agentdeck.git.worktree.workspace import Workspace
from agentdeck.machine import branches
from agentdeck.machine.away import trash
from agentdeck.machine.away.exchange import place_of
from agentdeck.machine.away.kit import kit_for, what_stays
from agentdeck.machine.away.sending import send_commit
from agentdeck.machine.away.submodules import send_submodules
from agentdeck.machine.names import check_name
from agentdeck.machine.preflight import check_texts, project_warnings
from agentdeck.profiles.catalog import find_profile
from agentdeck.profiles.packing import Packer
from agentdeck.profiles.survey import Survey
from agentdeck.runner.place import can_be_covered, subdirectory_of
from agentdeck.security.sandbox.known_paths import boundaries_for
from agentdeck.store.agent_dir import AgentDir
from agentdeck.store.stand_ins import StandIn, Ties, live_stand_ins
from agentdeck.system import paths


@dataclasses.dataclass(frozen=True)
class Plan:
    request: NewAgent
    repository: Repository
    record: AgentRecord  # the stand-in's
    kit: Kit
    stays: list[str]
    warnings: tuple[str, ...]


def plan_start(request: NewAgent) -> Plan:
    """Checks all that needs neither the other machine nor a change."""
    machine, directory = str(request.machine), Path(os.path.expanduser(request.directory))
    check_name(request.name)
    if request.with_repos:
        raise UserError(f"An agent on {machine} can have only one repository. Leave out --with, or --on.")
    repository = discover(directory)
    config, repo = load_config(repository.root), str(repository.root)
    if request.after is not None:
        request = _follow_on(request, request.after, repo)
    commit, _ = resolve_base(repository, request.base)
    _require_no_filter(repository, commit, machine)
    branch = branches.branch_name(request, config, repository.root)
    branches.check_branch(request, repository, branch)
    ticket, checkout = os.urandom(8).hex(), users_checkout(repository)
    record = AgentRecord(
        name=request.name,
        repo=repo,
        branch=branch,
        worktree=str(paths.data_dir() / "stand-ins" / f"{ticket}@{machine}" / request.name),
        agent=request.agent or (None if request.command else config.default_agent),
        command=request.command,
        sandbox=request.sandbox or config.sandbox.backend,
        created=time.time(),
        prompt=request.prompt or None,
        checkout=str(checkout.files) if checkout else None,
        at_checkout=bool(checkout and can_be_covered(checkout.files, Profile())),  # for the user's hooks
        subdirectory=subdirectory_of(directory, repository),
        ticket=ticket,
    )
    check_texts(record)
    with explained("read your settings"):
        kit, settings = kit_for(repository)
        own, in_project = list[str](), list[str]()
        if record.agent:
            profile, files = find_profile(record.agent, repository.root), config.sandbox.files
            survey = Survey(profile, record, config, boundaries_for((*files.hide, *files.deny)))
            in_project = local_files(checkout, profile.local) if checkout else []
            agents, own = Packer(record.agent, survey, with_keys=bool(request.send_keys)).pack(in_project)
            kit = replace(kit, agent=agents)
        from_head = request.base is None and not branches.continues(request)
        stays = [*what_stays(repository, settings, in_project, from_head=from_head), *own]
    return Plan(request, repository, record, kit, stays, project_warnings(repository.root))


def _follow_on(request: NewAgent, reference: str, repo: str) -> NewAgent:
    if request.base or branches.continues(request):
        raise UserError("With --on, --after does not go with --base, --branch or --pr.")
    name = reference.removesuffix(f"@{request.machine}")
    for each in live_stand_ins(repo):
        if (each.record.name, each.machine) == (name, request.machine):
            top = Workspace.open(each.directory.git).checkouts[0]
            base = top.base if top.base and top.repository_git.commit_of(top.base) else top.record.start
            return dataclasses.replace(request, base=base, after=name)
    raise UserError(
        f"--after needs an agent that you started on {request.machine} from this repository,"
        f' and "{printable(reference)}" is none.'
    )


def _require_no_filter(repository: Repository, commit: str, machine: str) -> None:
    """Without Git LFS or git-crypt, the agent would commit large or secret files as they are."""
    with explained("read the repository"):
        used = named_in(Git(repository.git_dir), commit)
    if used:
        raise UserError(
            f"This repository's files go through the git filter {name_list(used)}, which"
            f" cannot go along to {machine}. Start the agent here, or in a clone on that machine."
        )


def preview(request: NewAgent) -> Preview:
    plan = plan_start(request)
    lines = {
        "machine": f"{request.machine}, with its own agents, tools and logins",
        "branch": branches.describe_start(plan.request, plan.repository, str(plan.record.branch)),
        "sends": "that commit with its history, and your settings "
        + ("with their keys" if request.send_keys else "without their secrets"),
    }
    if plan.stays:
        lines["stays"] = "; ".join(plan.stays)
    return Preview(plan.record, lines, plan.warnings)


def clear_the_way(far: Machine, plan: Plan) -> None:
    """A namesake that the other machine does not have was cut short, or was removed there."""
    record, machine = plan.record, plan.request.machine
    for each in live_stand_ins(record.repo):
        if (each.record.name, each.machine) == (record.name, machine):
            if _is_there(far, each):
                raise UserError(
                    f"{printable(record.repo_name)} already has an agent {record.name} on {machine}."
                    f" Choose another name, or run `agentdeck rm {record.name}@{machine}`."
                )
            trash.remove(each)


def _is_there(far: Machine, stand_in: StandIn) -> bool:
    return any(agent.record.ticket == stand_in.ticket for agent in far.list_agents().agents)


def start(far: Machine, plan: Plan, progress: Progress) -> Agent:
    """If the link is lost, the stand-in stays, since the agent may have started."""
    stand_in = _make_stand_in(plan, progress)
    place, asked = place_of(stand_in), False
    try:
        memory = load_config(plan.repository.root).sandbox.limits.memory_bytes
        far.reserve(place, plan.record.name, memory, progress)
        request = _send_project(far, stand_in, plan, progress)
        asked = True
        return _create_there(far, request, stand_in, progress)
    except BaseException:
        with suppress(UserError, OSError):
            if not (asked and _is_there(far, stand_in)):
                trash.discard(stand_in)
                far.release(place)
        raise


def _send_project(far: Machine, stand_in: StandIn, plan: Plan, progress: Progress) -> NewAgent:
    """Sends the commits and the settings. Returns the request as that machine has to get it."""
    workspace = Workspace.open(stand_in.directory.git)
    checkout = workspace.checkouts[0]
    kit, request, commit = plan.kit, plan.request, checkout.record.start
    place, ties = place_of(stand_in), stand_in.ties()
    directory = far.open_project(place, kit)
    ref = checkout.base if checkout.base and checkout.base.startswith(SHOWN) else None
    base = ref and checkout.repository_git.commit_of(ref)
    ties.shared, ties.sent = list(dict.fromkeys(filter(None, (base, commit)))), {}
    for each in ties.shared:
        send_commit(far, place, checkout, each, progress=progress)
    if ref and base:
        far.set_ref(place, ref, base)
        ties.sent[ref] = base
    send_submodules(far, place, workspace, progress)
    far.check_out(place, base or commit, kit.trusted)
    stand_in.write_ties(ties)
    record = stand_in.record
    return dataclasses.replace(
        request,
        directory=directory,
        agent=record.agent,
        base=None if request.after else ref if base else commit,
        branch=None,
        pull_request=None,
        carried=Carried(
            ticket=stand_in.ticket, branch=checkout.branch, start=commit, subdirectory=record.subdirectory
        ),
    )


def _create_there(far: Machine, request: NewAgent, stand_in: StandIn, progress: Progress) -> Agent:
    def tell(sentence: str) -> None:
        progress(f"On {stand_in.machine}: {printable(sentence)}")

    try:
        for agent in far.create([request], tell):
            if agent.record.ticket == stand_in.ticket:
                return agent
    except UserError as error:
        if stand_in.machine not in str(error).split()[:1]:
            error.args = (f"On {stand_in.machine}: {error}",)
        raise
    raise UserError(f"{stand_in.machine} has not started {request.name}.")


def _make_stand_in(plan: Plan, progress: Progress) -> StandIn:
    request, machine = plan.request, str(plan.request.machine)
    found = branches.find_start(request, plan.repository, str(plan.record.branch), progress)
    record = replace(plan.record, branch=found.branch.name)
    directory = AgentDir.for_key(f"{record.ticket}@{machine}")
    os.close(directory.create(record))
    stand_in = StandIn(machine, str(record.ticket))
    try:
        directory.write_status(Status(state=State.STOPPED, since=time.time(), stopped_by_user=True))
        here = os.fsencode(f"{socket.gethostname()}\0{record.repo}")
        stand_in.write_ties(Ties(project=hashlib.sha256(here).hexdigest()[:12]))
        Workspace.create(
            plan.repository,
            record.name,
            worktree=Path(record.worktree),
            state=directory.git,
            base=request.base or found.base,
            branch=found.branch,
            private=False,
            stand_in=True,
            progress=progress,
        )
        if found.pull_request:
            from agentdeck.machine.review.pull_requests import follow

            follow(directory, *found.pull_request, is_complete=False)
    except BaseException:
        trash.discard(stand_in)
        raise
    return stand_in

"""Which branch a new agent works on."""

from collections.abc import Callable, Sequence
from pathlib import Path

from agentdeck.api.carrying import Carried
from agentdeck.api.errors import UserError
from agentdeck.api.fleet import THIS_MACHINE
from agentdeck.api.tasks import NewAgent
from agentdeck.config.schema import Config
from agentdeck.git.branch import BranchStart, Start, check_name, require_not_checked_out
from agentdeck.git.command import Git
from agentdeck.git.layout import BRANCH_PREFIX
from agentdeck.git.repository import Repository, resolve_base
from agentdeck.machine.names import agent_dir_for
from agentdeck.store.stand_ins import live_stand_ins


def branch_name(request: NewAgent, config: Config, repo: Path) -> str:
    """As far as it is known without asking a remote. Namesakes on two machines each need their own."""
    if request.carried:
        return request.carried.branch
    if request.branch:
        return request.branch
    name = config.worktree.branch.replace("{name}", request.name)
    away = [each for each in live_stand_ins(str(repo)) if each.machine != request.machine]
    is_here = request.machine and agent_dir_for(repo, request.name).record.exists()
    is_taken = is_here or any(each.record.branch == name for each in away)
    return f"{name}@{request.machine or THIS_MACHINE}" if is_taken else name


def check_branches(requests: Sequence[NewAgent]) -> None:
    wanted = [(each.directory, each.branch, each.pull_request) for each in requests if continues(each)]
    if len(set(wanted)) < len(wanted):
        raise UserError("Only one agent can work on a branch. Give several the same start with --base.")


def continues(request: NewAgent) -> bool:
    return request.branch is not None or request.pull_request is not None


def check_branch(request: NewAgent, repository: Repository, name: str) -> None:
    """All that needs no network."""
    git = Git(repository.common_dir)
    if request.branch is not None and request.pull_request is not None:
        raise UserError("Give --branch or --pr, not both.")
    if request.pull_request is not None:
        from agentdeck.git.hosting.continuing import parse_pull_request

        parse_pull_request(request.pull_request)
    elif request.branch is not None:
        check_name(git, request.branch)
        require_not_checked_out(git, request.branch)
    elif name != BRANCH_PREFIX + request.name:
        check_name(git, name)


def describe_start(request: NewAgent, repository: Repository, name: str) -> str:
    commit, _ = resolve_base(repository, request.base)
    if request.pull_request:
        return f"that of pull request {request.pull_request}, fetched first"
    if not request.branch:
        return f"{name}, from {commit[:12]}"
    if mine := Git(repository.common_dir).commit_of(f"refs/heads/{name}"):
        return f"{name}, yours, at {mine[:12]}"
    return f"{name}, fetched if a remote has it, or else from {commit[:12]}"


def find_start(
    request: NewAgent, repository: Repository, name: str, progress: Callable[[str], None]
) -> Start:
    if request.carried and not request.after:
        return Start(_carried_branch(request.carried, Git(repository.common_dir)))
    if not continues(request):
        return Start(BranchStart(name))
    from agentdeck.git.hosting.continuing import Finder  # slow to load

    finder = Finder(repository, progress)
    return finder.branch(name) if request.pull_request is None else finder.pull_request(request.pull_request)


def _carried_branch(carried: Carried, git: Git) -> BranchStart:
    """It may be here already, as the base of an earlier agent."""
    ref = f"refs/heads/{carried.branch}"
    if not git.commit_of(ref):
        return BranchStart(carried.branch, carried.start)
    require_not_checked_out(git, carried.branch)
    git.update_refs([f"update {ref} {carried.start}"])
    return BranchStart(carried.branch, carried.start, found_at=carried.start)

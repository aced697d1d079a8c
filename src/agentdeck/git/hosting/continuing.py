"""Finds the branch or the pull request that a new agent is to continue, and fetches it."""

import re
from collections.abc import Callable
from contextlib import suppress

from agentdeck.api.errors import UserError
from agentdeck.api.text import printable, shorten
from agentdeck.git.branch import BranchStart, Start, check_name, require_not_checked_out
from agentdeck.git.command import Git, GitError, explained
from agentdeck.git.hosting import projects
from agentdeck.git.hosting.forge import Branches, Project
from agentdeck.git.hosting.github import GitHub
from agentdeck.git.hosting.gitlab import GitLab
from agentdeck.git.hosting.remotes import RemoteBranch, Remotes
from agentdeck.git.repository import Repository

_NUMBER = re.compile(r"[#!]?([0-9]{1,18})")
_LINK = re.compile(r"(https?://[^?#]+?)(?:/-)?/(?:pulls?|merge_requests)/([0-9]{1,18})(?:[/?#].*)?")

Say = Callable[[str], None]


def parse_pull_request(text: str) -> tuple[int, projects.Address | None]:
    """Its number, and its project if the text names one."""
    if match := _NUMBER.fullmatch(text.strip()):
        return int(match[1]), None
    if (match := _LINK.fullmatch(text.strip())) and (address := projects.address_of(match[1])):
        return int(match[2]), address
    raise UserError(f'"{printable(shorten(text, 80))}" is no pull request. Give its number, or its URL.')


class Finder:
    def __init__(self, repository: Repository, say: Say) -> None:
        self._git, self._common, self._say = Git(repository.git_dir), Git(repository.common_dir), say
        self._remotes = Remotes(self._git)
        self._head = self._git("symbolic-ref", "-q", "HEAD", ok=(0, 1))

    def branch(self, name: str) -> Start:
        """The user's, or else a remote's, or else a new one."""
        with explained(f"get the branch {printable(name)}"):
            if not self._local(name) and (named := self._remotes.split(name)):
                name, tip = named.name, self._remotes.fetch(named.remote, named.ref, named.tracking_ref)
                start = self._caught_up(name, tip, {"remote": named.remote, "merge": named.ref})
            elif mine := self._local(name):
                start = BranchStart(name, mine, mine)
            elif not (start := self._on_a_remote(name)).commit:
                return Start(start)
            return self._with_base(start)

    def pull_request(self, text: str) -> Start:
        number, address = parse_pull_request(text)
        with explained(f"get pull request {number}"):
            remote = self._remote_at(address) if address else self._main_remote()
            project = projects.project_of(self._remotes, remote)
            if not project or not projects.is_installed(project):
                return self._by_its_commit(remote, number, project)
            forge = projects.forge_of(project)
            found = forge.branches(number)
            if not found.request.is_open or not found.head_project:
                fate = "from a repository that is gone" if found.request.is_open else found.request.state
                raise UserError(
                    f"{found.request.url} is {fate}, so it cannot be continued. Start a new task."
                )
            check_name(self._git, found.head)
            head = RemoteBranch(projects.remote_for(self._remotes, found.head_project, remote), found.head)
            if head.remote in self._remotes.names:
                tip = self._remotes.fetch(head.remote, head.ref, head.tracking_ref)
            else:  # under refs/remotes, a stranger's commits would pass for the user's
                tip = self._remotes.fetch(remote, forge.HEAD_REF.format(number))
            name = found.head if self._may_share_name(head, found, remote) else f"pr-{number}/{found.head}"
            start = self._caught_up(name, tip, _bound_to(head))
            return Start(start, self._fetch_base(remote, found), (project, found.request))

    def _local(self, name: str) -> str | None:
        tip = self._git.refs(f"refs/heads/{name}").get(f"refs/heads/{name}")
        if tip:
            require_not_checked_out(self._common, name)
        return tip

    def _main_remote(self) -> str:
        default = self._default_branch("origin")
        return self._remotes.main_remote(default.name if default else self._head.removeprefix("refs/heads/"))

    def _default_branch(self, remote: str) -> RemoteBranch | None:
        return self._remotes.base_for(
            self._git("symbolic-ref", "-q", f"refs/remotes/{remote}/HEAD", ok=(0, 1))
        )

    def _on_a_remote(self, name: str) -> BranchStart:
        remotes = self._remotes
        first = (*map(remotes.settings.get, ("checkout.defaultremote", "remote.pushdefault")), "origin")
        for remote in dict.fromkeys(
            each for each in (*first, *remotes.names) if each and each in remotes.names
        ):
            theirs = RemoteBranch(remote, name)
            try:
                is_there = theirs.ref in remotes.listing(remote, theirs.ref)
                tip = remotes.fetch(remote, theirs.ref, theirs.tracking_ref) if is_there else None
            except GitError as error:
                tip = self._git.refs(theirs.tracking_ref).get(theirs.tracking_ref)
                instead = "It is taken as you last fetched it." if tip else "It did not have it before."
                self._say(f"Could not ask {theirs.place} for {printable(name)} ({error}). {instead}")
            if tip:
                return BranchStart(name, tip, tracking={"remote": remote, "merge": theirs.ref})
        return BranchStart(name)

    def _caught_up(self, name: str, tip: str, tracking: dict[str, str]) -> BranchStart:
        """The user's branch of that name, if there is one, is fast-forwarded to `tip` where it can be."""
        check_name(self._git, name)
        mine = self._local(name)
        if not mine or self._git.is_ancestor(mine, tip):
            return BranchStart(name, tip, mine, tracking)
        if not self._git.is_ancestor(tip, mine):
            self._say(f"Your {printable(name)} and the remote's have diverged. The agent starts from yours.")
        return BranchStart(name, mine, mine, tracking)

    def _with_base(self, start: BranchStart) -> Start:
        """The base of its open pull request. With none, the nearer of the default branch and HEAD."""
        if not self._remotes.names:
            return Start(start)
        remote = self._main_remote()
        with suppress(UserError):  # the branch is all that was asked for
            project = projects.project_of(self._remotes, remote)
            own = [(f"branch.{start.name}.{key}", value) for key, value in start.tracking.items()]
            places = (
                Remotes(self._git, [] if start.found_at else own).destination(start.name, None).remote,
                remote,
            )
            for place in dict.fromkeys(places):
                head = project and projects.project_of(self._remotes, place, push=True)
                if project and head and (number := projects.forge_of(project, 20).find(head, start.name)):
                    found = projects.forge_of(project, 20).branches(number)
                    if not start.found_at:
                        start = start._replace(tracking=_bound_to(RemoteBranch(place, start.name)))
                    return Start(start, self._fetch_base(remote, found), (project, found.request))
        default = self._default_branch(remote)
        if not default or default.ref == self._head or not self._git.commit_of(default.tracking_ref):
            return Start(start)

        def distance(base: str) -> int:
            return int(
                self._git("rev-list", "--count", "--ignore-missing", str(start.commit), "--not", base, "--")
            )

        return Start(start, min(default.tracking_ref, "HEAD", key=distance))

    def _fetch_base(self, remote: str, found: Branches) -> str:
        check_name(self._git, found.base)
        base = RemoteBranch(remote, found.base)
        self._remotes.fetch(remote, base.ref, base.tracking_ref)
        return base.tracking_ref

    def _may_share_name(self, head: RemoteBranch, found: Branches, remote: str) -> bool:
        """A fork's `main` is not the user's `main`."""
        if head.remote == remote:
            return True
        if head.name == found.base or self._git.refs(RemoteBranch(remote, head.name).tracking_ref):
            return False
        if not self._git.refs(head.ref):
            return True
        goes_to = self._remotes.destination(head.name, None).remote
        return bool(
            found.head_project and found.head_project.is_same(projects.project_of(self._remotes, goes_to))
        )

    def _remote_at(self, address: projects.Address) -> str:
        for name in self._remotes.names:
            for own in projects.addresses_of(self._remotes, name):
                if projects.is_on(own, address.host.lower()) and own.path.lower() == address.path.lower():
                    return name
        place = printable(f"{address.host}/{address.path}")
        raise UserError(
            f"No remote of this repository is {place}. Go to its clone, or add it with `git remote add`."
        )

    def _by_its_commit(self, remote: str, number: int, project: Project | None) -> Start:
        """With no program to ask, it is the one branch that is at the pull request's last commit."""
        heads = [forge.HEAD_REF.format(number) for forge in (GitHub, GitLab)]
        refs = self._remotes.listing(remote, *heads, "refs/heads/*")
        tip = next(filter(None, map(refs.get, heads)), None)
        names = [ref.removeprefix("refs/heads/") for ref in refs if refs[ref] == tip and ref not in heads]
        if len(names) != 1:
            problem = "cannot tell the branch of" if tip else "has no"
            other = f", or install `{project.program}`" if project else ""
            raise UserError(
                f"{printable(remote)} {problem} pull request {number}. Name its branch with --branch{other}."
            )
        head = RemoteBranch(remote, names[0])
        tip = self._remotes.fetch(remote, head.ref, head.tracking_ref)
        return self._with_base(self._caught_up(head.name, tip, _bound_to(head)))


def _bound_to(head: RemoteBranch) -> dict[str, str]:
    """A pull request's branch is pushed to where it is, whatever the default."""
    return {"remote": head.remote, "pushremote": head.remote, "merge": head.ref}

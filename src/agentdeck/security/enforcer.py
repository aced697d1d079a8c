"""One sandbox with all that guards it: approvals, the file gate and the network.

This is what the runner holds. Every change to what an agent may do comes through here.

The gate and the proxy consult the policy for each operation. Two things do not: a real mount, and a
connection that is open already. So whenever the grants change, the enforcer brings the mounts into line
with them, and has the network cut what has lost its rule.
"""

import asyncio
import os
from collections.abc import Iterable, Sequence
from functools import partial

from agentdeck.api.agent import Backend, NoticeCode
from agentdeck.api.errors import UserError
from agentdeck.api.mounts import Bind
from agentdeck.api.requests import AccessKind, Grant, Scope
from agentdeck.security.approvals import Approvals
from agentdeck.security.gate.file_policy import FilePolicy
from agentdeck.security.network.access import Network
from agentdeck.security.network.unix_sockets import is_socket
from agentdeck.security.policy.boundaries import within
from agentdeck.security.policy.grants import GrantStore
from agentdeck.security.policy.hosts import is_engine_socket
from agentdeck.security.policy.rules import opens_files
from agentdeck.security.sandbox.backend import Sandbox
from agentdeck.security.sandbox.git_directories import enclosing_git_directory, never_writable
from agentdeck.security.sandbox.known_paths import configured_grants
from agentdeck.security.sandbox.lent import lent_grants
from agentdeck.security.sandbox.linux.bubblewrap import Bubblewrap
from agentdeck.security.sandbox.linux.unconfined import Unconfined
from agentdeck.security.sandbox.restrictions import Restrictions
from agentdeck.security.sandbox.secret_watch import SecretWatch
from agentdeck.security.spec import Observer, RuleSource, SandboxSpec, Worktree
from agentdeck.system.linux.path_watcher import PathWatcher
from agentdeck.system.pod import shares_proc
from agentdeck.system.throttle import Throttle

# Each new use of a file looks for an edit itself. These delays are for what is open or mounted already.
_SETTLE_SECONDS = 0.05  # an editor saves in several steps
_POLL_SECONDS = 1  # where inotify cannot help


def _new_sandbox(spec: SandboxSpec, observer: Observer) -> Sandbox:
    if spec.backend is Backend.PODMAN:
        from agentdeck.security.sandbox.podman.backend import Podman  # most runners never need it

        return Podman(spec, observer)
    if spec.backend is Backend.NONE:
        return Unconfined(spec, observer)
    if shares_proc():
        from agentdeck.security.sandbox.linux.pod import InPod

        return InPod(spec, observer)
    return Bubblewrap(spec, observer)


class Enforcer:
    def __init__(
        self,
        spec: SandboxSpec,
        source: RuleSource,
        observer: Observer,
        *,
        earlier: Sequence[Grant] = (),
        revoked: Sequence[Grant] = (),
    ) -> None:
        """`earlier` and `revoked` are those of the agent's last run."""
        self._spec = spec
        self._observer = observer
        self._source = source
        self._next_look = Throttle(self._follow_the_host)
        self._watcher = PathWatcher(partial(self._next_look.request, _SETTLE_SECONDS))
        self._mounting = asyncio.Lock()
        self._following: set[asyncio.Task[None]] = set()
        self._restrictions = Restrictions.at_start(spec)  # as the mounts have them
        self._shown = set(spec.granted)  # the grants that the mounts were made for
        configured = configured_grants(spec.rules, spec.boundaries, spec.workdir)
        self._needing_no_mount = set(configured) - self._shown
        hosts = [Grant(AccessKind.NETWORK, host, True, Scope.ALWAYS) for host in spec.model_hosts]
        lent = lent_grants(spec) if spec.backend is not Backend.NONE else []
        listings = [Grant(AccessKind.READ, path, True, Scope.ALWAYS, listing=True) for path in spec.listable]
        self._needing_no_mount.update(lent, listings)
        self._grants = GrantStore(
            spec.boundaries,
            configured,
            from_profile=[*hosts, *lent, *listings],
            earlier=earlier,
            revoked=revoked,
        )
        self.sandbox = _new_sandbox(spec, observer)
        self.approvals = Approvals(
            spec,
            self._grants,
            source,
            observer,
            is_alive=self.sandbox.processes.is_alive,
            on_grants_changed=self._grants_changed,
        )
        self.network = Network(self.sandbox, self.approvals, observer)
        self._secret_watch = SecretWatch(self.sandbox, observer, self._withhold_secrets)
        self._files: FilePolicy | None = None

    @property
    def has_files_to_search(self) -> bool:
        """For secrets, among those that the agent has opened."""
        return bool(self._files and self._files.has_files_to_search)

    @property
    def grants(self) -> tuple[Grant, ...]:
        return self._grants.policy.grants

    @property
    def revoked(self) -> tuple[Grant, ...]:
        return self._grants.revoked

    async def start(self) -> None:
        """Builds the sandbox, empty of programs. Whether or not this succeeds, `stop` has to follow."""
        self._files = FilePolicy(self.sandbox, self.approvals)
        await self.sandbox.start(self._files, self.network.start)
        if self._spec.tokens:
            self._spec.tokens.certificate()  # the sandbox's programs need its files
        await self._bring_mounts_into_line(at_start=True)  # it was laid out by the configuration alone
        await self.network.show_sockets()
        self._next_look.request(_POLL_SECONDS)  # ending a watch takes time, which a short command would feel
        self._secret_watch.start(_POLL_SECONDS)

    async def stop(self, *, asked_already: bool = False) -> None:
        if not self.sandbox.ended:
            self._next_look.cancel()
            self._watcher.close()
            self.approvals.close()
            await self._secret_watch.close()
            await self.sandbox.stop(asked_already=asked_already)
            await self.network.close()

    async def allow(self, kind: AccessKind, target: str, scope: Scope = Scope.AGENT) -> None:
        self._require_sandbox()
        if scope is Scope.ONCE:
            raise UserError("Only a request can be allowed once. Choose agent, project or always.")
        self.approvals.check_allowable(kind, target)  # before anything is mounted
        if kind is AccessKind.WRITE and (directory := enclosing_git_directory(target)):
            raise UserError(f"This cannot be allowed: {never_writable(directory)}.")
        if kind.is_file and is_socket(target):
            await self._allow_socket(kind, target, scope)
        elif kind.is_file:
            async with self._mounting:
                await asyncio.to_thread(self.sandbox.expose, kind, target)
                self._shown.add(Grant(kind, target, True, scope))
                try:
                    self.approvals.allow(kind, target, scope)
                except UserError:  # it could not be stored, so the path is closed again
                    self._grants_changed()
                    raise
        else:
            self.approvals.allow(kind, target, scope)

    async def revoke(self, kind: AccessKind, target: str) -> None:
        self._require_sandbox()
        self.approvals.revoke(kind, target, by_name=kind is AccessKind.WRITE and is_socket(target))
        await self._bring_mounts_into_line()

    async def add_worktree(self, worktree: Worktree, binds: Sequence[Bind]) -> None:
        """The calls that are held in the checkout go on in the worktree."""
        checkout = str(worktree.checkout)
        async with self._mounting:
            try:
                await asyncio.to_thread(self.sandbox.add_worktree, worktree, binds)
            except OSError as error:  # the plan and the mounts no longer agree
                self._observer.stop(f"stopped, since its worktree of {checkout} could not be shown: {error}")
                return
            self.approvals.cover(checkout)
            for grant in _by_path(each for each in self._shown if within(each.target, checkout)):
                await self._expose(grant)  # where the checkout is now

    def catch_up(self) -> None:
        """A cue that the agent is active: looks for new servers, new files in the home, and new rules."""
        self.network.activity()
        self.sandbox.catch_up()
        self.approvals.refresh()

    def _follow_the_host(self) -> None:
        """Watches before it looks, so that no change falls in between."""
        if not self.sandbox.confined or self.sandbox.ended:
            return
        closed = set(self.sandbox.closed_paths())
        is_watched = self._watcher.watch((*self._source.files, *closed), directories=["/"])
        self.approvals.refresh()
        if not (self.sandbox.catch_up() and is_watched and closed.issuperset(self.sandbox.closed_paths())):
            self._next_look.request(_POLL_SECONDS)

    async def _withhold_secrets(self) -> None:
        async with self._mounting:
            await asyncio.to_thread(self.sandbox.withhold_secrets, _by_path(self._shown))

    async def _allow_socket(self, kind: AccessKind, path: str, scope: Scope) -> None:
        if is_engine_socket(path):
            raise UserError(f"This cannot be allowed: {path} is the socket of a container engine.")
        if kind is not AccessKind.WRITE:
            raise UserError(f"{path} is a socket, which cannot be only read. Allow it with --write.")
        self.approvals.allow(kind, path, scope)
        await self.network.show_sockets()

    def _require_sandbox(self) -> None:
        if not self.sandbox.confined:
            raise UserError(f"{self._spec.name} runs with no sandbox, so it has no grants.")

    def _grants_changed(self) -> None:
        task = asyncio.create_task(self._bring_mounts_into_line())
        self._following.add(task)
        task.add_done_callback(self._following.discard)
        self.network.refresh()
        self._observer.changed()

    async def _bring_mounts_into_line(self, *, at_start: bool = False) -> None:
        """Closes first, and opens after that. If something cannot be closed, the sandbox has to end."""
        async with self._mounting:
            policy, allowed = self._grants.policy, self._allowed_paths()
            restrictions, lapsed = Restrictions.of(policy), self._shown - allowed
            try:
                if not restrictions.is_same(self._restrictions) and not self.sandbox.ended:
                    await asyncio.to_thread(self.sandbox.restrict, policy)
                    self._restrictions = restrictions
                for path in sorted({grant.target for grant in lapsed if not self.sandbox.ended}):
                    await asyncio.to_thread(self.sandbox.withdraw, path, _by_path(self._shown - lapsed))
            except OSError as error:
                self._observer.stop(f"stopped, since a path could not be closed to it: {error}")
                return
            fresh, self._shown = allowed - self._shown, allowed
            for grant in _by_path(fresh):
                if at_start or grant.scope is not Scope.AGENT:  # else it was asked for, and so is in reach
                    await self._expose(grant)
            if not at_start:  # the new mounts may have closed paths of their own
                self._next_look.request(_SETTLE_SECONDS)

    def _allowed_paths(self) -> set[Grant]:
        policy = self._grants.policy
        return {
            grant
            for grant in policy.grants
            if opens_files(grant)
            and grant.scope is not Scope.ONCE
            and grant not in self._needing_no_mount
            and not policy.prohibition(AccessKind.READ, grant.target)
        }

    async def _expose(self, grant: Grant) -> None:
        if self.sandbox.ended or not os.path.lexists(grant.target):
            return
        if os.path.realpath(grant.target) != grant.target:  # the agent may have put it there
            self._observer.notice(
                NoticeCode.GRANT, f"{grant.target} was granted, but is a symlink now, so it is not shown."
            )
            return
        try:
            await asyncio.to_thread(self.sandbox.expose, grant.kind, grant.target)
        except (UserError, OSError) as error:
            self._observer.notice(
                NoticeCode.GRANT, f"The grant of {grant.target} could not be applied: {error}"
            )


def _by_path(grants: Iterable[Grant]) -> list[Grant]:
    return sorted(grants, key=lambda grant: grant.target)

"""One sandbox with all that guards it: approvals, the file gate and the network.

This is what the runner holds. Every change to what an agent may do comes through here.

The gate and the proxy consult the policy for each operation. Two things do not: a real mount, and a
connection that is open already. So whenever the grants change, the enforcer unmounts what is no longer
allowed as a whole, and has the network cut what has lost its rule.
"""

import asyncio
import os
from collections.abc import Sequence

from agentdeck.api.agent import Backend, NoticeCode
from agentdeck.api.errors import UserError
from agentdeck.api.requests import AccessKind, Grant, Scope
from agentdeck.security.approvals import Approvals
from agentdeck.security.gate.file_policy import FilePolicy
from agentdeck.security.network.access import Network
from agentdeck.security.policy.grants import GrantStore
from agentdeck.security.policy.rules import Policy
from agentdeck.security.sandbox.backend import Sandbox
from agentdeck.security.sandbox.git_directories import enclosing_git_directory, never_writable
from agentdeck.security.sandbox.known_paths import configured_grants
from agentdeck.security.sandbox.linux.bubblewrap import Bubblewrap
from agentdeck.security.sandbox.linux.unconfined import Unconfined
from agentdeck.security.spec import Observer, RuleSource, SandboxSpec


def _new_sandbox(spec: SandboxSpec, observer: Observer) -> Sandbox:
    if spec.backend is Backend.PODMAN:
        from agentdeck.security.sandbox.podman.backend import Podman  # most runners never need it

        return Podman(spec, observer)
    if spec.backend is Backend.NONE:
        return Unconfined(spec, observer)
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
        self._configured = configured_grants(spec.rules, spec.boundaries, spec.workdir)
        self._mounted_whole: set[Grant] = set()
        self._grants = GrantStore(
            spec.boundaries,
            self._configured,
            from_profile=[Grant(AccessKind.NETWORK, host, True, Scope.ALWAYS) for host in spec.model_hosts],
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
        self.network = Network(self.sandbox, self.approvals, observer.changed)

    @property
    def grants(self) -> tuple[Grant, ...]:
        return self._grants.policy.grants

    @property
    def revoked(self) -> tuple[Grant, ...]:
        return self._grants.revoked

    async def start(self) -> None:
        """Builds the sandbox, empty of programs. Whether or not this succeeds, `stop` has to follow."""
        await self.sandbox.start(FilePolicy(self.sandbox, self.approvals), self.network.start)
        as_configured = Policy(self._spec.boundaries, self._configured)
        self._mounted_whole = set(filter(as_configured.allows_all_of, self._spec.granted))
        await self._apply_earlier_answers()
        self.approvals.follow_edits()

    async def stop(self, *, asked_already: bool = False) -> None:
        if not self.sandbox.ended:
            self.approvals.close()
            await self.sandbox.stop(asked_already=asked_already)
            await self.network.close()

    async def allow(self, kind: AccessKind, target: str) -> None:
        self._require_sandbox()
        self.approvals.check_allowable(kind, target)  # before anything is mounted
        if kind is AccessKind.WRITE and (directory := enclosing_git_directory(target)):
            raise UserError(f"This cannot be allowed: {never_writable(directory)}.")
        if kind is not AccessKind.NETWORK:
            await asyncio.to_thread(self.sandbox.expose, kind, target)
        self.approvals.allow(kind, target)

    async def revoke(self, kind: AccessKind, target: str) -> None:
        self._require_sandbox()
        self.approvals.revoke(kind, target)
        if kind is not AccessKind.NETWORK:
            await asyncio.to_thread(self.sandbox.withdraw, target, self._allowed_paths())

    def catch_up(self) -> None:
        """A cue that the agent is active: looks for new servers, new files in the home, and new rules."""
        self.network.activity()
        self.sandbox.catch_up()
        self.approvals.refresh()

    def _require_sandbox(self) -> None:
        if not self.sandbox.confined:
            raise UserError(f"{self._spec.name} runs with no sandbox, so it has no grants.")

    def _grants_changed(self) -> None:
        loop = asyncio.get_running_loop()
        for path in self._take_lapsed_mounts():
            loop.run_in_executor(None, self.sandbox.withdraw, path, self._allowed_paths())
        self.network.refresh()
        self._observer.changed()

    def _take_lapsed_mounts(self) -> set[str]:
        lapsed = {grant for grant in self._mounted_whole if not self._grants.policy.allows_all_of(grant)}
        self._mounted_whole -= lapsed
        return {grant.target for grant in lapsed}

    def _allowed_paths(self) -> list[Grant]:
        policy = self._grants.policy
        return [
            grant
            for grant in policy.grants
            if grant.allowed
            and grant.kind is not AccessKind.NETWORK
            and grant.scope is not Scope.ONCE
            and not policy.prohibition(grant.kind, grant.target)
        ]

    async def _apply_earlier_answers(self) -> None:
        """The sandbox was laid out by the configuration alone."""
        revoked = {grant.target for grant in self.revoked if grant.kind is not AccessKind.NETWORK}
        for path in sorted(revoked | self._take_lapsed_mounts()):
            await asyncio.to_thread(self.sandbox.withdraw, path, self._allowed_paths())
        for grant in sorted(self._allowed_paths(), key=lambda grant: grant.target):
            if grant.scope is Scope.AGENT:
                await self._expose_again(grant)

    async def _expose_again(self, grant: Grant) -> None:
        if os.path.realpath(grant.target) != grant.target:  # the agent may have put it there
            self._observer.notice(
                NoticeCode.GRANT, f"{grant.target} was granted, but is a symlink now, so it is not shown."
            )
            return
        try:
            await asyncio.to_thread(self.sandbox.expose, grant.kind, grant.target)
        except (UserError, OSError) as error:
            self._observer.notice(
                NoticeCode.GRANT, f"The grant of {grant.target} could not be restored: {error}"
            )

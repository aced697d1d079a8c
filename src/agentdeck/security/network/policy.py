"""Puts the proxy's questions to the user's rules, and words the prompts."""

import os
import socket
import struct
from functools import cached_property
from typing import TYPE_CHECKING

from agentdeck.api.requests import AccessKind, Ruling, Scope
from agentdeck.security.approvals import Approvals
from agentdeck.security.network.gateway import Resolution
from agentdeck.security.network.sandbox_sockets import SandboxSockets
from agentdeck.security.policy.events import Question
from agentdeck.security.policy.hosts import (
    SSH_AGENT,
    AddressClass,
    address_class,
    localhost_port,
    split_target,
)
from agentdeck.security.sandbox.backend import Processes
from agentdeck.system import paths

if TYPE_CHECKING:
    from agentdeck.security.network.indexes import Indexes

_UCRED = struct.Struct("iII")  # pid, uid, gid
_WARNINGS: dict[AddressClass | None, str] = {
    AddressClass.LOOPBACK: "This is a service on your own machine, outside the sandbox.",
    AddressClass.LINK_LOCAL: "Cloud machines hand out their credentials at link-local addresses.",
    AddressClass.PRIVATE: "This address is inside your own network.",
}


class NetworkPolicy:
    def __init__(self, approvals: Approvals, processes: Processes, sockets: SandboxSockets) -> None:
        self._approvals = approvals
        self._processes = processes
        self._sockets = sockets

    @cached_property
    def _indexes(self) -> "Indexes":
        from agentdeck.security.network.indexes import Indexes  # not needed until the first connection

        return Indexes(os.environ, paths.home())

    async def decide(self, target: str, client: socket.socket, resolution: Resolution | None) -> Ruling:
        host, _ = split_target(target)
        index_note = self._indexes.note(resolution.name if resolution else target)
        address_note = f"{resolution.name} leads to {resolution.leads_to}: {host}." if resolution else None
        question = Question(
            AccessKind.NETWORK,
            target,
            note=" ".join(filter(None, [address_note, index_note])) or None,
            warning=_WARNINGS.get(AddressClass.LOOPBACK if host == "localhost" else address_class(host)),
            suggested_scope=Scope.ALWAYS if index_note else Scope.AGENT,
            covered_by=self._indexes.index_behind(target),
        )
        return await self._approvals.decide(question, lambda: self._sockets.caller(client))

    def standing(self, target: str) -> Ruling | None:
        """A download host with no rule of its own follows its index, once that is allowed."""
        return self._approvals.standing(
            AccessKind.NETWORK, target, covered_by=self._indexes.index_behind(target)
        )

    def localhost_ports(self) -> set[int]:
        """The ports of the host's loopback that are allowed by number, and not denied."""
        grants = self._approvals.policy.grants
        allowed = [grant.target for grant in grants if grant.kind is AccessKind.NETWORK and grant.allowed]
        ports = filter(None, map(localhost_port, allowed))
        return {port for port in ports if (ruling := self.standing(f"localhost:{port}")) and ruling.allowed}

    async def may_use_ssh_agent(self, client: socket.socket) -> bool:
        pid, _, _ = _UCRED.unpack(client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _UCRED.size))
        question = Question(
            AccessKind.NETWORK,
            SSH_AGENT,
            note="This is your ssh-agent. No key enters the sandbox.",
            warning="The agent could log in as you to any host that it is allowed to reach.",
        )
        ruling = await self._approvals.decide(question, lambda: self._processes.by_host_pid(pid))
        return ruling.allowed

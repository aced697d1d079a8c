"""Puts the proxy's questions to the user's rules, and words the prompts."""

import os
import socket
import struct
from collections.abc import Callable, Collection
from functools import cached_property
from typing import TYPE_CHECKING

from agentdeck.api.requests import AccessKind, Ruling, Scope, Verdict
from agentdeck.security.approvals import Approvals
from agentdeck.security.network.gateway import Resolution
from agentdeck.security.network.sandbox_sockets import SandboxSockets
from agentdeck.security.policy.events import Question
from agentdeck.security.policy.grants import Asker
from agentdeck.security.policy.hosts import (
    SSH_AGENT,
    AddressClass,
    address_class,
    is_engine_socket,
    is_metadata_service,
    join_target,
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

FindAsker = Callable[[], Asker | None]


def _port_question(port: int, note: str) -> Question:
    return Question(
        AccessKind.NETWORK, f"localhost:{port}", note=note, warning=_WARNINGS[AddressClass.LOOPBACK]
    )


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

    def refuses_probe(self, host: str, port: int, client: socket.socket) -> bool:
        """A direct connection to a cloud's metadata service needs a rule. No library waits for an answer."""
        target = join_target(host, port)
        if not is_metadata_service(host) or self.standing(target):
            return False
        ruling = Ruling(Verdict.DENIED, f"{target} is a cloud's metadata service, which only a rule opens")
        self._approvals.log(AccessKind.NETWORK, target, ruling, self._sockets.caller(client))
        return True

    # The user's ports

    def is_port_allowed(self, port: int) -> bool:
        self._approvals.refresh()
        ruling = self._approvals.standing(AccessKind.NETWORK, f"localhost:{port}")
        return bool(ruling and ruling.allowed)

    async def decide_port(self, port: int, service: str, find_asker: FindAsker) -> Ruling:
        return await self._approvals.decide(
            _port_question(port, f"This is the usual port of {service}."), find_asker
        )

    def offer_port(self, port: int, find_asker: FindAsker) -> None:
        note = "You have a server on this port. The connection was refused, in case the agent meant its own."
        self._approvals.offer(_port_question(port, note), find_asker)

    def withdraw_ports(self, agents_own: Collection[int]) -> None:
        """If it asked for one of these, it was waiting for its own server."""
        for request in self._approvals.requests():
            is_abandoned = request.kind is AccessKind.NETWORK and not request.held
            if is_abandoned and any(request.target == f"localhost:{port}" for port in agents_own):
                self._approvals.withdraw(request.kind, request.target)

    def localhost_ports(self) -> set[int]:
        """The ports of the host's loopback that are allowed by number, and not denied."""
        grants = self._approvals.policy.grants
        allowed = [grant.target for grant in grants if grant.kind is AccessKind.NETWORK and grant.allowed]
        ports = filter(None, map(localhost_port, allowed))
        return {port for port in ports if (ruling := self.standing(f"localhost:{port}")) and ruling.allowed}

    # The user's Unix sockets

    def write_grants(self) -> list[str]:
        grants = self._approvals.policy.grants
        return [grant.target for grant in grants if grant.kind is AccessKind.WRITE and grant.allowed]

    def may_show_socket(self, path: str) -> bool:
        return not is_engine_socket(path) and not self._approvals.policy.prohibition(AccessKind.WRITE, path)

    def is_socket_allowed(self, path: str) -> bool:
        return self._approvals.policy.by_name(path).allows(AccessKind.WRITE, path)

    async def decide_socket(self, path: str, service: str | None, client: socket.socket) -> Ruling:
        question = Question(
            AccessKind.WRITE,
            path,
            by_name=True,
            intent="connect",
            note=f"This is the socket of your {service}." if service else "This is a socket.",
            warning=f"{_WARNINGS[AddressClass.LOOPBACK]} It will take the agent for you.",
        )
        return await self._approvals.decide(question, lambda: self._peer(client))

    def withdraw_socket(self, path: str) -> None:
        self._approvals.withdraw(AccessKind.WRITE, path)

    async def may_use_ssh_agent(self, client: socket.socket) -> bool:
        question = Question(
            AccessKind.NETWORK,
            SSH_AGENT,
            note="This is your ssh-agent. No key enters the sandbox.",
            warning="The agent could log in as you to any host that it is allowed to reach.",
        )
        ruling = await self._approvals.decide(question, lambda: self._peer(client))
        return ruling.allowed

    def _peer(self, client: socket.socket) -> Asker | None:
        pid, _, _ = _UCRED.unpack(client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _UCRED.size))
        return self._processes.by_host_pid(pid)

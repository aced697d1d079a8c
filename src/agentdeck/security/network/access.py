"""Gives a sandbox its network: the proxy, the host's allowed ports, the ssh-agent, and forwarded ports."""

import os
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from agentdeck.api.agent import Port
from agentdeck.api.errors import UserError
from agentdeck.api.mounts import Bind
from agentdeck.security.approvals import Approvals
from agentdeck.security.credentials.keyring import Keyring
from agentdeck.security.credentials.ssh_agent import serve_ssh_agent
from agentdeck.security.network import ssh_setup
from agentdeck.security.network.gateway import Gateway, Line
from agentdeck.security.network.policy import NetworkPolicy
from agentdeck.security.network.port_forwarding import ForwardedPorts
from agentdeck.security.network.sandbox_sockets import SandboxSockets
from agentdeck.security.network.server import (
    PROXY_HOST,
    PROXY_PORT,
    proxy_variables,
    serve_host_port,
    serve_proxy,
)
from agentdeck.security.network.sockets import listen
from agentdeck.security.sandbox.backend import Sandbox
from agentdeck.system import paths
from agentdeck.system.files import make_private_dir, socket_address
from agentdeck.system.listeners import Listeners

OUTGOING_LIMIT = 512
_SSH_INSIDE = Path("/run/agentdeck/ssh")
_AGENT_SOCKET = "agent.sock"


def sandbox_additions(ssh_directory: Path) -> tuple[dict[str, str], list[Bind]]:
    """The variables and the mounts that point a sandbox's programs at its proxy."""
    make_private_dir(ssh_directory)
    ssh_config = ssh_setup.write_ssh_files(ssh_directory, _SSH_INSIDE, paths.home())
    variables, binds = proxy_variables(), [Bind(ssh_directory, _SSH_INSIDE)]
    if ssh_setup.SYSTEM_CONFIG.is_file():
        binds.append(Bind(ssh_config, ssh_setup.SYSTEM_CONFIG.resolve()))
    else:
        variables["GIT_SSH_COMMAND"] = f"ssh -F {_SSH_INSIDE / ssh_config.name}"
    if os.environ.get("SSH_AUTH_SOCK"):
        variables["SSH_AUTH_SOCK"] = str(_SSH_INSIDE / _AGENT_SOCKET)
    return variables, binds


class TokenHosts:
    """The gateway's `Interceptor`."""

    def __init__(self, keyring: Keyring) -> None:
        self._keyring = keyring

    def intercepts(self, host: str, port: int) -> bool:
        return bool(self._keyring.sites_at(host, port))

    async def serve(self, inner: socket.socket, line: Line) -> None:
        from agentdeck.security.credentials.interception import serve  # h11 and ssl would slow the start

        await serve(self._keyring, inner, line)


class Network:
    def __init__(self, sandbox: Sandbox, approvals: Approvals, on_ports_changed: Callable[[], None]) -> None:
        self.keyring = Keyring(sandbox.spec.tokens) if sandbox.spec.tokens else None
        self._agent_socket = sandbox.spec.ssh_directory / _AGENT_SOCKET
        self._sockets = SandboxSockets(sandbox)
        self._policy = NetworkPolicy(approvals, sandbox.processes, self._sockets)
        interceptor = TokenHosts(self.keyring) if self.keyring else None
        self._gateway = Gateway(self._policy, {**os.environ, **sandbox.spec.upstream}, interceptor)
        self._listeners = Listeners(OUTGOING_LIMIT)
        self._host_ports: dict[int, list[socket.socket]] = {}  # the host's, as shown inside
        self._forwarded = ForwardedPorts(
            self._sockets,
            sandbox.spec,
            not_the_agents=lambda: {PROXY_PORT, *self._host_ports},
            on_change=on_ports_changed,
            on_closed=self._show_host_ports,
        )
        self._running = False

    @property
    def ports(self) -> tuple[Port, ...]:
        return self._forwarded.ports

    def start(self) -> None:
        """To be called once the namespaces exist, and before the agent's first program runs."""
        try:
            proxy = listen(self._sockets.take(socket.AF_INET), PROXY_HOST, PROXY_PORT)
            self._listeners.add(proxy, partial(serve_proxy, self._gateway))
            if users_agent := os.environ.get("SSH_AUTH_SOCK"):
                self._relay_ssh_agent(users_agent)
        except OSError as error:
            raise UserError(f"Cannot start the sandbox's proxy: {error}.") from None
        self._running = True
        self._show_host_ports()
        self._forwarded.look_soon()

    def refresh(self) -> None:
        """To be called when grants have changed."""
        if self._running:
            self._gateway.cut_revoked()
            self._show_host_ports()

    def activity(self) -> None:
        """A cue that the agent may have started or stopped a server. Cheap."""
        if self._running:
            self._forwarded.look_soon()

    async def close(self) -> None:
        self._running = False
        await self._forwarded.close()
        await self._listeners.close()
        self._sockets.close()
        with suppress(OSError):
            self._agent_socket.unlink()

    def _relay_ssh_agent(self, users_agent: str) -> None:
        self._agent_socket.unlink(missing_ok=True)
        listener = socket.socket(socket.AF_UNIX)
        with socket_address(self._agent_socket) as address:
            listener.bind(address)
        listener.listen()
        self._listeners.add(listener, partial(serve_ssh_agent, users_agent, self._policy.may_use_ssh_agent))

    def _show_host_ports(self) -> None:
        """Programs skip the proxy for localhost, so each allowed port gets a listener of ours inside."""
        wanted = self._policy.localhost_ports()
        for port in self._host_ports.keys() - wanted:
            for listener in self._host_ports.pop(port):
                self._listeners.remove(listener)
        for port in wanted - self._host_ports.keys():
            try:
                listeners = [listen(self._sockets.take(socket.AF_INET), "127.0.0.1", port)]
            except OSError:
                continue  # the agent serves on it; tried again when that ends
            with suppress(OSError):  # IPv6 may be switched off
                listeners.append(listen(self._sockets.take(socket.AF_INET6), "::1", port))
            for listener in listeners:
                self._listeners.add(listener, partial(serve_host_port, self._gateway, port))
            self._host_ports[port] = listeners

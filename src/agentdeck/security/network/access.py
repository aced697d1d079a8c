"""Gives a sandbox its network: the proxy, diverted connections, the user's services, and forwarded ports."""

import asyncio
import os
import socket
from collections.abc import Collection
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from agentdeck.api.agent import Port
from agentdeck.api.errors import UserError
from agentdeck.api.mounts import Bind
from agentdeck.security.approvals import Approvals
from agentdeck.security.credentials.keyring import Keyring, Use
from agentdeck.security.credentials.ssh_agent import serve_ssh_agent
from agentdeck.security.network import diversion, ssh_setup
from agentdeck.security.network.gateway import Gateway, Line
from agentdeck.security.network.local_services import LocalServices
from agentdeck.security.network.names import Names
from agentdeck.security.network.policy import NetworkPolicy
from agentdeck.security.network.port_forwarding import ForwardedPorts
from agentdeck.security.network.sandbox_sockets import SandboxSockets, SocketTable
from agentdeck.security.network.server import (
    PROXY_PORT,
    java_options,
    proxy_variables,
    serve_directly,
    serve_proxy,
)
from agentdeck.security.network.sockets import describe, listen, listen_at, prepare, reset_on_close
from agentdeck.security.network.unix_sockets import UnixSockets
from agentdeck.security.policy.hosts import (
    OWN_ADDRESS,
    is_localhost,
    is_other_loopback,
    join_target,
    normalise_host,
)
from agentdeck.security.sandbox.backend import Sandbox, SocketKind
from agentdeck.security.spec import Observer
from agentdeck.system import paths
from agentdeck.system.files import make_private_dir
from agentdeck.system.linux import netlink
from agentdeck.system.listeners import Listeners

OUTGOING_LIMIT = 512
_SSH_INSIDE = Path("/run/agentdeck/ssh")
_AGENT_SOCKET = "agent.sock"
_NETFILTER = SocketKind(socket.AF_NETLINK, socket.SOCK_RAW, netlink.NETFILTER)
_ROUTES = SocketKind(socket.AF_NETLINK, socket.SOCK_RAW, netlink.ROUTE)
_NAME_SERVER = SocketKind(socket.AF_INET, socket.SOCK_DGRAM)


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


class _OwnNetwork:
    """The gateway's `OwnNetwork`."""

    def __init__(self, host_name: str, sockets: SandboxSockets, policy: NetworkPolicy) -> None:
        self._host_name = host_name.lower()
        self._sockets = sockets
        self._policy = policy

    def address_of(self, host: str, port: int) -> str | None:
        if host == self._host_name and not is_localhost(host):
            return OWN_ADDRESS
        if not is_other_loopback(host):
            return None
        ruling = self._policy.standing(join_target(host, port))  # one that allows it means the user's
        return None if ruling and ruling.allowed else host

    async def connect(self, address: str, port: int) -> socket.socket:
        with ExitStack() as on_failure:
            sock = on_failure.enter_context(prepare(self._sockets.take_for_own_server(socket.AF_INET)))
            await asyncio.get_running_loop().sock_connect(sock, (address, port))
            on_failure.pop_all()
        return sock


class Network:
    def __init__(self, sandbox: Sandbox, approvals: Approvals, observer: Observer) -> None:
        spec = sandbox.spec
        self.keyring = Keyring(spec.tokens) if spec.tokens else None
        self._sandbox = sandbox
        self._agent_socket = spec.ssh_directory / _AGENT_SOCKET
        self._sockets = SandboxSockets(sandbox)
        self._users_sockets = SocketTable.of_this_process()
        self._policy = NetworkPolicy(approvals, sandbox.processes, self._sockets)
        self._gateway = Gateway(
            self._policy,
            {**os.environ, **spec.upstream},
            TokenHosts(self.keyring) if self.keyring else None,
            _OwnNetwork(spec.name, self._sockets, self._policy),
        )
        self._listeners = Listeners(OUTGOING_LIMIT)
        self._names = Names(ipv6=False)
        self._local_services: LocalServices | None = None  # if connections are diverted
        self._host_ports: dict[int, list[socket.socket]] = {}  # if not: the host's, as shown inside
        self._unix_sockets = UnixSockets(
            sandbox, self._policy, self._listeners, Bind(spec.ssh_directory, _SSH_INSIDE)
        )
        self._forwarded = ForwardedPorts(
            self._sockets,
            self._users_sockets,
            spec,
            not_the_agents=lambda: {PROXY_PORT, *self._host_ports},
            observer=observer,
            on_look=self._follow_listeners,
        )
        self._to_close = ExitStack()
        self._running = False
        if self.keyring:
            self.keyring.inspectors.append(partial(self._hold_login, approvals))

    async def _hold_login(self, approvals: Approvals, use: Use) -> None:
        from agentdeck.security.forges.hold import hold  # most runners never need it

        await hold(use, approvals, self._sandbox.spec.branch, self._sockets.caller)

    @property
    def ports(self) -> tuple[Port, ...]:
        return self._forwarded.ports

    def start(self) -> None:
        """To be called once the namespaces exist, and before the agent's first program runs."""
        try:
            streams = [SocketKind(socket.AF_INET), SocketKind(socket.AF_INET6)]
            self._sockets.fetch([*streams, _NETFILTER, _ROUTES, _NAME_SERVER])
            listeners = self._listen_on_localhost(PROXY_PORT)
            for listener in listeners:
                self._listeners.add(listener, self._serve)
            if users_agent := os.environ.get("SSH_AUTH_SOCK"):
                relay = partial(serve_ssh_agent, users_agent, self._policy.may_use_ssh_agent)
                self._listeners.add(listen_at(self._agent_socket), relay)
        except OSError as error:
            raise UserError(f"Cannot start the sandbox's proxy: {error}.") from None
        try:
            self._divert(listeners)
        except OSError as error:
            self._do_without_diversion(error)
        self._running = True
        self._show_host_ports()
        self._forwarded.look_soon()

    async def show_sockets(self) -> None:
        """To be called once the sandbox has its files, and after a socket has been granted."""
        if self._running:
            await self._unix_sockets.show()

    def refresh(self) -> None:
        """To be called when grants have changed."""
        if self._running:
            self._gateway.cut_revoked()
            self._unix_sockets.cut_revoked()
            self._unix_sockets.show_soon()
            self._show_host_ports()

    def activity(self) -> None:
        """A cue that the agent may have started or stopped a server. Cheap."""
        if self._running:
            self._forwarded.look_soon()

    async def close(self) -> None:
        self._running = False
        await self._forwarded.close()
        if self._local_services:
            await self._local_services.close()
        await self._unix_sockets.close()
        await self._listeners.close()
        self._to_close.close()
        self._sockets.close()
        self._users_sockets.close()
        with suppress(OSError):
            self._agent_socket.unlink()

    def _listen_on_localhost(self, port: int) -> list[socket.socket]:
        listeners = [listen(self._sockets.take(socket.AF_INET), "127.0.0.1", port)]
        with suppress(OSError):  # IPv6 may be switched off
            listeners.append(listen(self._sockets.take(socket.AF_INET6), "::1", port))
        return listeners

    def _divert(self, listeners: list[socket.socket]) -> None:
        ipv6 = len(listeners) > 1
        for listener in listeners:
            diversion.make_transparent(listener)
        netfilter = self._to_close.enter_context(self._sockets.take(*_NETFILTER))
        with self._sockets.take(*_ROUTES) as routes:
            diversion.divert(netfilter, routes, PROXY_PORT, ipv6=ipv6)
        self._local_services = LocalServices(netfilter, self._sockets, self._users_sockets, self._policy)
        self._names = Names(ipv6=ipv6)
        name_server = self._to_close.enter_context(self._sockets.take(*_NAME_SERVER))
        self._names.serve(name_server)
        self._to_close.callback(asyncio.get_running_loop().remove_reader, name_server)

    def _do_without_diversion(self, error: OSError) -> None:
        spec = self._sandbox.spec
        options = f"{java_options()} {spec.environment.get('JAVA_TOOL_OPTIONS', '')}".strip()
        self._sandbox.spec = replace(spec, environment={**spec.environment, "JAVA_TOOL_OPTIONS": options})
        self._sandbox.notices.append(
            f"Only programs that use the proxy are held, since nftables cannot be used ({describe(error)})."
            " Java is told of the proxy. Other programs fail with no prompt."
            " It needs the kernel modules nf_tables, nft_tproxy, nft_socket, nft_log and nfnetlink_log."
        )

    async def _serve(self, client: socket.socket) -> None:
        """A diverted connection has the address that its program asked for."""
        address, port = client.getsockname()[:2]
        host = "localhost" if is_localhost(address) else self._names.host_at(normalise_host(address))
        if (host, port) == ("localhost", PROXY_PORT):
            await serve_proxy(self._gateway, client)
        elif self._policy.refuses_probe(host, port, client):
            reset_on_close(client)
        else:
            await serve_directly(self._gateway, host, port, client)

    def _follow_listeners(self, agents_ports: Collection[int]) -> None:
        self._policy.withdraw_ports(agents_ports)
        self._show_host_ports()
        self._unix_sockets.show_soon()

    def _show_host_ports(self) -> None:
        """Programs skip the proxy for localhost. Without diversion, each allowed port needs a listener."""
        wanted = set() if self._local_services else self._policy.localhost_ports()
        for port in self._host_ports.keys() - wanted:
            for listener in self._host_ports.pop(port):
                self._listeners.remove(listener)
        for port in wanted - self._host_ports.keys():
            with suppress(OSError):  # the agent serves on it; tried again at the next look
                self._host_ports[port] = self._listen_on_localhost(port)
                for listener in self._host_ports[port]:
                    self._listeners.add(listener, self._serve)

import os
import socket
from contextlib import closing
from pathlib import Path

import pytest

from agentdeck.security.network.sandbox_sockets import SocketTable, ends_of
from agentdeck.system.linux import netlink


@pytest.fixture(params=["netlink", "proc"])
def table(request):
    use_netlink = request.param == "netlink"
    diag = socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, netlink.SOCK_DIAG) if use_netlink else None
    with closing(SocketTable(diag, lambda name: Path("/proc/net", name).read_text())) as table:
        yield table


@pytest.mark.parametrize(("family", "address"), [(socket.AF_INET, "127.0.0.2"), (socket.AF_INET6, "::1")])
def test_listeners_are_found_and_clients_are_not(table, family, address):
    with (
        socket.create_server((address, 0), family=family) as server,
        socket.create_connection(server.getsockname()[:2]) as client,
    ):
        found = table.listening()
        assert found[server.getsockname()[1]] == (address, os.fstat(server.fileno()).st_ino)
        assert client.getsockname()[1] not in found


@pytest.mark.parametrize(
    ("family", "address"), [(socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::ffff:127.0.0.1")]
)
def test_the_other_end_of_a_connection_is_found(table, family, address):
    with socket.create_server(("127.0.0.1", 0)) as server, socket.socket(family) as client:
        client.connect((address, server.getsockname()[1]))
        with server.accept()[0] as accepted:
            found = table.find(*ends_of(accepted))
            assert (found.uid, found.inode) == (os.getuid(), os.fstat(client.fileno()).st_ino)
            client.close()
            assert not table.find(*ends_of(accepted)).inode
            assert table.find(server.getsockname(), ("127.0.0.1", 9)) is None

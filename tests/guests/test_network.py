"""Holding programs that ignore the proxy. A stock kernel has to load the modules for that by itself."""

import json

import pytest

from tests.guests.test_kernel import IMAGE, passes

pytestmark = [pytest.mark.guests, pytest.mark.timeout(3600)]


@pytest.mark.parametrize(
    "chosen",
    ["by_name_or_address or names_the_command or datagram or redis or psql", "maven and diverted"],
    ids=["sockets", "maven"],
)
def test_real_clients_are_held_and_go_on(guest, chosen):
    files = "tests/security/test_any_program.py tests/security/test_local_services.py"
    passes(guest, f"{files} -m '' -k 'bwrap and ({chosen})'")
    assert {"nf_tables", "nft_tproxy"} <= set(guest.ok("cat /proc/modules").split())


def test_a_client_in_a_container_is_held_too(guest):
    guest.ok(IMAGE)
    guest.ok("redis-server --daemonize yes --save '' --bind 127.0.0.1")
    guest.until("redis-cli ping")
    script = "(echo PING; echo QUIT; sleep 9999) | nc 127.0.0.1 6379"
    guest.ok(f"cd shop; agentdeck new a --sandbox podman --image localhost/tiny -- sh -c '{script}'")
    guest.until("agentdeck inbox | grep localhost:6379")
    assert "PONG" not in guest.ok("agentdeck screen a")
    guest.ok(f"agentdeck approve {json.loads(guest.ok('agentdeck inbox --json'))[0]['id']}")
    guest.until("agentdeck screen a | grep PONG")
    guest.ok("agentdeck stop a")

"""A port that has to keep its number, as that of a browser login does."""

import socket
from urllib.request import urlopen

from tests.support.servers import spare_port
from tests.support.waiting import DEADLINE, eventually


def test_a_taken_port_is_told_of_and_moves_there_once_it_is_free(world):
    port = spare_port()
    with socket.create_server(("127.0.0.1", port)):
        world.configure(f"[agents.mine]\ncommand = ['sh']\nlogin_ports = [{port}]")
        serve = f"echo inside >index.html; exec python3 -m http.server {port} --bind 127.0.0.1"
        world.ok("new", "a", "--agent", "mine", "--", "sh", "-c", serve)
        [notice] = eventually(lambda: world.agent("a")["notices"], "a notice")
        [forwarded] = world.agent("a")["ports"]
        assert f"Port {port} is taken" in notice and str(forwarded["host"]) in notice
    eventually(lambda: not world.agent("a")["notices"], "the notice to go")
    with urlopen(f"http://127.0.0.1:{port}/", timeout=DEADLINE) as response:
        assert response.read() == b"inside\n"

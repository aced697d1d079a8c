"""Plays the web and a local database for the demo's agents.

When its input closes, it stops them and deletes the demo.
"""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from agentdeck.machine.stop import stop_agent
from agentdeck.store.agent_dir import list_agents
from agentdeck.system.trees import remove_tree

TOKEN = "demo-token-that-stays-outside"

_PAGES = {
    "refunds": "Refunds: never more than was paid, and never less than nothing.",
    "account": "The real token arrived. This account may issue refunds.",
    "orders": "Order 17: paid 5, and asks for 9 back.",
}
# Only a connection to the usual port of a database is held. These are seldom taken.
_DATABASE_PORTS = (9200, 26257, 7687, 9042, 1521)


class _Pages(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        name = self.path.rpartition("/")[2]
        status, text = (200, _PAGES[name]) if name in _PAGES else (404, "There is no such page.")
        if name == "account" and self.headers["Authorization"] != f"Bearer {TOKEN}":
            status, text = 401, "That is not the token."
        page = f"{text}\n".encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(page)))
        self.end_headers()
        self.wfile.write(page)

    def log_message(self, format: str, *args: object) -> None:
        pass


def _serve(*ports: int) -> int:
    """On the first that is free, so no agent is sent to a server of the user's. Returns it, or 0."""
    for port in ports:
        with suppress(OSError):
            server = ThreadingHTTPServer(("127.0.0.1", port), _Pages)
            threading.Thread(target=server.serve_forever, daemon=True).start()
            return server.server_port
    return 0


def main(root: Path) -> None:
    try:
        print(_serve(0), _serve(*_DATABASE_PORTS), flush=True)
        sys.stdin.read()
    finally:
        with ThreadPoolExecutor() as pool:
            list(pool.map(stop_agent, list_agents(root / "home/.local/state/agentdeck/agents")[0]))
        remove_tree(root)


if __name__ == "__main__":
    main(Path(sys.argv[1]))

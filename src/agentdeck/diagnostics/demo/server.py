"""Plays the web for the demo's agents. When its input closes, it stops them and deletes the demo."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from agentdeck.machine.stop import stop_agent
from agentdeck.store.agent_dir import list_agents
from agentdeck.system.trees import remove_tree

_PAGE = b"Refunds: never more than was paid, and never less than nothing.\n"


class _Docs(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200)
        self.send_header("Content-Length", str(len(_PAGE)))
        self.end_headers()
        self.wfile.write(_PAGE)

    def log_message(self, format: str, *args: object) -> None:
        pass


def main(root: Path) -> None:
    try:
        server = ThreadingHTTPServer(("127.0.0.1", 0), _Docs)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        print(server.server_port, flush=True)
        sys.stdin.read()
    finally:
        with ThreadPoolExecutor() as pool:
            list(pool.map(stop_agent, list_agents(root / "home/.local/state/agentdeck/agents")[0]))
        remove_tree(root)


if __name__ == "__main__":
    main(Path(sys.argv[1]))

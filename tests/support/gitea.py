"""A real Gitea on loopback, with TLS and one user, who has to log in for everything."""

import json
import socket
import ssl
import subprocess
import urllib.request
from contextlib import suppress

from agentdeck.security.credentials.authority import certify
from tests.support.real_agents import TOOLS
from tests.support.waiting import DEADLINE, eventually

BIN = TOOLS / "forges/bin"


class Gitea:
    def __init__(self, directory):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.host, self.url = f"localhost:{port}", f"https://localhost:{port}"
        certificate = certify(["localhost"])
        self.authority = directory / "authority.pem"
        self.authority.write_bytes(certificate.authority)
        (key := directory / "key.pem").write_bytes(certificate.chain_and_key)
        (directory / "app.ini").write_text(
            f"[server]\nPROTOCOL=https\nHTTP_ADDR=127.0.0.1\nHTTP_PORT={port}\nROOT_URL={self.url}/\n"
            f"CERT_FILE={key}\nKEY_FILE={key}\nDISABLE_SSH=true\nOFFLINE_MODE=true\nLFS_START_SERVER=true\n"
            f"[database]\nDB_TYPE=sqlite3\nPATH={directory}/gitea.db\n"
            "[security]\nINSTALL_LOCK=true\n[service]\nREQUIRE_SIGNIN_VIEW=true\n"
            "[cron.update_checker]\nENABLED=false\n[actions]\nENABLED=false\n[log]\nLEVEL=Error\n"
        )
        command = [BIN / "gitea", "--work-path", directory, "--config", directory / "app.ini"]
        options = {"env": {"HOME": str(directory), "PATH": "/usr/bin:/bin"}, "cwd": directory}
        user = ["--username", "me", "--password", "not-the-token", "--email", "me@example.test"]
        create = ["admin", "user", "create", *user, "--must-change-password=false", "--access-token"]
        subprocess.run([*command, "migrate"], check=True, **options)
        said = subprocess.run(
            [*command, *create], check=True, capture_output=True, text=True, **options
        ).stdout
        self.token = next(word for word in said.split() if len(word) == 40)
        self._process = subprocess.Popen([*command, "web"], stdout=subprocess.DEVNULL, **options)

    def wait(self):
        def is_up():
            with suppress(OSError):
                return self.api("version")

        eventually(is_up, "Gitea to start", timeout=DEADLINE * 3)

    def api(self, path, **fields):
        headers = {"Authorization": f"token {self.token}", "Content-Type": "application/json"}
        body = json.dumps(fields).encode() if fields else None
        request = urllib.request.Request(f"{self.url}/api/v1/{path}", body, headers)
        with urllib.request.urlopen(
            request, context=ssl.create_default_context(cafile=self.authority)
        ) as reply:
            return json.load(reply)

    def close(self):
        self._process.kill()
        self._process.wait()

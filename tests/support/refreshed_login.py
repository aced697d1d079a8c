"""A profile with a login that is refreshed at the mock provider."""

import json

FILE = ".mine/login.json"
URL = "https://login.example.test/token"
PROFILE = f"""
[agents.mine]
command = ["sleep", "600"]
hosts = ["*.example.test"]
state = [".mine"]
copy = ["{FILE}"]

[[agents.mine.logins]]
file = "{FILE}"
hosts = ["login.example.test:443"]
paths = ["/token"]
tokens = ["oauth.refresh", "oauth.access", "oauth.expires"]
details = ["oauth.plan", "account"]
account = {{ file = "{FILE}", key = "account" }}
"""
HELD = f"$(jq -r .oauth.refresh ~/{FILE})"
REFRESH = f"curl -sS {URL} -d grant_type=refresh_token -d refresh_token="


class Logins:
    def __init__(self, world):
        self.world = world
        first = {
            "oauth": {"refresh": "CANARY-refresh-0", "access": "first"},
            "account": "me",
            "theirs": "kept",
        }
        self.file = world.write("dotfiles/login.json", json.dumps(first), 0o600)
        (world.home / ".mine").mkdir()
        (world.home / FILE).symlink_to(self.file)
        world.configure(PROFILE)

    def start(self, *names):
        for name in names:
            self.world.ok("new", name, "--agent", "mine")

    def path_in(self, name):
        (agent,) = (self.world.home / ".local/state/agentdeck/agents").glob(f"*.{name}")
        return next(agent.glob(f"*/home/{FILE}"))

    def of(self, name):
        return json.loads(self.path_in(name).read_text())

    def users(self):
        return json.loads(self.file.read_text())

    def verdicts(self, name):
        return [(line["verdict"], line["hint"]) for line in self.world.trace(name) if line["type"] == "write"]

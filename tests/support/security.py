"""Parts of the security core with no sandbox around them."""

from agentdeck.security.approvals import Approvals
from agentdeck.security.policy.boundaries import Boundaries
from agentdeck.security.policy.grants import GrantStore
from agentdeck.security.sandbox.known_paths import configured_grants
from agentdeck.security.spec import SandboxSpec


def make_spec(home, **fields):
    state = home / ".local/state/agentdeck/agents/shop.a"
    defaults = {
        "name": "a",
        "key": "shop.a",
        "program": "sh",
        "boundaries": Boundaries(),
        "directory": state / "sandbox",
        "ssh_directory": state / "ssh",
        "workdir": home / ".local/share/agentdeck/worktrees/shop/a",
        "repo": home / "src/shop",
    }
    return SandboxSpec(**defaults | fields)


class Desk:
    """Real approvals, with the test in the place of the runner and of the configuration."""

    def __init__(self, spec):
        self.trace = []
        self.remembered = []
        self.ended = set()  # askers
        grants = GrantStore(spec.boundaries, configured_grants(spec.rules, spec.boundaries, spec.workdir))
        self.approvals = Approvals(
            spec,
            grants,
            self,
            self,
            is_alive=lambda asker: asker not in self.ended,
            on_grants_changed=lambda: None,
        )

    def record(self, event):
        if not any(event is earlier for earlier in self.trace):
            self.trace.append(event)

    def remember(self, grant):
        self.remembered.append(grant)

    def is_edited(self):
        return False

    def changed(self):
        """As a source of rules it has no news, and as an observer nothing to do."""

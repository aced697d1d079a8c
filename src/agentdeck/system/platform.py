"""Agents run only on Linux. On macOS, agentdeck is a client of other machines."""

import sys

from agentdeck.api.errors import UserError


def require_linux() -> None:
    if sys.platform != "linux":
        raise UserError(
            "Agents run on Linux, so they need another machine: a server, a cluster or a VM."
            "\nFor a VM with Lima, put `Include ~/.lima/*/ssh.config` at the top of ~/.ssh/config. Then:\n"
            "  limactl start --name=deck --plain\n"
            "  limactl shell deck sudo apt-get install -y bubblewrap git python3-venv\n"
            "  agentdeck machine add vm --ssh lima-deck\n"
            "  agentdeck new NAME --on vm"
        )

"""Reaches a machine with the user's own ssh and its configuration."""

from agentdeck.api.fleet import Address

# Whatever the configuration says, the other end gets no agent, display, port or ticket of ours.
_OPTIONS = (
    "ClearAllForwardings=yes",
    "ForwardAgent=no",
    "ForwardX11=no",
    "GSSAPIDelegateCredentials=no",
    "Tunnel=no",
    "RemoteCommand=none",
    "RequestTTY=no",
    "ControlMaster=no",  # it may use a shared connection of the user's, but theirs must not end with ours
)


def ssh_command(address: Address, script: str, *, may_ask: bool) -> list[str]:
    options = (*_OPTIONS, *(() if may_ask else ("BatchMode=yes",)))
    return ["ssh", *(f"-o{option}" for option in options), "--", address.ssh, script]


def serve_command(address: Address, *, may_ask: bool) -> list[str]:
    return ssh_command(address, f"{address.program} serve --stdio", may_ask=may_ask)

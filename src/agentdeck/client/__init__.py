"""Connects the commands and the dashboard to the machines."""

import os
import sys
from functools import cache
from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    from agentdeck.api.machine import Machine, Machines

SERVE_VARIABLE = "AGENTDECK_SERVE"


@cache
def connect() -> "Machines":
    from agentdeck.client.fleet import Fleet

    return cast("Machines", Fleet(_here()))


def _here() -> "Machine":
    """This machine, or the one behind the shell command in SERVE_VARIABLE, which ends in `serve --stdio`."""
    if os.environ.get(SERVE_VARIABLE):
        from agentdeck.client.stdio import connect_through

        return connect_through(SERVE_VARIABLE)
    from agentdeck.machine.local import LocalMachine

    if sys.platform != "linux":
        from agentdeck.client.elsewhere import WithoutAgents

        return cast("Machine", WithoutAgents(LocalMachine()))
    return LocalMachine()

"""Tries a machine that has been silent, and notes if it is back. A command starts this and does not wait."""

import signal
import sys
from contextlib import suppress

from agentdeck.api.errors import UserError
from agentdeck.api.fleet import Reach
from agentdeck.client import registry
from agentdeck.client.remote import RemoteMachine
from agentdeck.system.files import locked

_LIMIT_SECONDS = 60

signal.signal(signal.SIGALRM, lambda *_: sys.exit())
signal.alarm(_LIMIT_SECONDS)
name = sys.argv[1]
with suppress(UserError, OSError, KeyError), locked(registry.state_file(name, "looking"), wait=False):
    other = RemoteMachine(name, registry.read_machines()[name])
    try:
        other.list_agents()
    except UserError:
        if other.line.reach is Reach.DOWN and not other.line.is_silent:  # a refusal keeps nobody waiting
            other.remember_silence(False)

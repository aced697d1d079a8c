"""The other end of `own_process.call`: `python -I -m agentdeck.machine CHANNEL`."""

import socket
import sys

from agentdeck.link import calls
from agentdeck.machine.local import LocalMachine

channel = socket.socket(fileno=int(sys.argv[1]))
channel.set_inheritable(False)
calls.answer(channel, LocalMachine())

"""`python -I -m agentdeck.client.cluster NAME`: serves that cluster on the standard streams."""

import sys
from typing import cast

from agentdeck.api.errors import UserError
from agentdeck.api.machine import Machine
from agentdeck.client import registry, stdio
from agentdeck.client.cluster.kubectl import Kubectl
from agentdeck.client.cluster.machine import ClusterMachine

try:
    address = registry.read_machines().get(sys.argv[1])
    if not address or not address.cluster:
        raise registry.no_such_machine(sys.argv[1])
    machine = ClusterMachine(Kubectl(sys.argv[1], address.cluster))
    machine.pods.survey()  # a cluster that cannot be reached is a machine that is down
except UserError as error:
    sys.exit(" ".join(str(error).split()))
stdio.serve(cast(Machine, machine), machine.close)

"""Whether this is the pod of one agent, and what a sandbox has to do without there."""

import os
from functools import cache

POD_VARIABLE = "AGENTDECK_POD"  # set in the pod's definition, so it is never in a shared container
LINGER_SECONDS = 10  # for which a pod outlasts its agent, and the last call that needed it


def in_pod() -> bool:
    return bool(os.environ.get(POD_VARIABLE))


@cache
def shares_proc() -> bool:
    """A container's runtime masks parts of /proc, and the kernel then refuses to mount another."""
    if not in_pod():
        return False
    with open("/proc/self/mountinfo", "rb") as mounts:
        return any(line.split()[4] == b"/proc/sys" for line in mounts)

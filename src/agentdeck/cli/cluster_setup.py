"""What `machine add --kubernetes` does before the machine is stored."""

import re
import signal
from contextlib import suppress
from pathlib import Path

from agentdeck.api.errors import UserError
from agentdeck.api.fleet import Address, Cluster
from agentdeck.api.text import printable, shorten
from agentdeck.cli.output import say
from agentdeck.client import registry
from agentdeck.client.cluster import trial
from agentdeck.client.cluster.kubectl import Kubectl
from agentdeck.config.load import load_config
from agentdeck.config.schema import parse_size


def set_up_cluster(
    name: str,
    namespace: str,
    *,
    image: str,
    context: str | None,
    volume_size: str | None,
    storage_class: str | None,
    patch: Path | None,
) -> Address:
    """The context is fixed now, so that switching to another later moves no agent out of sight."""
    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", namespace):
        raise UserError(f'"{printable(shorten(namespace, 70))}" is not the name of a namespace.')
    volume_bytes = 0
    with suppress(UserError):  # its advice is about limits
        volume_bytes = parse_size(volume_size or "20G")
    if not volume_bytes:
        raise UserError('--volume-size needs a size, such as "20G".')
    cluster = Cluster(
        context=context or trial.current_context(),
        namespace=namespace,
        image=image,
        volume_bytes=volume_bytes,
        storage_class=storage_class,
        patch=str(patch.absolute()) if patch else None,
    )
    address = Address(cluster=cluster)
    registry.check_new_name(name, address)
    if name.endswith("-"):
        raise UserError("A cluster's name becomes a label there, so it cannot end in a hyphen.")
    say(f"Trying a pod and a volume in {printable(address.label)}.")
    for ending in (signal.SIGTERM, signal.SIGHUP):  # as for ctrl+c, the trial is deleted first
        signal.signal(ending, signal.default_int_handler)
    trial.try_out(Kubectl(name, cluster), load_config(None).sandbox.limits.memory_bytes, say)
    return address

"""The machines that the user has added, and how well each can be reached."""

from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

THIS_MACHINE = "local"  # as in `NAME@local`


class Cluster(Struct, frozen=True, kw_only=True):
    """A namespace of Kubernetes, in which each agent gets a pod and a volume."""

    context: str  # of the user's kubeconfig
    namespace: str
    image: str
    volume_bytes: int
    storage_class: str | None = None  # None for the cluster's default
    patch: str | None = None  # the path of the user's changes to each pod


class Address(Struct, frozen=True, kw_only=True, omit_defaults=True):
    ssh: str = ""  # a destination, as the user's ssh takes it
    program: str = "agentdeck"  # a shell word that names it there
    cluster: Cluster | None = None  # in place of those

    @property
    def label(self) -> str:
        return f"{self.cluster.context}/{self.cluster.namespace}" if self.cluster else self.ssh


class Reach(StrEnum):
    CONNECTING = "connecting"
    UP = "up"
    SLOW = "slow"  # connected, but an answer is overdue
    DOWN = "down"


class MachineState(Struct, frozen=True):
    name: str
    address: Address
    reach: Reach
    reason: str | None = None  # why it is down


class Clock(NamedTuple):
    time: float
    uptime: float

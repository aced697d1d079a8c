"""The agents' pods and volumes.

The volume is the agent: it lasts from `new` to `rm`, and an annotation on it has the agent as it was last
heard. A pod comes and goes. It is made for any call that needs the agent's files, and ends by itself once the
agent has ended and no client has asked it to stay up for a while. So no client takes a pod that another uses.
"""

import re
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar, cast

import msgspec
from msgspec.structs import replace

from agentdeck.api.agent import Agent, State, Status
from agentdeck.api.carrying import TICKET
from agentdeck.api.errors import ErrorCode, NotRunning, Problem, UserError
from agentdeck.api.machine import Machine, Progress
from agentdeck.api.relative import Relative
from agentdeck.api.text import format_size, printable
from agentdeck.api.vetting import vetted
from agentdeck.client import translation
from agentdeck.client.cluster import manifests
from agentdeck.client.cluster.kubectl import Kubectl
from agentdeck.client.cluster.manifests import Manifest
from agentdeck.client.line import Line
from agentdeck.link import calls, values
from agentdeck.system.pod import LINGER_SECONDS

T = TypeVar("T")

_START_SECONDS = 600  # a cluster may first have to add a node
_MAX_NOTE_BYTES = 200_000  # Kubernetes allows 256 KiB of annotations
_CUT_OFF_SECONDS = 60
_AT_ONCE = 16
_FRESH_SECONDS = 0.5
TRIAL = "a trial"  # in place of an agent's name, which has no space
_TRIAL_SECONDS = 1800  # longer than any lasts


def ticket_of(key: str) -> str:
    return key.partition("-")[0]


class Pod:
    """One agent's place in the cluster, whether or not a pod runs there now. What it says is untrusted."""

    def __init__(self, kubectl: Kubectl, ticket: str) -> None:
        self.ticket = ticket
        self.name = manifests.PREFIX + ticket
        self.volume: Manifest | None = None  # these two as last seen
        self.pod: Manifest | None = None
        self.line = Line(partial(kubectl.exec_command, self.name, "agentdeck", "serve", "--stdio"))
        self.machine = cast(Machine, _Calls(self))
        self._kubectl = kubectl
        self._starting = threading.Lock()

    @property
    def is_running(self) -> bool:
        return manifests.is_running(self.pod)

    @property
    def annotations(self) -> dict[str, str]:
        return dict(self.volume["metadata"].get("annotations", {})) if self.volume else {}

    @property
    def label(self) -> str:
        return printable(self.annotations.get(manifests.NAME, self.name))

    @property
    def memory(self) -> int:
        written = self.annotations.get(manifests.MEMORY, "")
        return int(written) if written.isdecimal() else 0

    def look(self) -> bool:
        """Whether it runs now."""
        self.pod = self._kubectl.get("pod", self.name)
        return self.is_running

    # Calls.

    def inward(self, value: Any, shape: Any) -> Any:
        """An agent's key begins with the ticket, so a pod speaks only for its own. A request's has no dot."""
        return self._restated(
            vetted(value), shape, lambda key: f"{self.ticket}-{key}" if "." in key else key, -1
        )

    def outward(self, value: Any, shape: Any) -> Any:
        return self._restated(value, shape, lambda key: key.removeprefix(f"{self.ticket}-"), 1)

    def _restated(self, value: Any, shape: Any, key: Callable[[str], str], sign: int) -> Any:
        ahead = self.line.ahead
        changes: translation.Changes = {
            Relative.KEY: key,
            Relative.MACHINE: lambda _: None,
            Relative.MOMENT: lambda moment: moment + sign * ahead.time,
            Relative.UPTIME: lambda uptime: uptime + sign * ahead.uptime,
        }
        return translation.translate(value, shape, changes)

    def own(self, agents: list[Agent]) -> Agent | None:
        return next(
            (agent for agent in agents if agent.record.ticket == ticket_of(agent.key) == self.ticket), None
        )

    # Starting and ending it.

    def create_volume(self, name: str, memory: int) -> None:
        self._kubectl.create(manifests.pod(self._kubectl, self.ticket, name, memory), "--dry-run=server")
        deadline = time.monotonic() + _START_SECONDS
        while time.monotonic() < deadline:  # one that `rm` has just deleted lasts until its pod has ended
            self._kubectl.create(manifests.volume(self._kubectl, self.ticket, name, memory))
            self.volume = self._kubectl.get("persistentvolumeclaim", self.name)
            if self.volume and "deletionTimestamp" not in self.volume["metadata"]:
                return
            time.sleep(1)
        raise self._not_started("its last volume is still being deleted")

    @contextmanager
    def awake(self, progress: Progress = lambda _: None) -> Iterator[Machine]:
        """A pod runs for as long as the block does."""
        with self._starting:
            if not (self.is_running and self._stays_up()):
                self._start(progress)
        done = threading.Event()

        def keep_up() -> None:
            while not done.wait(LINGER_SECONDS / 5):
                self._stays_up()

        threading.Thread(target=keep_up, daemon=True).start()
        try:
            yield self.machine
        finally:
            done.set()

    def _stays_up(self) -> bool:
        with suppress(UserError):
            self.machine.stay_up()
            return True
        return False

    def _start(self, progress: Progress) -> None:
        deadline, said, is_ours, failures = time.monotonic() + _START_SECONDS, "", False, 0
        while True:
            self.look()
            pod = self.pod
            why = manifests.reason(pod) if pod else ""
            if self.is_running:
                try:
                    return self.machine.stay_up()
                except UserError as error:  # it may have been ending just then
                    if (failures := failures + 1) > 3 or error.code is ErrorCode.NOT_INSTALLED:
                        raise self._not_started(str(error).rstrip(".")) from None
            elif not pod:
                if is_ours:
                    raise self._not_started("it was deleted")
                self._create_pod()
                is_ours = True
            elif manifests.is_over(pod) and not is_ours:
                self.settle()
                why = "the pod before it is still ending"
            elif manifests.is_hopeless(pod):
                self._delete("pod")
                raise self._not_started(why or "it ended at once")
            if time.monotonic() > deadline:
                self._delete("pod")
                raise self._not_started(
                    f"after {_START_SECONDS // 60} minutes, {why or 'it is still pending'}"
                )
            if why and why != said:
                progress(self._pending(why))
                said = why
            time.sleep(0.5)

    def _pending(self, why: str) -> str:
        advice = ""
        if "Insufficient memory" in why and self.memory:
            advice = (
                f" It asks for {format_size(self.memory)}. Stop an agent, or lower sandbox.limits.memory."
            )
        elif "unbound" in why and self.volume and not self.volume["spec"].get("storageClassName"):
            advice = " The cluster has no default storage class. Name one with `machine add --storage-class`."
        return f"The pod of {self.label} is pending: {why}.{advice}"

    def _create_pod(self) -> None:
        self.volume = self._kubectl.get("persistentvolumeclaim", self.name)
        if not self.volume or "deletionTimestamp" in self.volume["metadata"]:
            raise NotRunning(f"The volume {self.name} is no longer in the cluster.")
        self._kubectl.create(manifests.pod(self._kubectl, self.ticket, self.label, self.memory))

    def _not_started(self, why: str) -> UserError:
        return Problem(ErrorCode.UNREACHABLE, f"The pod of {self.label} did not start: {why}.").as_error()

    def delete(self) -> None:
        """With its volume."""
        self._delete("pod,persistentvolumeclaim")
        self.volume = self.pod = None

    def delete_volume(self) -> None:
        """A pod that runs has the use of it until it ends."""
        self._delete("persistentvolumeclaim")
        self.volume = None

    def give_up(self) -> None:
        """On a pod that is still pending."""
        if self.pod and not self.is_running and not manifests.is_over(self.pod):
            self._delete("pod")

    def _delete(self, kinds: str) -> None:
        self._kubectl.run("delete", kinds, self.name, "--ignore-not-found", "--wait=false")

    def settle(self) -> None:
        """Notes how a pod that has ended did so, and clears it away. So goes a trial that was killed."""
        if (
            self.volume
            and self.label == TRIAL
            and time.time() - manifests.created(self.volume) > _TRIAL_SECONDS
        ):
            self.delete()
        if not self.pod or not manifests.has_ended(self.pod):
            return
        if agent := self.last_heard():
            self.note(agent)
        # By its uid, since another client may have put a new pod in its place.
        path = f"/api/v1/namespaces/{self._kubectl.cluster.namespace}/pods/{self.name}"
        only_this = {"preconditions": {"uid": self.pod["metadata"]["uid"]}}
        with suppress(UserError):
            self._kubectl.run("delete", f"--raw={path}", "--filename=-", send=only_this)

    # What is known of its agent.

    def ask(self) -> Agent | None:
        return self.heard(self.machine.list_agents().agents)

    def heard(self, agents: list[Agent]) -> Agent | None:
        agent, noted = self.own(agents), self._noted()
        if agent and (not noted or _outline(agent) != _outline(noted)):
            with suppress(UserError):
                self.note(agent)
        return agent

    def note(self, agent: Agent) -> None:
        text = values.pack(agent)
        if len(text) > _MAX_NOTE_BYTES:
            brief = Status(state=agent.status.state, since=agent.status.since)
            text = values.pack(replace(agent, record=replace(agent.record, prompt=None), status=brief))
        if self.volume and self.annotations.get(manifests.AGENT) != text.decode():
            change = {"metadata": {"annotations": {manifests.AGENT: text.decode()}}}
            self._kubectl.run(
                "patch", "pvc", self.name, "--type=merge", "--patch-file=/dev/stdin", send=change
            )
            self.volume["metadata"]["annotations"] = self.annotations | {manifests.AGENT: text.decode()}

    def last_heard(self) -> Agent | None:
        """From the note on its volume, corrected by what has become of its pod."""
        agent, pod = self._noted(), self.pod
        if not agent:
            return None
        status = agent.status
        if manifests.is_running(pod):
            return replace(agent, stale=not status.state.ended)
        why = manifests.reason(pod) if pod else ""
        if pod and not manifests.is_over(pod):
            status = status if status.state.ended else status.stopped(status.since, None)
            status = replace(status, message=f"its pod is pending: {why or 'it is being placed'}")
        elif not status.state.ended:
            status = status.stopped(
                status.since, f"its pod has ended ({why})" if why else "its pod was deleted"
            )
            if pod and not why and "deletionTimestamp" not in pod["metadata"]:
                status = _with_last_words(status, manifests.last_words(pod))
        return replace(agent, status=replace(status, runner_pid=None))

    def _noted(self) -> Agent | None:
        with suppress(UserError, KeyError):
            agent: Agent = vetted(values.unpack(self.annotations[manifests.AGENT].encode(), Agent))
            return self.own([agent])
        return None

    def silence(self) -> Problem:
        return Problem(ErrorCode.UNREACHABLE, f"The pod of {self.label} does not answer.")

    def problem(self) -> Problem | None:
        """If it has no agent to show for itself, and is not simply on its way."""
        if not self.volume or self._noted() or self.is_running or self.label == TRIAL:
            return None
        if self.pod and not manifests.is_over(self.pod):
            text = self._pending(manifests.reason(self.pod))
            return Problem(ErrorCode.NOT_RUNNING, text) if manifests.is_unschedulable(self.pod) else None
        if time.time() - manifests.created(self.volume) < _CUT_OFF_SECONDS:
            return None
        fix = f"kubectl -n {self._kubectl.cluster.namespace} delete pvc {self.name}"
        return Problem(
            ErrorCode.UNREADABLE, f"The start of {self.label} was cut off. To free its volume: {fix}"
        )


class _Calls:
    def __init__(self, pod: Pod) -> None:
        self._pod = pod

    def __getattr__(self, method: str) -> Callable[..., Any]:
        def call(*arguments: object, **options: object) -> Any:
            pod, types = self._pod, calls.types_of(method)
            named = calls.name_arguments(method, *arguments, **options)
            channel = pod.line.channel(perishable=calls.is_typing(method, named))
            theirs = {
                name: each if callable(each) else pod.outward(each, types[name])
                for name, each in named.items()
            }
            return pod.inward(calls.call(channel, method, **theirs), types["return"])

        return call


def _outline(agent: Agent) -> object:
    """What is worth a write to the cluster when it changes."""
    return (agent.record, agent.status if agent.status.state.ended else None)


def _with_last_words(status: Status, words: str) -> Status:
    with suppress(msgspec.DecodeError):
        last = msgspec.json.decode(words, type=Status)
        if last.state in (State.EXITED, State.STOPPED):
            fields = ("state", "exit_code", "message", "stopped_in", "stopped_by_user")
            return replace(status, **{field: getattr(last, field) for field in fields})
    return status


class Pods:
    def __init__(self, kubectl: Kubectl) -> None:
        self.kubectl = kubectl
        self._known: dict[str, Pod] = {}
        self._surveying = threading.Lock()
        self._fresh_until = self.survey_seconds = 0.0

    def __getitem__(self, ticket: str | None) -> Pod:
        if not ticket or not re.fullmatch(TICKET, ticket):
            raise UserError(f"{self.kubectl.machine} is a cluster, where this can be done only for an agent.")
        return self._known.get(ticket) or self._known.setdefault(ticket, Pod(self.kubectl, ticket))

    def present(self) -> list[Pod]:
        """As last seen."""
        return [pod for pod in list(self._known.values()) if pod.volume]

    def running(self) -> list[Pod]:
        return [pod for pod in self.present() if pod.is_running]

    def last_heard(self) -> list[Agent]:
        return [agent for pod in self.survey() if (agent := pod.last_heard())]

    def survey(self, *, unless_fresh: bool = False) -> list[Pod]:
        with self._surveying:
            if unless_fresh and time.monotonic() < self._fresh_until:
                self._fresh_until = 0
                return self.present()
            began = time.monotonic()
            found = self.kubectl.get("persistentvolumeclaims,pods", self.kubectl.selector)
            self.survey_seconds = time.monotonic() - began
            items = {
                (item["kind"], item["metadata"]["name"].removeprefix(manifests.PREFIX)): item
                for item in (found["items"] if found else ())
                if item["kind"] == "Pod" or "deletionTimestamp" not in item["metadata"]
            }
            for ticket in {*self._known, *(ticket for _, ticket in items if re.fullmatch(TICKET, ticket))}:
                pod = self[ticket]
                pod.volume, pod.pod = items.get(("PersistentVolumeClaim", ticket)), items.get(("Pod", ticket))
            self._fresh_until = time.monotonic() + _FRESH_SECONDS
        for pod in list(self._known.values()):  # a pod that has ended still holds up its volume's deletion
            with suppress(UserError):
                pod.settle()
        return self.present()


def each(items: list[T], do: Callable[[T], Any]) -> list[Any]:
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return list(pool.map(do, items))

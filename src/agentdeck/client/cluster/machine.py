"""Passes each call on to the pod that it is about, and starts that pod if need be."""

import socket
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, get_origin

from msgspec.structs import replace

from agentdeck.api.agent import Agent, AgentRecord, Consumption, Listing, State
from agentdeck.api.card import Entry as CardEntry
from agentdeck.api.carrying import Place
from agentdeck.api.errors import NotRunning, UserError
from agentdeck.api.fleet import Clock
from agentdeck.api.home import Learned
from agentdeck.api.machine import Machine, Progress
from agentdeck.api.requests import AccessKind, Grant, Scope
from agentdeck.api.screen import Colors, LastScreen
from agentdeck.api.tasks import NewAgent, Offer
from agentdeck.api.text import printable
from agentdeck.api.trace import Entry, Namespace, Query
from agentdeck.client.cluster import events
from agentdeck.client.cluster.answers import ClusterAnswers
from agentdeck.client.cluster.kubectl import Kubectl
from agentdeck.client.cluster.pods import Pod, Pods, each, ticket_of
from agentdeck.client.cluster.trash import Archives
from agentdeck.link import calls
from agentdeck.system import documents
from agentdeck.system.files import make_private_dir

_LEAST_PATIENCE = 1.8  # under that of the client, which waits for the whole list

# These speak to a runner, so a pod that is started for them would only refuse.
_NEED_A_RUNNER = (
    "resolve_target",
    "revoke",
    "send_text",
    "mark_seen",
    "open_shell",
    "close_shell",
    "upload",
)
_ABOUT_THE_TRASH = (
    "remove",
    "list_trashed",
    "tidy_trash",
    "find_trashed",
    "restore_trashed",
    "delete_trashed",
)


class ClusterMachine:
    """Has every method of `Machine`. Those that a dashboard calls unasked never start a pod."""

    def __init__(self, kubectl: Kubectl) -> None:
        self.pods = Pods(kubectl)
        self._archives = Archives(self.pods)
        self._answers = ClusterAnswers(self.pods)
        self._reserved: dict[str, ExitStack] = {}

    def __getattr__(self, method: str) -> Callable[..., Any]:
        if method in _ABOUT_THE_TRASH:
            found: Callable[..., Any] = getattr(self._archives, method)
            return found

        def call(**named: Any) -> Any:
            pod = self._pod_of(next(iter(named.values()), None))
            if method in _NEED_A_RUNNER:
                return getattr(self._running(pod), method)(**named)
            with pod.awake() as machine:
                return getattr(machine, method)(**named)

        def iterate(**named: Any) -> Iterator[Any]:
            with self._pod_of(next(iter(named.values()), None)).awake() as machine:
                yield from getattr(machine, method)(**named)

        return iterate if get_origin(calls.types_of(method)["return"]) is Iterator else call

    def _pod_of(self, subject: object) -> Pod:
        record = subject.record if isinstance(subject, Agent) else subject
        return self.pods[record.ticket if isinstance(record, AgentRecord | Place) else None]

    def _running(self, pod: Pod) -> Machine:
        if not pod.is_running and not pod.look():
            raise NotRunning(f"{pod.label} is not running.")
        return pod.machine

    def _ask_running(
        self, agents: list[Agent], ask: Callable[[Machine, Agent], Any], default: Any
    ) -> list[Any]:
        def attempt(agent: Agent) -> Any:
            with suppress(UserError):
                if (pod := self._pod_of(agent)).is_running:
                    return ask(pod.machine, agent)
            return default

        return each(agents, attempt)

    # The cluster as a whole.

    def clock(self) -> Clock:
        return Clock(time.time(), time.monotonic())

    def list_agents(self) -> Listing:
        """A pod that does not answer shows its last state, and does not hold up the others."""
        pods = self.pods.survey(unless_fresh=True)
        pool = ThreadPoolExecutor(len(pods) + 1)
        asked = {pod: pool.submit(pod.ask) for pod in pods if pod.is_running}
        pool.shutdown(wait=False)
        wait(asked.values(), _LEAST_PATIENCE + 3 * self.pods.survey_seconds)
        answers = {pod: job.result() for pod, job in asked.items() if job.done() and not job.exception()}
        agents = filter(None, (answers.get(pod) or pod.last_heard() for pod in pods))
        problems = [problem for pod in pods if (problem := pod.problem())]
        problems += [pod.silence() for pod in asked if pod not in answers]
        return Listing(sorted(agents, key=lambda agent: agent.record.created), problems)

    def find_agent(self, reference: str, directory: Path, salvage: bool = False) -> Agent:
        """The client has searched the list already."""
        raise UserError(
            f'{self.pods.kubectl.machine} has no agent "{printable(reference)}". `agentdeck ls` lists them.'
        )

    def subscribe(self) -> socket.socket:
        return events.subscribe(self.pods)

    def offer(self, directory: Path) -> Offer:
        return self._working_in(directory)[0].machine.offer(directory)

    def card(self, requests: list[NewAgent]) -> list[CardEntry]:
        return self._working_in(requests[0].directory)[0].machine.card(requests)

    def _working_in(self, directory: Path) -> list[Pod]:
        """Each pod has its copy of a repository at the same path."""
        found = [
            pod
            for pod in self.pods.running()
            if (agent := pod.last_heard())
            and not agent.status.state.ended
            and agent.record.repo == str(directory)
        ]
        if not found:
            raise NotRunning(f"No agent of that project is running on {self.pods.kubectl.machine}.")
        return found

    def set_colors(self, colors: Colors) -> None:
        each(self.pods.running(), lambda pod: pod.machine.set_colors(colors))

    # What would outlast the agent on any other machine.

    def answer(
        self, agent: Agent, request_id: str, allow: bool, scope: Scope, target: str | None = None
    ) -> None:
        """What is stored is the request as the user saw it, whatever the pod says of it now."""
        pod = self._pod_of(agent)
        tell = partial(self._running(pod).answer, agent, request_id, allow=allow, scope=scope, target=target)
        if scope in (Scope.ONCE, Scope.AGENT):
            return tell()
        if not (seen := next((each for each in agent.status.requests if each.id == request_id), None)):
            raise UserError(
                f"Request {printable(request_id)} is not waiting; it may have been answered already."
            )
        grant = Grant(seen.kind, target or seen.target, allow, scope, seen.listing and allow)
        return self._answers.answer(pod, grant, tell)

    def allow(self, agent: Agent, kind: AccessKind, target: str, scope: Scope) -> None:
        pod = self._pod_of(agent)
        tell = partial(self._running(pod).allow, agent, kind, target, scope)
        if scope is Scope.AGENT:
            return tell()
        return self._answers.answer(pod, Grant(kind, target, True, scope), tell)

    def answer_card(self, directory: Path, entries: list[CardEntry]) -> list[str]:
        remarks, is_stored = [], False
        for pod in (pods := self._working_in(directory)):
            try:
                remarks += pod.machine.answer_card(directory, entries)
            except UserError:
                if pod.look() or (pod is pods[-1] and not is_stored):
                    raise
                continue  # it has just ended, and gets the answer when it is resumed
            self._answers.remember_card(pod, entries)
            is_stored = True
        return remarks

    def memory_additions(self, agent: Agent) -> tuple[str, ...]:
        """None are offered, since none can be kept."""
        return ()

    def settle_memory(self, agent: Agent, keep: bool, seen: list[Learned] | None = None) -> list[Learned]:
        if keep:
            raise UserError(
                "Memory cannot be kept in a cluster, where it ends with the agent's volume."
                " Copy what you want of it into the project's instructions."
            )
        with self._pod_of(agent).awake() as machine:
            return machine.settle_memory(agent, keep=False, seen=seen)

    # Starting and stopping.

    def reserve(self, place: Place, name: str, memory: int, progress: Progress) -> None:
        pod = self._pod_of(place)
        stack = self._reserved[pod.ticket] = ExitStack()
        pod.create_volume(name, memory)
        stack.enter_context(pod.awake(progress))

    def create(self, requests: list[NewAgent], progress: Progress) -> Iterator[Agent]:
        for request in requests:
            pod = self.pods[request.carried.ticket if request.carried else None]
            if request.after:
                raise UserError(
                    "--after does not work in a cluster, where agents share no files. Use --base."
                )
            self._reserved.pop(pod.ticket, ExitStack()).close()  # from here on, it may have work
            with pod.awake() as machine:
                try:
                    self._answers.give(pod, request.directory)
                    agents = list(machine.create([request], progress))
                except UserError:
                    with suppress(UserError):
                        if not pod.ask():
                            pod.delete()
                    raise
                pod.heard(agents)
            yield from agents

    def release(self, place: Place) -> None:
        self._release(place.ticket)

    def close(self) -> None:
        for ticket in list(self._reserved):
            with suppress(UserError):
                self._release(ticket)

    def _release(self, ticket: str) -> None:
        if (stack := self._reserved.pop(ticket, None)) is not None:
            with stack:
                self.pods[ticket].delete()

    def stop(self, agent: Agent) -> None:
        pod = self._pod_of(agent)
        if not pod.look():
            pod.give_up()
            if (last := pod.last_heard()) and last.status.state is State.STOPPED:
                pod.note(replace(last, status=replace(last.status, stopped_by_user=True)))
            return
        with pod.awake() as machine:
            machine.stop(agent)
            pod.ask()
            self.last_screen(agent)

    def resume(self, agent: Agent) -> Agent:
        pod = self._pod_of(agent)
        with pod.awake() as machine:
            self._answers.give(pod, Path(agent.record.repo))
            resumed = machine.resume(agent)
            pod.heard([resumed])
            return resumed

    # What needs no pod.

    def connect(self, key: str, for_typing: bool = False) -> socket.socket:
        return self._running(self.pods[ticket_of(key)]).connect(key, for_typing=for_typing)

    def connect_port(self, key: str, inside: int) -> socket.socket:
        return self._running(self.pods[ticket_of(key)]).connect_port(key, inside)

    def last_screen(self, agent: Agent) -> LastScreen:
        """Kept here, so that a glance at a stopped agent starts no pod."""
        path = self._archives.directory / f"{self._pod_of(agent).ticket}.screen"
        (screen,) = self._ask_running([agent], lambda machine, _: machine.last_screen(agent), None)
        if screen:
            make_private_dir(path.parent)
            documents.write_cache(path, screen, version=1)
        return screen or documents.read_cache(path, LastScreen, version=1)

    def measure(self, agents: list[Agent]) -> list[Consumption]:
        nothing = Consumption(0, 0)
        return self._ask_running(
            agents, lambda machine, one: next(iter(machine.measure([one])), nothing), nothing
        )

    def trace_window(self, agents: list[Agent], query: Query) -> list[Entry]:
        """The trace of one agent is worth a pod, unlike a glance at all."""
        if len(agents) == 1 and not self._pod_of(agents[0]).is_running:
            with self._pod_of(agents[0]).awake() as machine:
                return machine.trace_window(agents, query)
        windows = self._ask_running(agents, lambda machine, one: machine.trace_window([one], query), [])
        return sorted((entry for window in windows for entry in window), key=lambda entry: entry.event.time)

    def namespaces(self, agent: Agent) -> list[Namespace]:
        found: list[list[Namespace]] = self._ask_running(
            [agent], lambda machine, _: machine.namespaces(agent), []
        )
        return found[0]

    def update_ended(self, agents: list[Agent]) -> None:
        self._ask_running(agents, lambda machine, one: machine.update_ended([one]), None)

    def update_pull_requests(self, agents: list[Agent]) -> None:
        """The client follows those of its agents itself."""

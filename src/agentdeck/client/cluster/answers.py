"""Answers that outlast an agent: those for a project, for always, and to a set-up card.

Pods share no disk, so a cluster's answers are stored on the client. A pod gets them when its agent starts,
and again after each answer. They count only in that cluster, since `localhost` means something else here.
"""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import reduce
from pathlib import Path
from urllib.parse import quote

import tomlkit

from agentdeck.api.card import Entry
from agentdeck.api.carrying import Answers
from agentdeck.api.errors import UserError
from agentdeck.api.requests import Grant, Scope
from agentdeck.api.work import name_list
from agentdeck.client.cluster.pods import Pod, Pods
from agentdeck.config.edit import remember_answer
from agentdeck.config.load import merge_tables
from agentdeck.config.text_files import decode, read_bytes
from agentdeck.config.toml_files import TomlFile
from agentdeck.config.values import checked_table
from agentdeck.store.stand_ins import stand_ins
from agentdeck.system import documents, paths
from agentdeck.system.files import locked, make_private_dir

_FORMAT = 1
_SHARE_SECONDS = 20


class ClusterAnswers:
    def __init__(self, pods: Pods) -> None:
        cluster = pods.kubectl.cluster
        # Not by the machine's name, which another cluster may get later.
        name = f"{cluster.namespace}@{quote(cluster.context, safe='')}"
        self._directory = paths.config_dir() / "clusters" / name
        self._always = self._directory / "always.toml"
        self._pods = pods
        # A pod must not be given the stored answers between taking a new one and its being stored.
        self._turn = threading.Lock()
        self._latest: tuple[Path, Grant] | None = None

    def answer(self, pod: Pod, grant: Grant, tell_pod: Callable[[], None]) -> None:
        """The pod that asked comes first, since it may refuse the answer."""
        project = self._project_file(pod)
        file = self._always if grant.scope is Scope.ALWAYS else project
        with self._turn:
            try:
                tell_pod()
            except UserError:
                if self._latest != (
                    file,
                    grant,
                ):  # or else it has the answer from another that asked the same
                    raise
            remember_answer(grant.kind, grant.target, grant.allowed, None, listing=grant.listing, file=file)
            self._latest = (file, grant)
            self._share([each for each in self._pods.running() if file in self._files(each)])

    def remember_card(self, pod: Pod, entries: list[Entry]) -> None:
        make_private_dir(self._directory)
        with locked(self._directory / "card.lock"):
            new = {entry.key: entry for entry in entries if entry.is_question and not entry.is_open}
            documents.write_document(self._card_file(pod), self._card(pod) | new, version=_FORMAT)

    def give(self, pod: Pod, directory: Path) -> None:
        """`directory` is the project's in the pod."""
        tables = [
            checked_table(TomlFile(path, decode(path, data)), self._directory)
            for path in self._files(pod)
            if (data := read_bytes(path))
        ]
        settings = tomlkit.dumps(reduce(merge_tables, tables, {}))
        pod.machine.take_answers(directory, Answers(settings, tuple(self._card(pod).values())))

    def _share(self, pods: list[Pod]) -> None:
        pool = ThreadPoolExecutor(len(pods) + 1)
        jobs = {
            pod: pool.submit(self.give, pod, Path(agent.record.repo))
            for pod in pods
            if (agent := pod.last_heard()) and not agent.status.state.ended
        }
        pool.shutdown(wait=False)
        wait(jobs.values(), _SHARE_SECONDS)
        if missed := [
            pod.label for pod, job in jobs.items() if not job.done() or (job.exception() and pod.look())
        ]:
            raise UserError(
                f"The answer is stored, but did not reach {name_list(missed)}. `stop` and `resume` bring it."
            )

    def _files(self, pod: Pod) -> tuple[Path, Path]:
        return self._always, self._project_file(pod)

    def _project_file(self, pod: Pod) -> Path:
        """The project is the one that was recorded here, whatever the pod says."""
        found = [each for each in stand_ins(self._pods.kubectl.machine) if each.ticket == pod.ticket]
        key = paths.repo_key(Path(found[0].record.repo)) if found else pod.name
        return self._directory / f"{key}.toml"

    def _card_file(self, pod: Pod) -> Path:
        return self._project_file(pod).with_suffix(".card.json")

    def _card(self, pod: Pod) -> dict[str, Entry]:
        holds = "which entries of the project's set-up card you have answered in that cluster"
        return documents.read_optional(self._card_file(pod), dict[str, Entry], version=_FORMAT, holds=holds)

"""A cluster's trash lies on the client: an archive of each volume that `rm` has deleted.

An archive is never opened here. `restore` gives it back to a new pod, which unpacks it.
"""

import os
import shutil
import subprocess
import tempfile
import time
import zlib
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from msgspec import Struct

from agentdeck.api.agent import Agent
from agentdeck.api.errors import ErrorCode, Problem, UserError
from agentdeck.api.text import printable
from agentdeck.api.trash import Removed, Trash, Trashed, require_accepted
from agentdeck.client.cluster import manifests
from agentdeck.client.cluster.kubectl import failure
from agentdeck.client.cluster.pods import Pod, Pods
from agentdeck.system import documents, paths
from agentdeck.system.files import make_private_dir

_FORMAT = 1
_PIECE_BYTES = 1 << 20
_MIN_FREE_BYTES = 1 << 30
# In a user namespace, tar can also read the agent's files of mode 000.
_TAR = (
    *("bwrap", "--unshare-user", "--dev-bind", "/", "/", "--cap-add", "CAP_DAC_OVERRIDE"),
    *("tar", "--gzip", "--xattrs", "--xattrs-include=user.*", f"--directory={manifests.HOME}"),
)


class _Label(Struct, frozen=True):
    agent: Agent  # as it lies in the archive
    entry: Trashed
    memory: int


class Archives:
    def __init__(self, pods: Pods) -> None:
        self.directory = paths.state_dir() / "machines" / pods.kubectl.machine
        self._pods = pods

    def _path(self, agent: Agent, suffix: str) -> Path:
        return self.directory / f"{self._pods[agent.record.ticket].ticket}{suffix}"

    def remove(self, agent: Agent) -> Removed:
        def write_label(entry: Trashed) -> None:
            documents.write_document(
                self._path(agent, ".json"), _Label(agent, entry, memory), version=_FORMAT
            )

        pod = self._pods[agent.record.ticket]
        with pod.awake() as machine:
            memory = pod.memory
            machine.stop(agent)
            size = self._save(pod, self._path(agent, ".tar.gz"))
            # From here on the archive is the agent, so a removal that is cut off leaves no half of one.
            write_label(Trashed(agent, size, False, ["its files (not inspected)"], None))
            pod.delete_volume()
            with suppress(UserError):
                machine.remove(agent)  # only to hear what would be lost with it
                kept = [entry for entry in machine.tidy_trash().kept if pod.own([entry.agent])]
                write_label(
                    kept[0]._replace(size=size) if kept else Trashed(agent, size, False, [], time.time())
                )
                pod.delete()
        return Removed(True, False)

    def _save(self, pod: Pod, path: Path) -> int:
        make_private_dir(path.parent)
        partial, command = (
            path.with_suffix(".part"),
            self._pods.kubectl.exec_command(pod.name, *_TAR, "--create", "."),
        )
        try:
            with (
                partial.open("wb") as file,
                tempfile.TemporaryFile() as errors,
                subprocess.Popen(
                    command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors
                ) as tar,
            ):
                is_whole = self._copy(tar, file)
                if tar.wait() or not is_whole:
                    errors.seek(0)
                    raise failure(errors.read(2000).decode(errors="replace") or "The copy was cut short")
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        except (UserError, OSError, zlib.error) as error:
            partial.unlink(missing_ok=True)
            raise UserError(
                f"{pod.label} was stopped, but not removed: its volume is not saved here. {error}"
            ) from None
        return path.stat().st_size

    def _copy(self, tar: "subprocess.Popen[bytes]", file: BinaryIO) -> bool:
        """Whether the archive's own checksum holds."""
        assert tar.stdout
        check, room = zlib.decompressobj(zlib.MAX_WBITS | 16), 2 * self._pods.kubectl.cluster.volume_bytes
        while piece := tar.stdout.read(_PIECE_BYTES):
            if check.eof or shutil.disk_usage(self.directory).free < _MIN_FREE_BYTES:
                raise UserError(
                    "It goes on past its end." if check.eof else "This machine's disk is nearly full."
                )
            file.write(piece)
            while piece and not check.eof:
                room -= len(check.decompress(piece, _PIECE_BYTES))
                piece = check.unconsumed_tail
                if room < 0:
                    raise UserError(
                        "It holds far more than the volume's size. Resume it, and delete some files."
                    )
        check.flush()
        return check.eof

    def _labels(self) -> tuple[list[_Label], list[Problem]]:
        labels, problems = [], []
        for path in self.directory.glob("*.json"):
            try:
                labels.append(documents.read_document(path, _Label, version=_FORMAT))
            except documents.UnreadableDocument as error:
                problems.append(Problem(ErrorCode.UNREADABLE, str(error)))
        return sorted(labels, key=lambda label: label.entry.agent.status.since), problems

    def _label(self, agent: Agent) -> _Label:
        with suppress(FileNotFoundError):
            return documents.read_document(self._path(agent, ".json"), _Label, version=_FORMAT)
        raise UserError(f"{printable(agent.record.name)} has left the trash.")

    def list_trashed(self) -> list[Agent]:
        return [label.entry.agent for label in self._labels()[0]]

    def find_trashed(self, reference: str, directory: Path, older: int = 0) -> Agent:
        """The client has searched the list already."""
        raise UserError(f'The trash of {self._pods.kubectl.machine} has no agent "{printable(reference)}".')

    def tidy_trash(self, early: bool = False) -> Trash:
        labels, problems = self._labels()
        trash = Trash([], [], problems)
        for entry in (label.entry for label in labels):
            if not entry.losses and (early or (entry.expires is not None and entry.expires <= time.time())):
                self._forget(entry.agent)
                trash.deleted.append(entry.agent)
            else:
                trash.kept.append(entry)
        return trash

    def delete_trashed(self, agent: Agent, accepted: list[str] | None) -> list[str]:
        losses = self._label(agent).entry.losses
        require_accepted(agent, losses, accepted)
        self._forget(agent)
        return losses

    def restore_trashed(self, agent: Agent) -> Agent:
        label, pod = self._label(agent), self._pods[agent.record.ticket]
        if any(
            each.record.ticket != pod.ticket and _is_namesake(each, agent) for each in self._pods.last_heard()
        ):
            raise UserError(
                f"There is another agent {printable(agent.record.name)} now. Remove that one first."
            )
        pod.create_volume(agent.record.name, label.memory)
        with pod.awake() as machine:
            if not pod.last_heard():  # or else an earlier try has got this far
                command = self._pods.kubectl.exec_command(pod.name, *_TAR, "--extract", "--same-permissions")
                with self._path(agent, ".tar.gz").open("rb") as archive:
                    done = subprocess.run(
                        command, stdin=archive, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
                    )
                if done.returncode:
                    pod.delete()
                    raise failure(done.stderr.decode(errors="replace"))
            if not (restored := pod.own(machine.list_agents().agents)):
                raise UserError(f"The archive {self._path(agent, '.tar.gz')} does not hold that agent.")
            pod.note(restored)
        self._forget(agent)
        return restored

    def _forget(self, agent: Agent) -> None:
        for suffix in (".json", ".tar.gz", ".screen"):
            self._path(agent, suffix).unlink(missing_ok=True)


def _is_namesake(one: Agent, other: Agent) -> bool:
    return (one.record.repo, one.record.name) == (other.record.repo, other.record.name)

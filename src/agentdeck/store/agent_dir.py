"""The state directory of one agent, and the list of them all."""

import errno
import fcntl
import os
import time
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from agentdeck.api.agent import STOPPED_BY_USER, Agent, AgentRecord, Listing, State, Status
from agentdeck.api.errors import ErrorCode, Problem
from agentdeck.store import live_status
from agentdeck.store.numbers import numbered
from agentdeck.store.pull_request import read_followed
from agentdeck.system import paths
from agentdeck.system.documents import (
    NewerDocument,
    UnreadableDocument,
    read_document,
    write_document,
)
from agentdeck.system.files import make_private_dir

RECORD_FORMAT = 1
STATUS_FORMAT = 1
_LOCK_TRIES = 100


def agents_dir() -> Path:
    """Changes whenever an agent appears or goes, or a runner starts or ends. Watch it alone, not below."""
    return paths.state_dir() / "agents"


def stand_ins_dir() -> Path:
    return paths.state_dir() / "stand-ins"


def announce_change() -> None:
    with suppress(OSError):
        (agents_dir() / ".changed").write_bytes(b"\n")


class AgentDir:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.key = path.name
        self.record = path / "agent.json"
        self.status = path / "status.json"
        self.socket = path / "runner.sock"
        self.lock = path / "runner.lock"  # held by whoever is creating, running or removing the agent
        self.log = path / "runner.log"
        self.events = path / "events.db"
        self.last_screen = path / "screen"
        self.feed = path / "feed"
        self.code = path / "code"
        self.git = path / "git"
        self.sandbox = path / "sandbox"
        self.left = path / "left"  # by `agentdeck run`
        self.set_aside = self.left / "set-aside"

    @classmethod
    def for_key(cls, key: str) -> "AgentDir":
        """Only a stand-in's has an `@`."""
        return cls((stand_ins_dir() if "@" in key else agents_dir()) / key)

    def git_of(self, number: int) -> Path:
        """`git`, for each of the task's repositories. The first is 0."""
        return self.path / f"git-{number}" if number else self.git

    def create(self, record: AgentRecord) -> int:
        """Raises FileExistsError if the name is taken. Returns the lock's descriptor."""
        make_private_dir(self.path.parent)
        self.path.mkdir(mode=0o700)
        try:
            lock = self.take_lock()
            self.write_record(record)
        except BaseException:
            self.delete()
            raise
        announce_change()
        return lock

    def is_remnant(self) -> bool:
        """Whether it is what a `create` or a `delete` leaves when it is killed midway."""
        return self.path.is_dir() and not (self.record.exists() or self.git.exists() or self.is_locked())

    def delete(self) -> None:
        """Only for one that holds no work."""
        from agentdeck.system.trees import remove_tree

        remove_tree(self.git)  # first, since with no record it would pass for work that needs saving
        self.record.unlink(missing_ok=True)
        with suppress(FileNotFoundError):  # once its lock has gone, another command may take it for a remnant
            remove_tree(self.path)
        announce_change()

    def take_lock(self, *, wait: bool = True) -> int:
        """Returns its descriptor. Raises BlockingIOError if it would have to wait, but must not."""
        descriptor = os.open(self.lock, os.O_RDWR | os.O_CREAT, 0o600)
        for _ in range(_LOCK_TRIES):
            with suppress(BlockingIOError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
                return descriptor
            if self.is_locked():
                break
            time.sleep(0.01)  # another process is only looking, and has a shared lock for that moment
        os.close(descriptor)
        raise BlockingIOError(errno.EAGAIN, os.strerror(errno.EAGAIN))

    def write_record(self, record: AgentRecord) -> None:
        write_document(self.record, record, version=RECORD_FORMAT)

    def read_record(self) -> AgentRecord:
        return read_document(self.record, AgentRecord, version=RECORD_FORMAT)

    def write_status(self, status: Status) -> None:
        write_document(self.status, status, version=STATUS_FORMAT, durable=status.state.ended)

    def read_status(self) -> Status:
        """The last status written, corrected to `stopped` if its writer is gone."""
        alive = self.is_locked()  # first: a runner writes its last status before it lets go
        stored, why = None, ""
        try:
            stored = read_document(self.status, Status, version=STATUS_FORMAT)
        except FileNotFoundError:
            pass
        except NewerDocument:
            raise
        except (UnreadableDocument, OSError):
            why = "its status was damaged: what you allowed, denied or revoked for it alone is forgotten"
        if alive and (not stored or live_status.is_outdated(self.path)):
            stored = live_status.ask_runner(self.socket) or stored
        status = stored or Status(state=State.STARTING, since=self.path.stat().st_mtime)
        if alive:
            return status
        if status.boot and _is_from_an_earlier_boot(status):
            return status.stopped(status.since, "the machine restarted")
        if status.state.ended:
            by_user = status.stopped_by_user or status.message == STOPPED_BY_USER  # from an earlier release
            return replace(status, runner_pid=None, stopped_by_user=by_user)
        return status.stopped(status.since, why or self._describe_crash())

    def _describe_crash(self) -> str:
        with suppress(OSError):
            if self.log.stat().st_size:
                return f"its runner ended unexpectedly; see {self.log}"
        return "its runner ended unexpectedly"

    def read(self) -> Agent:
        return Agent(
            self.key, self.read_record(), self.read_status(), pull_request=read_followed(self.path).request
        )

    def is_locked(self) -> bool:
        try:
            descriptor = os.open(self.lock, os.O_RDONLY)
        except FileNotFoundError:
            return False
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        finally:
            os.close(descriptor)
        return False


def _is_from_an_earlier_boot(status: Status) -> bool:
    from agentdeck.system.linux import procfs  # slow to load, and `ls` rarely gets here

    return status.boot != procfs.boot_id()


def list_agents(parent: Path | None = None) -> Listing:
    parent = parent or agents_dir()
    agents, problems = [], []
    try:
        keys = [key for key in os.listdir(parent) if not key.startswith(".")]
    except FileNotFoundError:
        keys = []
    except OSError as error:
        return Listing([], [Problem(ErrorCode.UNREADABLE, f"{parent} cannot be read: {error.strerror}.")])
    for key in keys:
        directory = AgentDir(parent / key)
        try:
            agents.append(note_missing_files(directory.read(), directory))
        except (FileNotFoundError, NotADirectoryError):
            if os.path.isdir(directory.git):  # otherwise it is being created or removed just now
                text = f"{directory.record} is missing.{_repair_advice(directory)}"
                problems.append(Problem(ErrorCode.DAMAGED, text, key))
        except NewerDocument as error:
            problems.append(Problem(ErrorCode.NEWER_FORMAT, str(error), key))
        except UnreadableDocument as error:
            problems.append(Problem(ErrorCode.DAMAGED, f"{error}.{_repair_advice(directory)}", key))
        except OSError as error:
            text = f"{error.filename or directory.record} cannot be read: {error.strerror}."
            problems.append(Problem(ErrorCode.UNREADABLE, text, key))
    agents.sort(key=lambda agent: (agent.record.created, agent.key))
    return Listing(numbered(agents, parent) if parent == agents_dir() else agents, problems)


def _repair_advice(directory: AgentDir) -> str:
    if directory.path.parent != agents_dir():
        return " `agentdeck restore` mends it, and keeps its work."
    name = directory.key.partition(".")[2]
    return f" `agentdeck rm {name}` and `agentdeck restore {name}` mend it, and keep its work."


def note_missing_files(agent: Agent, directory: AgentDir) -> Agent:
    """Says so if the repository or the worktree is gone, unless we are moving it. A runner looks itself."""
    record = agent.record
    if not agent.status.state.ended or not directory.git.is_dir():
        return agent
    if gone := [part.repo for part in record.parts if not os.path.isdir(part.repo)]:
        message = f"its repository was moved or deleted: move it back to {gone[0]}"
    elif not all(os.path.isdir(part.worktree) for part in record.parts) and not directory.is_locked():
        message = "its worktree was moved or deleted: move it back, or `rm` and `restore` it"
    elif record.others and any(directory.path.glob("git*/0/landing.json")):
        message = f"its landing is not finished: `agentdeck merge {record.name}` completes it"
    else:
        return agent
    return replace(agent, status=replace(agent.status, message=message))

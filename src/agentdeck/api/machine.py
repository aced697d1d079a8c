"""All that the dashboard and the commands can do with the machine that agents live on.

Every method blocks, may be called from any thread, and raises UserError. Arguments and results are plain
values, so a call can cross a pipe as well as stay in this process. Paths are paths on that machine.

Three shapes are special. A `progress` argument hears of steps that take a while. An iterator gives its
items as they come. A socket carries the frames of `api.protocol`, and belongs to the caller.
"""

import socket
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Protocol

from agentdeck.api.agent import Agent, AgentRecord, Consumption, Listing, State
from agentdeck.api.card import Entry as CardEntry
from agentdeck.api.carrying import Answers, Kit, Place, WorkThere
from agentdeck.api.evidence import Check, Evidence
from agentdeck.api.fleet import Clock, MachineState
from agentdeck.api.home import Home, Learned
from agentdeck.api.pull_requests import Feedback, Remark, Ways
from agentdeck.api.relative import Key
from agentdeck.api.requests import AccessKind, Scope
from agentdeck.api.review import Checkpoint, Comment, Notes, Review, Reviewed, RolledBack, Terms
from agentdeck.api.screen import Colors, LastScreen
from agentdeck.api.tasks import Completing, NewAgent, Offer, Preview, Version
from agentdeck.api.trace import Entry, Event, Namespace, Query
from agentdeck.api.trash import Removed, Trash
from agentdeck.api.work import FileChange

Progress = Callable[[str], None]


class Machine(Protocol):
    # Finding agents, and hearing of them.

    def list_agents(self) -> Listing: ...

    def find_agent(self, reference: str, directory: Path, *, salvage: bool = False) -> Agent:
        """By NAME or REPO/NAME. Raises DamagedAgent, unless `salvage` may make a new record for it."""

    def subscribe(self) -> socket.socket:
        """The stream of events: see `api.protocol.events`."""

    def wait_for(self, agent: Agent, states: list[State], timeout: float | None) -> None:
        """Fails at the timeout, or when the agent ends in another state."""

    def measure(self, agents: list[Agent]) -> list[Consumption]: ...

    def clock(self) -> Clock: ...

    # Starting agents.

    def offer(self, directory: Path) -> Offer: ...

    def agent_version(self, profile: str, directory: Path) -> Version: ...

    def version_warning(self, record: AgentRecord) -> str | None:
        """What to say if this agent runs a version that is known to be unsafe."""

    def describe_image(self, reference: str) -> str:
        """Its digest and size, or why those are unknown, and what differs in a container."""

    def names_for(self, name: str | None, task: str, agents: list[str | None], directory: Path) -> list[str]:
        """One for each agent. With no `name` they are free ones, from the first words of the task."""

    def complete(self, kind: Completing, typed: str, directory: Path) -> list[str]:
        """What that may become, the likeliest first."""

    def preview(self, request: NewAgent) -> Preview: ...

    def create(self, requests: list[NewAgent], progress: Progress) -> Iterator[Agent]:
        """Checks all first, so that a mistake in one starts none. Gives each once it runs."""

    def card(self, requests: list[NewAgent]) -> list[CardEntry]:
        """What these tasks need beyond the defaults, with the answers so far. Their names do not count."""

    def answer_card(self, directory: Path, entries: list[CardEntry]) -> list[str]:
        """Remembers their answers for the project. Returns what running agents cannot be given at once."""

    def trust(self, directory: Path) -> Path:
        """Accepts the project's settings file as it is now, and returns its path."""

    # Stopping and removing them.

    def stop(self, agent: Agent) -> None: ...

    def resume(self, agent: Agent) -> Agent: ...

    def remove(self, agent: Agent) -> Removed: ...

    def list_trashed(self) -> list[Agent]: ...

    def tidy_trash(self, *, early: bool = False) -> Trash:
        """Deletes what has expired, or with `early` all that will, and measures the rest."""

    def find_trashed(self, reference: str, directory: Path, older: int = 0) -> Agent: ...

    def restore(self, reference: str, directory: Path, older: int = 0) -> Agent:
        """The one of that name that was removed last, or `older` places before it."""

    def restore_trashed(self, agent: Agent) -> Agent: ...

    def delete_trashed(self, agent: Agent, accepted: list[str] | None) -> list[str]:
        """Refuses if more would be lost than is `accepted`; None accepts anything. Returns what was lost."""

    # What an agent may do.

    def answer(
        self, agent: Agent, request_id: Key, *, allow: bool, scope: Scope, target: str | None = None
    ) -> None:
        """`target` is one of the request's choices."""

    def resolve_target(self, agent: Agent, kind: AccessKind, text: str) -> str:
        """A path or a host as the user typed it, in the form that grants have."""

    def allow(self, agent: Agent, kind: AccessKind, target: str, scope: Scope) -> None: ...

    def revoke(self, agent: Agent, kind: AccessKind, target: str) -> None: ...

    def add_repository(self, agent: Agent, directory: Path, progress: Progress) -> AgentRecord:
        """Gives it a worktree of the repository there, in which the calls that are held there go on.

        Returns its record for that repository.
        """

    def home(self, agent: Agent) -> Home: ...

    # Its terminal.

    def connect(self, key: Key, *, for_typing: bool = False) -> socket.socket:
        """To the agent's runner, for terminals and commands. Raises NotRunning, or is closed at once.

        One `for_typing` is closed if the link stalls, and what was on its way is dropped.
        """

    def connect_port(self, key: Key, inside: int) -> socket.socket:
        """To a forwarded port of the agent's. It carries whatever that speaks, and no frames."""

    def screen_text(self, agent: Agent, *, history: bool) -> str: ...

    def last_screen(self, agent: Agent) -> LastScreen:
        """What an agent that has ended left behind."""

    def send_text(self, agent: Agent, text: str, *, enter: bool, keys: bool = False) -> None:
        """It arrives, or this fails. At the agent's own prompt only a single key goes, or else `keys`."""

    def queue_message(
        self, agent: Agent, text: str, *, own_words: bool = False, message_id: str | None = None
    ) -> bool:
        """It is sent once the agent is at rest; if that is stopped, after it is resumed.

        Only the user's `own_words` may go to a shell, or to a program whose state is a guess.
        A call that was cut off can be repeated with the same `message_id`. Returns False if that had arrived.
        """

    def mark_seen(self, agent: Agent) -> None:
        """The user is looking at it, so `done` becomes `idle`."""

    def unblock(self, agent: Agent) -> None:
        """Allows what `agent` is marked as blocked on, and tells it to try again. It may be stopped."""

    def dismiss_blocked(self, agent: Agent) -> None:
        """The user has seen the marks that `agent` has."""

    def open_shell(self, agent: Agent) -> int:
        """Returns the number of its terminal."""

    def close_shell(self, agent: Agent, terminal: int) -> None: ...

    def upload(self, agent: Agent, name: str, content: bytes) -> Path:
        """Returns where the agent can read it."""

    def set_colors(self, colors: Colors) -> None:
        """What agents are told of the terminal's colours before a pane shows them."""

    # Its trace.

    def trace(self, agent: Agent, *, follow: bool = False) -> Iterator[Event]:
        """With `follow`, each event once it has ended, until the agent does."""

    def trace_window(self, agents: list[Agent], query: Query) -> list[Entry]: ...

    def namespaces(self, agent: Agent) -> list[Namespace]:
        """Those that its programs run in; none once it has ended."""

    # Its work.

    def review(self, agent: Agent, *, into: str | None = None, committed_only: bool = False) -> Review:
        """What a landing with these options would bring now."""

    def show_review(
        self, agent: Agent, *, into: str | None = None, committed_only: bool = False, fresh: bool = True
    ) -> Reviewed:
        """A review for the user's eyes: from now on, it is the change that lands.

        Unless `fresh`, it builds on the runner's last look, which is the one in the agent's status.
        """

    def review_checkpoint(self, agent: Agent, number: int) -> Review: ...

    def patch(self, agent: Agent, review: Review, change: FileChange | None = None) -> Iterator[bytes]:
        """Of one file, or of all. It comes in pieces of any size, since it can be far larger than memory."""

    def review_against(self, agent: Agent, other: Agent) -> Review:
        """The difference from the other's work to this one's, committed or not."""

    def patch_against(
        self, agent: Agent, other: Agent, review: Review, change: FileChange | None = None
    ) -> Iterator[bytes]:
        """As `patch`, for what `review_against` gave."""

    def evidence(self, agent: Agent, review: Review) -> Evidence: ...

    def memory_additions(self, agent: Agent) -> tuple[str, ...]:
        """The files of the user's memory to which the agent has something to add."""

    def show_memory(self, agent: Agent) -> list[Learned]: ...

    def settle_memory(self, agent: Agent, *, keep: bool, seen: list[Learned] | None = None) -> list[Learned]:
        """Keeps or drops `seen`, or else what `show_memory` gave last. Returns that."""

    def run_check(
        self, agent: Agent, review: Review, progress: Progress, command: str | None = None
    ) -> Check:
        """`progress` gets the lines of its output. `command` takes the place of the project's."""

    def check_warning(self, agent: Agent, review: Review) -> str | None:
        """What to say before landing this, unless the project has no check or it has passed on this."""

    def land(
        self,
        agent: Agent,
        terms: Terms,
        *,
        push: bool = False,
        pull_request: bool = False,
        seen: Review | None = None,
    ) -> list[str]:
        """Lands what `seen` shows, or else what was shown last. Returns what to say. Raises HookRefused.

        It merges, unless it is to `push`, or to push and open a `pull_request`.
        """

    def ways_to_land(self, agent: Agent, review: Review, *, into: str | None = None) -> Ways:
        """`into` is as for that review."""

    def update_pull_requests(self, agents: list[Agent]) -> None:
        """Has the forge asked about those whose turn it is, without waiting. So does a subscription."""

    def show_feedback(self, agent: Agent) -> Feedback: ...

    def send_feedback(self, agent: Agent, seen: list[Remark] | None, skipped: list[int]) -> int:
        """Queues `seen`, or else what was shown last. `skipped` counts from 1. Returns how many went."""

    def checkpoints(self, agent: Agent) -> list[Checkpoint]: ...

    def roll_back(self, agent: Agent, number: int) -> RolledBack: ...

    def update_ended(self, agents: list[Agent]) -> None:
        """Brings the summaries of their work up to date, since no runner does that for them."""

    # The user's notes on its work.

    def notes(self, agent: Agent) -> Notes: ...

    def mark_viewed(self, agent: Agent, path: str, version: str) -> Notes: ...

    def replace_comment(self, agent: Agent, old: Comment | None, new: Comment | None) -> Notes: ...

    def send_comments(self, agent: Agent) -> int:
        """Returns how many there were."""

    def ask_to_rebase(self, agent: Agent, review: Review) -> None: ...

    def take_back_messages(self, agent: Agent) -> str:
        """The text of those that have not been delivered."""

    # Running agents for another machine, which has their repository.

    def reserve(self, place: Place, name: str, memory: int, progress: Progress) -> None:
        """Comes before all other calls for a new agent. A cluster makes its pod."""

    def release(self, place: Place) -> None:
        """Undoes `reserve`, unless it has come to `create`."""

    def stay_up(self) -> None:
        """A pod whose agent has ended lasts for a few seconds more."""

    def open_project(self, place: Place, kit: Kit) -> Path:
        """Makes an empty copy of the repository unless there is one. Returns its directory."""

    def take_answers(self, directory: Path, answers: Answers) -> None:
        """In place of those that a pod has for that copy."""

    def known_commits(self, place: Place, commits: list[str]) -> list[str]: ...

    def open_intake(self, place: Place, shallow: list[str]) -> socket.socket:
        """It takes one git pack, and answers with a zero byte or else a complaint."""

    def set_ref(self, place: Place, ref: str, commit: str) -> None: ...

    def check_out(self, place: Place, commit: str, trusted: str | None) -> None:
        """`trusted` is as in `Kit`."""

    def describe_work(self, agent: Agent) -> list[WorkThere]:
        """That of its repository, and then that of each submodule."""

    def pack_work(
        self, agent: Agent, wanted: list[str], known: list[str], path: str = "."
    ) -> Iterator[bytes]:
        """A git pack of what the `wanted` objects reach beyond the `known` ones."""

    def take_commit(self, agent: Agent, old: str, new: str) -> None:
        """Moves its branch to a commit of its uncommitted work, unless it has moved on from `old`."""


class Machines(Machine, Protocol):
    """This machine and those that the user has added.

    A call goes where its first argument's `machine` says, and otherwise here. Lists and events cover all.
    """

    def on(self, machine: str | None) -> Machine:
        """For a call that names no agent, such as one about a path."""

    def list_promptly(self) -> Listing:
        """For a person's eyes. A machine that is slower to connect than usual is shown as last heard."""

    def recall_agents(self) -> list[Agent]:
        """Asks no other machine: their agents are as they were last heard."""

    def list_machines(self) -> list[MachineState]:
        """The other ones."""

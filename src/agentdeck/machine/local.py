"""The `Machine` that this process runs on. Its methods are described in `api.machine`.

Each method imports what it needs, so that a command loads only its own part of the program.
"""

from __future__ import annotations

import os
import time
from pathlib import Path
from typing import TYPE_CHECKING

from agentdeck.api.errors import UserError
from agentdeck.api.fleet import Clock
from agentdeck.machine.hosting.calls import Hosting
from agentdeck.machine.review.calls import Reviewing
from agentdeck.store.agent_dir import AgentDir, list_agents

if TYPE_CHECKING:
    import socket
    from collections.abc import Iterator

    from agentdeck.api.agent import Agent, AgentRecord, Consumption, Listing, State
    from agentdeck.api.card import Entry as CardEntry
    from agentdeck.api.home import Home
    from agentdeck.api.machine import Progress
    from agentdeck.api.requests import AccessKind, Scope
    from agentdeck.api.screen import Colors, LastScreen
    from agentdeck.api.tasks import Completing, NewAgent, Offer, Preview, Version
    from agentdeck.api.trace import Entry, Event, Namespace, Query
    from agentdeck.api.trash import Removed, Trash
    from agentdeck.store.trace_queries import Search


class LocalMachine(Reviewing, Hosting):
    def __init__(self) -> None:
        super().__init__()
        self._searches: dict[str, dict[str, Search]] = {}  # by text, then by agent

    # Finding agents, and hearing of them.

    def list_agents(self) -> Listing:
        return list_agents()

    def find_agent(self, reference: str, directory: Path, *, salvage: bool = False) -> Agent:
        from agentdeck.machine.lookup import DamagedRecord, find_agent

        try:
            return find_agent(reference, directory)
        except DamagedRecord as damaged:
            if not salvage:
                raise
            from agentdeck.machine.trash import salvage as salvaging

            salvaging.salvage(damaged.directory)
            return damaged.directory.read()

    def subscribe(self) -> socket.socket:
        from agentdeck.machine.events import subscribe

        return subscribe()

    def wait_for(self, agent: Agent, states: list[State], timeout: float | None) -> None:
        from agentdeck.machine.control import wait_for

        wait_for(agent, states, timeout)

    def measure(self, agents: list[Agent]) -> list[Consumption]:
        from agentdeck.machine.load import measure

        return list(map(measure, agents))

    def clock(self) -> Clock:
        return Clock(time.time(), time.monotonic())

    # Starting agents.

    def offer(self, directory: Path) -> Offer:
        from agentdeck.machine.offer import offer

        return offer(directory)

    def agent_version(self, profile: str, directory: Path) -> Version:
        from agentdeck.machine.offer import agent_version

        return agent_version(profile, directory)

    def version_warning(self, record: AgentRecord) -> str | None:
        from agentdeck.machine.offer import warn_of_version

        return warn_of_version(record)

    def describe_image(self, reference: str) -> str:
        from agentdeck.machine.containers import DIFFERENCES, describe_image

        try:
            return f"{describe_image(reference)}. {DIFFERENCES}" if reference else DIFFERENCES
        except UserError as error:
            return f"{error} {DIFFERENCES}"

    def names_for(self, name: str | None, task: str, agents: list[str | None], directory: Path) -> list[str]:
        from agentdeck.machine.names import check_name, names_for

        if name == "":  # as from an unset variable; it must not pass for no name
            check_name(name)
        return names_for(name, task, agents, directory)

    def complete(self, kind: Completing, typed: str, directory: Path) -> list[str]:
        from agentdeck.machine.completion import complete

        return complete(kind, typed, directory)

    def preview(self, request: NewAgent) -> Preview:
        from agentdeck.machine.preview import preview

        return preview(_at_home(request))

    def create(self, requests: list[NewAgent], progress: Progress) -> Iterator[Agent]:
        from agentdeck.machine.starting import starting_runners

        with starting_runners([request.name for request in requests]) as runners:
            from agentdeck.machine.branches import check_branches
            from agentdeck.machine.create import create_agent, plan_agent
            from agentdeck.machine.groups import grouped

            check_branches(requests)
            plans = grouped([plan_agent(_at_home(request)) for request in requests])
            for warning in dict.fromkeys(warning for plan in plans for warning in plan.warnings):
                progress(warning)
            for plan, runner in zip(plans, runners, strict=True):
                yield create_agent(plan, runner, progress)

    def card(self, requests: list[NewAgent]) -> list[CardEntry]:
        from agentdeck.machine.card.build import joint_card
        from agentdeck.machine.create import project_for

        return joint_card(project_for(_at_home(request)) for request in requests)

    def answer_card(self, directory: Path, entries: list[CardEntry]) -> list[str]:
        from agentdeck.machine.card.answer import answer_card
        from agentdeck.machine.lookup import project_of

        return answer_card(project_of(directory), entries)

    def trust(self, directory: Path) -> Path:
        from agentdeck.config.trust import trust
        from agentdeck.machine.lookup import project_of

        return trust(project_of(directory))

    # Stopping and removing them.

    def stop(self, agent: Agent) -> None:
        from agentdeck.machine.stop import keep_stopped, stop_agent

        stop_agent(agent)
        keep_stopped(agent)

    def resume(self, agent: Agent) -> Agent:
        from agentdeck.machine.resume import resume_agent

        return resume_agent(agent)

    def remove(self, agent: Agent) -> Removed:
        from agentdeck.api.trash import Removed
        from agentdeck.machine.trash.moves import remove_agent

        self._reviewers.pop(agent.key, None)
        return Removed(remove_agent(agent), os.path.lexists(agent.record.worktree))

    def list_trashed(self) -> list[Agent]:
        from agentdeck.machine.trash.places import trashed_agents

        return trashed_agents()

    def tidy_trash(self, *, early: bool = False) -> Trash:
        from agentdeck.machine.trash.expiry import tidy_trash

        return tidy_trash(early=early)

    def find_trashed(self, reference: str, directory: Path, older: int = 0) -> Agent:
        from agentdeck.machine.trash.moves import find_trashed

        return find_trashed(reference, directory, older)

    def restore(self, reference: str, directory: Path, older: int = 0) -> Agent:
        from agentdeck.machine.trash.moves import restore_agent

        return restore_agent(reference, directory, older)

    def restore_trashed(self, agent: Agent) -> Agent:
        from agentdeck.machine.trash.moves import restore_trashed

        return restore_trashed(agent)

    def delete_trashed(self, agent: Agent, accepted: list[str] | None) -> list[str]:
        from agentdeck.machine.trash.expiry import delete_trashed

        return delete_trashed(agent, accepted)

    # What an agent may do.

    def answer(
        self, agent: Agent, request_id: str, *, allow: bool, scope: Scope, target: str | None = None
    ) -> None:
        from agentdeck.api.protocol.control import Answer
        from agentdeck.machine.control import call

        call(agent, Answer(request_id, allow, scope, target))

    def resolve_target(self, agent: Agent, kind: AccessKind, text: str) -> str:
        from agentdeck.api.requests import AccessKind
        from agentdeck.security.policy.hosts import normalise_target
        from agentdeck.security.policy.logins import normalise_login_target

        if kind is AccessKind.CREDENTIAL:
            return normalise_login_target(text)
        if kind is AccessKind.NETWORK:
            return normalise_target(text)
        if not text:
            raise UserError("A path is empty. For the current directory, write a dot.")
        return os.path.realpath(os.path.expanduser(text))

    def allow(self, agent: Agent, kind: AccessKind, target: str, scope: Scope) -> None:
        from agentdeck.api.protocol.control import Allow, AllowAndStore
        from agentdeck.api.requests import Scope
        from agentdeck.machine.control import call

        call(agent, Allow(kind, target) if scope is Scope.AGENT else AllowAndStore(kind, target, scope))

    def revoke(self, agent: Agent, kind: AccessKind, target: str) -> None:
        from agentdeck.api.protocol.control import Revoke
        from agentdeck.machine.control import call

        call(agent, Revoke(kind, target))

    def add_repository(self, agent: Agent, directory: Path, progress: Progress) -> AgentRecord:
        from agentdeck.machine.repositories import add_repository

        return add_repository(agent, directory, progress)

    def home(self, agent: Agent) -> Home:
        from agentdeck.api.home import Home
        from agentdeck.security.sandbox import private_home

        directory = AgentDir.for_key(agent.key).sandbox
        if not (manifest := private_home.read_manifest(directory)):
            raise UserError(f"{agent.record.name} has no private home, as it has no sandbox.")
        return Home(private_home.changes(directory, manifest), manifest.absent, manifest.withheld)

    # Its terminal.

    def connect(self, key: str, *, for_typing: bool = False) -> socket.socket:
        from agentdeck.machine.control import connect

        return connect(AgentDir.for_key(key))

    def connect_port(self, key: str, inside: int) -> socket.socket:
        import socket

        for port in AgentDir.for_key(key).read_status().ports:
            if port.inside == inside:
                connected = socket.create_connection(("127.0.0.1", port.host))
                connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                return connected
        raise UserError(f"The agent does not listen on port {inside}.")

    def screen_text(self, agent: Agent, *, history: bool) -> str:
        from agentdeck.machine.control import read_screen

        return read_screen(agent, history=history)

    def last_screen(self, agent: Agent) -> LastScreen:
        from agentdeck.store import last_screen

        return last_screen.read(AgentDir.for_key(agent.key).last_screen)

    def send_text(self, agent: Agent, text: str, *, enter: bool, keys: bool = False) -> None:
        from agentdeck.api.protocol.control import SendText
        from agentdeck.machine.control import call

        call(agent, SendText(text, enter, keys))

    def queue_message(
        self, agent: Agent, text: str, *, own_words: bool = False, message_id: str | None = None
    ) -> bool:
        from agentdeck.machine.review.notes import queue_message

        return queue_message(agent, text, own_words=own_words, message_id=message_id)

    def mark_seen(self, agent: Agent) -> None:
        from agentdeck.api.protocol.control import Seen
        from agentdeck.machine.control import call

        call(agent, Seen())

    def unblock(self, agent: Agent) -> None:
        from agentdeck.machine.blocked import unblock

        unblock(agent)

    def dismiss_blocked(self, agent: Agent) -> None:
        from agentdeck.machine.blocked import dismiss_blocked

        dismiss_blocked(agent)

    def open_shell(self, agent: Agent) -> int:
        from agentdeck.api.protocol.control import OpenShell, ShellOpened
        from agentdeck.machine.control import call

        reply = call(agent, OpenShell())
        assert isinstance(reply, ShellOpened)
        return reply.terminal

    def close_shell(self, agent: Agent, terminal: int) -> None:
        from agentdeck.api.protocol.terminal import Hangup
        from agentdeck.machine.control import call

        call(agent, Hangup(terminal=terminal))

    def upload(self, agent: Agent, name: str, content: bytes) -> Path:
        from agentdeck.machine.control import upload

        return upload(agent, name, content)

    def set_colors(self, colors: Colors) -> None:
        from agentdeck.store.pane_colors import recall_colors, remember_colors

        if colors != recall_colors():
            remember_colors(colors)

    # Its trace.

    def trace(self, agent: Agent, *, follow: bool = False) -> Iterator[Event]:
        from agentdeck.machine.tracing import follow_trace, read_trace

        return follow_trace(agent) if follow else read_trace(agent)

    def trace_window(self, agents: list[Agent], query: Query) -> list[Entry]:
        from agentdeck.machine.tracing import read_trace_window

        searches = self._searches.pop(query.text, {})  # so that no other thread uses them meanwhile
        entries = read_trace_window(agents, query, searches)
        self._searches = {**dict(list(self._searches.copy().items())[-3:]), query.text: searches}
        return entries

    def namespaces(self, agent: Agent) -> list[Namespace]:
        from agentdeck.machine.tracing import read_namespaces

        return read_namespaces(agent)


def _at_home(request: NewAgent) -> NewAgent:
    """Only this machine knows what a `~` in its path means."""
    from dataclasses import replace

    return replace(request, directory=Path(os.path.expanduser(request.directory)))

"""The life of one agent: its sandbox, its terminal, and the import of its commits."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from functools import lru_cache, partial
from pathlib import Path

from msgspec.structs import replace

from agentdeck.api.agent import NoticeCode, State, Status
from agentdeck.api.errors import UserError
from agentdeck.api.protocol import control
from agentdeck.api.protocol.base import Message
from agentdeck.api.protocol.terminal import AGENT_TERMINAL, Keys, TerminalMessage
from agentdeck.api.requests import Request
from agentdeck.config.load import load_config
from agentdeck.link.peer import Peer
from agentdeck.profiles.catalog import find_profile, user_shell
from agentdeck.profiles.command import InitialInput, launch_for
from agentdeck.profiles.conversations import value_at
from agentdeck.profiles.state_rules import common_screens
from agentdeck.runner.card import AgentCard
from agentdeck.runner.login_sync import LoginWatcher
from agentdeck.runner.own_code import copy_own_code, discard_own_code
from agentdeck.runner.resuming import resume_input
from agentdeck.runner.server import Reply
from agentdeck.runner.session import Hooks, Session
from agentdeck.runner.spec import build_spec
from agentdeck.runner.status.activity import Activity
from agentdeck.runner.status.feed import Feed
from agentdeck.runner.status.notifier import Notifier
from agentdeck.runner.status.usage import UsageMeter
from agentdeck.runner.terminal.messenger import Messenger, is_one_key
from agentdeck.runner.terminal.session import TerminalSession
from agentdeck.runner.terminal.snapshots import ScreenSnapshots
from agentdeck.runner.work.after import After
from agentdeck.runner.work.diff_monitor import DiffMonitor
from agentdeck.runner.work.outbox import Outbox
from agentdeck.runner.work.repositories import Repositories
from agentdeck.runner.work.setup import Setup
from agentdeck.runner.workspaces import binds_of, git_directories_of, open_workspaces
from agentdeck.security.sandbox.backend import Process
from agentdeck.store.agent_dir import AgentDir
from agentdeck.store.predecessor import read_predecessor
from agentdeck.system.linux.logins import arrange_to_outlive_login

COLUMNS, ROWS = 120, 40  # until a pane shows it
_TERMINAL_VARIABLES = {"TERM": "xterm-256color", "COLORTERM": "truecolor"}


def _presses_enter(message: Message) -> bool:
    if isinstance(message, Keys):
        return message.terminal == AGENT_TERMINAL and message.data.endswith(b"\r")
    return isinstance(message, control.SendText) and message.enter


class AgentRunner:
    def __init__(self, directory: AgentDir) -> None:
        self._directory = directory
        self._card = AgentCard(directory, directory.read_record())
        self._record = record = self._card.record
        has_run = directory.feed.exists()  # not told by the trace, which the user may delete
        self._last_run = directory.read_status() if has_run else None
        repo = Path(record.repo)
        self._config = load_config(repo)
        self._profile = find_profile(record.agent, repo)
        workspaces = open_workspaces(directory, record)
        self._workspace = workspaces[0]
        self._workspace.upgrade()
        self._feed = Feed(directory.feed, self._profile)
        spec = build_spec(
            directory,
            record,
            self._config,
            self._profile,
            binds=[*binds_of(workspaces), self._feed.bind],
            read_only=git_directories_of(workspaces),
        )
        hooks = Hooks(
            observe=self._observe,
            status_changed=self._status_changed,
            describe=self._describe,
            stopping=self._stopping,
            recorded=self._card.on_event,
            handle=self._handle,
            peer_left=self._peer_left,
        )
        self._session = session = Session(
            directory, spec, hooks, reload_config=partial(load_config, repo), last_run=self._last_run
        )
        self._sandbox = session.sandbox
        self._redact = lru_cache(maxsize=1)(spec.redactor.redact)
        self._terminals: dict[int, TerminalSession] = {}
        self._last_terminal = AGENT_TERMINAL
        self._shells: set[asyncio.Task[None]] = set()
        self._activity: Activity | None = None
        self._notifier: Notifier | None = None
        self._snapshots = ScreenSnapshots(
            lambda: self._terminals[AGENT_TERMINAL].save(directory.last_screen, history=False)
        )
        private_home = spec.private_home if self._sandbox.confined else None
        self._meter = UsageMeter(self._profile, record, private_home, self._last_run, session.changed)
        self._typing: asyncio.Task[None] | None = None
        self._work = DiffMonitor(directory, workspaces, session)
        self._repositories = Repositories(directory, record, self._profile, session, self._work)
        self._outbox = Outbox(directory, session.changed)
        self._predecessor = read_predecessor(directory)
        self._stand_in: After | Setup | None = None  # until the agent's own program runs
        self._opening = InitialInput(record.prompt)
        self._prompt_to_type: str | None = None

    async def run(self, on_running: Callable[[], None]) -> None:
        """Raises UserError, before `on_running`, if the agent cannot start."""
        if not self._record.scripted and (sentence := arrange_to_outlive_login()):
            self._session.notice(NoticeCode.LOGOUT, sentence)
        async with self._session:
            try:
                self._session.last_status = await self._run_in_sandbox(on_running)
            finally:
                discard_own_code(self._directory.code)  # first: once it shows as ended, its files are others'

    async def _run_in_sandbox(self, on_running: Callable[[], None]) -> Status:
        session = self._session
        with self._logins_in_step():
            if self._last_run:
                self._take_over(self._last_run)
            self._repositories.follow_grants()
            program = self._start_agent()
            self._card.install(session)
            await session.serve()
            on_running()
            await self._repositories.take_up_added()  # while it had no socket to be told on
            self._work.start()
            self._outbox.reload()
            copying = asyncio.create_task(asyncio.to_thread(copy_own_code, self._directory.code))
            common_screens()  # while the file is still this release's
            ended = await session.until_end(program, resumable=True)
        self._repositories.stop_syncing()
        await self._save_work()
        await self._meter.finish()
        await copying
        return self._metered(ended)

    def _logins_in_step(self) -> AbstractContextManager[object]:
        """Once the private home is filled, and before the agent runs."""
        enforcer, spec = self._session.enforcer, self._sandbox.spec
        keyring = enforcer.network.keyring
        if not keyring or not (self._profile.logins or keyring.tokens.issuers):
            return nullcontext()
        own_file = self._directory.path / "logins.json"
        watcher = LoginWatcher(self._profile, spec, own_file, keyring, enforcer.approvals, self._session)
        return closing(watcher)

    def _describe(self, request: Request) -> Request:
        return self._repositories.with_offer(request)

    def _stopping(self) -> None:
        terminal = self._terminals.get(AGENT_TERMINAL)
        if terminal and terminal.full_screen:  # such a program takes its screen along as it ends
            self._snapshots.close(partial(terminal.save, self._directory.last_screen))

    def _observe(self) -> Status:
        held = self._session.holds_a_call
        observed = self._activity or self._stand_in
        status = observed.observe(held=held) if observed else self._session.status
        if self._outbox.count and self._activity and not self._has_task_to_type:
            at_rest = status.state in (State.IDLE, State.DONE, State.ERROR) and not status.requests
            surely = self._activity.takes_messages and not status.guessed
            self._outbox.offer(self._activity, self._messenger, at_rest=at_rest, surely=surely)
        return replace(self._metered(status), card=self._card.request)

    def _status_changed(self, previous: Status) -> None:
        status = self._session.status
        if self._notifier:
            self._notifier.status_changed(status)
        self._work.status_changed(previous, status)
        self._repositories.follow_grants()
        if status.state.ended:
            for terminal in self._terminals.values():
                terminal.close()
        elif self._prompt_to_type and self._activity and status.state is State.IDLE:
            prompt, self._prompt_to_type = self._prompt_to_type, None
            self._typing = asyncio.create_task(self._type_task(prompt, self._activity))
        elif status.state is not previous.state:
            self._meter.on_turn()
            if status.turn_finished:
                self._meter.on_end_of_turn()

    def _handle(self, peer: Peer, message: Message) -> Reply | Awaitable[Reply]:
        if self._session.status.blocked and _presses_enter(message):  # so the user has seen the marks
            self._session.handle(peer, control.BlockedSeen(self._session.status.blocked[-1].time))
        match message:
            case TerminalMessage(terminal=number):
                if number not in self._terminals:
                    raise UserError("That shell has ended.")
                return self._terminals[number].handle(peer, message)
            case control.SendText(text, enter, keys) if keys or self._takes_as_keys(text, enter):
                self._terminals[AGENT_TERMINAL].type_text(text, enter)
                self._session.publish()
            case control.SendText(text, enter):
                return self._send(text, enter)
            case control.Seen() if self._activity:
                self._activity.mark_seen()
            case control.WorkChanged():
                self._work.look_again()
                self._outbox.reload()
            case control.CardAnswered():
                return self._card.take_answer(self._session)
            case control.RepositoryAdded():
                return self._repositories.take_up_added()
            case control.ReadReview():
                return self._work.last_review()
            case control.OpenShell():
                return control.ShellOpened(self._open_shell())
            case _:
                return self._session.handle(peer, message)
        return None

    def _peer_left(self, peer: Peer) -> None:
        for terminal in self._terminals.values():
            terminal.drop(peer)

    def _take_over(self, last: Status) -> None:
        if self._predecessor or self._workspace.setup_due.exists():  # so the agent has never run
            return
        self._opening, remark = resume_input(self._profile, self._record, self._sandbox, last)
        if remark:
            self._session.notice(NoticeCode.CONVERSATION, remark)

    def _on_output(self) -> None:
        self._session.enforcer.network.activity()
        self._snapshots.on_output()
        self._meter.on_output()

    def _on_feed(self, record: object) -> None:
        if self._activity and isinstance(report := value_at(record, "report"), str):
            self._activity.on_status_report(report.encode())
        self._meter.on_record(record)

    def _metered(self, status: Status) -> Status:
        answer = self._meter.last_answer and self._redact(self._meter.last_answer)
        status = replace(status, work=self._work.work, queued=self._outbox.count, last_answer=answer)
        return replace(status, usage=self._meter.usage, conversation=self._meter.conversation)

    def _takes_as_keys(self, text: str, enter: bool) -> bool:
        """A set-up that has failed asks what to do."""
        return is_one_key(text, enter) or (not self._activity and self._session.status.state is State.ERROR)

    async def _send(self, text: str, enter: bool) -> None:
        if not self._activity:
            raise UserError(
                f"{self._record.name} has not started yet, so nothing was typed."
                " Use --queue to send it afterwards, or --keys to type it all the same."
            )
        await self._messenger.send(text, enter=enter)
        self._session.publish()

    @property
    def _has_task_to_type(self) -> bool:
        return bool(self._prompt_to_type or (self._typing and not self._typing.done()))

    async def _type_task(self, prompt: str, activity: Activity) -> None:
        try:
            await self._messenger.send(prompt, must_show=True)
        except UserError as error:
            activity.fail(f"Its task has not arrived. {error}")

    def _start_agent(self) -> Process | After | Setup:
        record = self._record
        master, slave = self._sandbox.open_pty()
        activity = Activity(self._sandbox, self._profile, master, self._session.changed, self._on_output)
        terminal = self._terminals[AGENT_TERMINAL] = TerminalSession(
            AGENT_TERMINAL, master, COLUMNS, ROWS, activity
        )
        self._messenger = Messenger(record.name, terminal, activity)
        self._notifier = Notifier(record, self._config.notify, terminal)
        activity.read_screen = partial(terminal.text, history=False)
        self._feed.listen(self._on_feed)
        go_on = partial(self._set_up_and_launch, activity)
        if not self._predecessor:
            return go_on(slave)
        self._stand_in = After(
            self._directory, self._predecessor, self._sandbox, terminal, slave, go_on, self._session.changed
        )
        return self._stand_in

    def _set_up_and_launch(self, activity: Activity, slave: int) -> Process | Setup:
        terminal, start = self._terminals[AGENT_TERMINAL], partial(self._launch, activity)
        if not (steps := self._repositories.to_set_up()):
            return start(slave)
        spawn = partial(self._spawn_on, environment={}, at_top=True)
        self._stand_in = Setup(steps, self._sandbox, terminal, slave, spawn, start, self._session.changed)
        return self._stand_in

    def _launch(self, activity: Activity, slave: int) -> Process:
        spec = self._sandbox.spec
        launch = launch_for(
            self._profile, self._record, self._opening, self._feed.directory, spec.environment, spec.seeds
        )
        self._prompt_to_type = None if self._profile.prompt_args else self._opening.prompt
        program = self._spawn_on(slave, launch.argv, launch.environment)
        self._activity = activity
        activity.begin(program.pid)
        return program

    def _open_shell(self) -> int:
        master, slave = self._sandbox.open_pty()
        number = self._last_terminal = self._last_terminal + 1
        terminal = TerminalSession(number, master, COLUMNS, ROWS, None)
        try:
            shell = self._spawn_on(slave, [user_shell()], {})
        except UserError:
            terminal.close()
            raise

        async def close_at_exit() -> None:
            await shell.wait()
            self._terminals.pop(number).close()

        self._terminals[number] = terminal
        self._shells.add(task := asyncio.create_task(close_at_exit()))
        task.add_done_callback(self._shells.discard)
        return number

    def _spawn_on(
        self, slave: int, command: Sequence[str], environment: Mapping[str, str], *, at_top: bool = False
    ) -> Process:
        try:
            return self._sandbox.spawn(
                command,
                (slave, slave, slave),
                terminal=slave,
                environment={**_TERMINAL_VARIABLES, **environment},
                at_top=at_top,
            )
        finally:
            os.close(slave)

    async def _save_work(self) -> None:
        terminal = self._terminals[AGENT_TERMINAL]
        if self._prompt_to_type or (self._typing and self._typing.cancel()):
            self._session.notice(NoticeCode.CONVERSATION, "It ended before its task was sent.")
        terminal.drain()
        self._snapshots.close(partial(terminal.save, self._directory.last_screen))
        await self._repositories.sync()
        await self._work.finish()

"""Starts, resumes, stops and removes agents, in the background."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from agentdeck.api.agent import Agent
from agentdeck.api.tasks import NewAgent
from agentdeck.tui.context import Context
from agentdeck.tui.dialogs.card import open_card
from agentdeck.tui.dialogs.questions import Confirmation
from agentdeck.tui.navigator import Navigator
from agentdeck.tui.state.jobs import Progress
from agentdeck.tui.workspace import Workspace

if TYPE_CHECKING:
    from agentdeck.tui.state.draft import Draft


class LifecycleCommands:
    """The form and the trash are imported on use: the first frame needs neither."""

    def __init__(self, ctx: Context, workspace: Workspace, navigator: Navigator, directory: Path) -> None:
        self._ctx = ctx
        self._workspace = workspace
        self._navigator = navigator
        self._directory = directory
        self._draft: Draft | None = None

    def do_new_task(self) -> None:
        from agentdeck.tui.dialogs.new_task import NewTaskDialog
        from agentdeck.tui.state.draft import Draft

        self._draft = self._draft or Draft(origin=self._directory)
        self._draft.machines = [each.name for each in self._ctx.roster.machines]
        agent = self._navigator.current_agent
        self._draft.follow((agent and _started_from(agent)) or self._directory)
        self._ctx.open_dialog(NewTaskDialog(self._ctx, self._draft, self.start))

    def start(self, draft: "Draft") -> None:
        """Neither outcome takes the keyboard from a user who has gone on typing."""
        ctx, key_count = self._ctx, self._ctx.input.key_count
        self._draft = None

        def show(agents: list[Agent]) -> None:
            if ctx.input.key_count == key_count:
                self._navigator.switch_to(agents[0].key)
            else:
                ctx.inform(f"Started {', '.join(agent.record.name for agent in agents)}.")

        def started(agents: list[Agent]) -> None:
            ctx.roster.rescan(then=partial(show, agents))

        def failed(problem: str) -> None:
            draft.problem = f"Could not start. {problem}"
            self._draft = self._draft or draft
            if ctx.input.key_count == key_count:
                self.do_new_task()
            else:
                ctx.complain(f"{problem}\n{ctx.settings.keymap.show('new_task')} brings the form back.")

        def show_progress(line: str) -> None:
            progress.detail = line  # the spinner's next turn shows it

        progress = Progress(f"Starting {draft.value('name') or 'the agent'}")
        ctx.jobs.run(partial(draft.start, ctx.machine, show_progress), started, failed, progress)

    def do_set_up(self) -> None:
        """Of the project of the agent in view, or else of the one that the dashboard was opened in."""
        request = NewAgent(name="", directory=self._directory)
        if agent := self._navigator.current_agent:
            record = agent.record
            request = NewAgent(
                name="",
                directory=Path(record.repo_there or record.repo),
                agent=record.agent,
                sandbox=record.sandbox,
                machine=agent.machine,
            )
        open_card(self._ctx, request)

    def do_resume_agent(self) -> None:
        if agent := self._workspace.require_agent():
            self._change(self._ctx.machine.resume, agent, "Resuming")

    def do_stop_agent(self) -> None:
        consequence = "All that it started ends too. Its worktree and branch stay."
        self._confirm("Stop", "Stopping", consequence, self._ctx.machine.stop)

    def do_remove_agent(self) -> None:
        consequence = "It is stopped, and goes to the trash with all its work."
        self._confirm("Remove", "Removing", consequence, self._ctx.machine.remove)

    def update_ended(self) -> None:
        """No runner looks at their work, and the user may have merged or pulled while they were elsewhere."""
        if ended := [agent for agent in self._ctx.roster.agents if agent.status.state.ended]:
            self._ctx.jobs.run(partial(self._ctx.machine.update_ended, ended))

    def do_trash(self) -> None:
        from agentdeck.tui.dialogs.trash import open_trash

        open_trash(self._ctx)

    def _confirm(self, verb: str, doing: str, consequence: str, act: Callable[[Agent], object]) -> None:
        if agent := self._workspace.require_agent():
            heading, change = f"{verb} {agent.record.name}?", partial(self._change, act, agent, doing)
            self._ctx.open_dialog(Confirmation(self._ctx, heading, consequence, verb.lower(), change))

    def _change(self, act: Callable[[Agent], object], agent: Agent, doing: str) -> None:
        ctx = self._ctx
        ctx.jobs.run(partial(act, agent), lambda _: ctx.roster.rescan(), label=f"{doing} {agent.record.name}")


def _started_from(agent: Agent) -> Path | None:
    """A directory of this machine. Of another machine's agent, `checkout` is only that machine's word."""
    record = agent.record
    if not agent.machine:
        return Path(record.checkout or record.repo, record.subdirectory)
    return Path(record.repo, record.subdirectory) if record.repo.startswith("/") else None

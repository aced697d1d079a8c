"""For a user who goes away and comes back: follow-ups, the recap, and what was blocked or interrupted."""

import os
from contextlib import suppress
from functools import partial
from pathlib import Path

from agentdeck.api.agent import Agent
from agentdeck.api.recap import describe_news, was_interrupted
from agentdeck.system.paths import state_dir
from agentdeck.tui.context import Context
from agentdeck.tui.dialogs.questions import Confirmation, Consent
from agentdeck.tui.navigator import Navigator
from agentdeck.tui.state.layout import PaneKind
from agentdeck.tui.theme import labels
from agentdeck.tui.workspace import Workspace

_BESIDE_A_MARK = 30  # cells of a pane's border that its corners and the key's hint take


def _last_here_file() -> Path:
    """Its time is when the user last had a dashboard."""
    return state_dir() / "last-here"


def note_presence() -> None:
    with suppress(OSError):
        _last_here_file().touch()


class ReturningCommands:
    def __init__(self, ctx: Context, workspace: Workspace, navigator: Navigator) -> None:
        self._ctx = ctx
        self._workspace = workspace
        self._navigator = navigator
        self._away_since = float("inf")
        self._news = ""

    def greet(self) -> None:
        """The recap is offered and not opened, since it would take keys that are meant for an agent."""
        with suppress(OSError):
            self._away_since = os.stat(_last_here_file()).st_mtime
        note_presence()
        self.tell_news()

    def tell_news(self) -> None:
        """Again once the other machines have been heard."""
        ctx = self._ctx
        if (news := describe_news(ctx.roster.agents, self._away_since)) and news != self._news:
            self._news = news
            ctx.inform(f"Meanwhile: {news}. {ctx.settings.keymap.show('recap')} shows what happened.")

    def do_recap(self) -> None:
        from agentdeck.tui.dialogs.recap import RecapDialog

        self._ctx.dismiss_toast()
        self._ctx.open_dialog(RecapDialog(self._ctx, self._navigator.switch_to, self._unblock, self._resume))

    def do_follow_up(self) -> None:
        from agentdeck.tui.dialogs.writing import TextDialog

        ctx, agent = self._ctx, self._workspace.require_agent()
        if not agent:
            return
        name, when = agent.label, "resumed and at rest" if agent.status.state.ended else "at rest"

        def queued(is_new: bool) -> None:
            ctx.inform(f"Queued for {name}." if is_new else f"{name} got it from the try that was cut off.")

        def queue(text: str) -> None:
            ctx.jobs.run(
                partial(ctx.machine.queue_message, agent, text, own_words=True), queued, lane="messages"
            )

        note = f"It is sent once {name} is {when}."
        if agent.status.queued:
            note += f" It comes after {labels.counted(agent.status.queued, 'queued message')}."
        ctx.open_dialog(
            TextDialog(ctx, f"Follow-up for {name}", queue, note=note, verb="queue", history="message")
        )

    def do_unblock(self) -> None:
        """Only what was shown in full may be allowed, and a pane's border has room for one short mark."""
        agent, pane = self._workspace.require_agent(), self._workspace.focused
        if not agent:
            return
        marks = list(map(labels.blocked_words, agent.status.blocked))
        room = pane.box.width - _BESIDE_A_MARK if pane.content.view is PaneKind.TERMINAL else 0
        is_covered = any(request.held for request in agent.status.requests)
        if not marks or (len(marks) == 1 and len(marks[0]) <= room and not is_covered):
            self._unblock(agent)
            return
        heading, then = f"Allow this for {agent.label}?", partial(self._unblock, agent)
        self._ctx.open_dialog(Consent(self._ctx, heading, "It is then told to try again.", marks, then))

    def do_resume_all(self) -> None:
        ctx = self._ctx
        agents = list(filter(was_interrupted, ctx.roster.agents))
        if not agents:
            key = ctx.settings.keymap.show("resume_agent")
            ctx.inform(f"No agent was interrupted. {key} resumes one that you stopped or landed.")
            return

        def resume() -> None:
            for agent in agents:
                self._resume(agent)

        rows = (f"{agent.label}{', cut off mid-turn' if agent.status.cut_off else ''}" for agent in agents)
        heading = f"Resume {labels.counted(len(agents), 'agent')}?"
        text = "These were running. Those that you stopped or landed are left out."
        ctx.open_dialog(Confirmation(ctx, heading, text, "resume", resume, "\n".join(rows)))

    def _unblock(self, agent: Agent) -> None:
        ctx = self._ctx

        def done(_: None) -> None:
            ctx.roster.rescan()
            asks_again = not all(mark.plain for mark in agent.status.blocked)
            result = "You will be asked again." if asks_again else "Allowed."
            ctx.inform(f"{result} {agent.label} is told to try again.")

        ctx.jobs.run(partial(ctx.machine.unblock, agent), done, label=f"Unblocking {agent.label}")

    def _resume(self, agent: Agent) -> None:
        ctx, name = self._ctx, agent.label
        ctx.jobs.run(
            partial(ctx.machine.resume, agent),
            lambda _: ctx.roster.rescan(),
            lambda problem: ctx.complain(f"{name}: {problem}"),
            label=f"Resuming {name}",
        )

"""What the review pane's keys set going, beyond the pane itself."""

import subprocess
import sys
from dataclasses import dataclass
from functools import partial

from agentdeck.api.agent import Agent
from agentdeck.api.errors import UserError
from agentdeck.api.review import RolledBack
from agentdeck.git.snapshots.checkpoints import list_checkpoints
from agentdeck.machine.review import work as reviewing
from agentdeck.machine.review.check import check_command
from agentdeck.machine.review.notes import ask_to_rebase, send_comments, take_back_messages
from agentdeck.tui.context import Context
from agentdeck.tui.dialogs.base import FactsDialog
from agentdeck.tui.dialogs.picker import Item, Picker
from agentdeck.tui.dialogs.questions import Confirmation
from agentdeck.tui.panes.review.landing import landing_picker
from agentdeck.tui.panes.review.parts import clock, evidence_items
from agentdeck.tui.panes.review.session import ReviewSession, Shown
from agentdeck.tui.state.jobs import Progress
from agentdeck.tui.theme import labels

_CHECK_LINES = 60


@dataclass
class ReviewActions:
    ctx: Context
    session: ReviewSession
    shown: Shown
    unviewed: int

    @property
    def _agent(self) -> Agent:
        return self.session.agent

    def do_land(self) -> None:
        review = self.shown.review
        if self.shown.checkpoint is not None:
            self.do_all_changes()
        elif review.landed or not review.changed:
            self.ctx.inform("There is nothing to land.")
        else:
            self.ctx.open_dialog(landing_picker(self.ctx, self.session, self.shown, self.unviewed))

    def do_send_comments(self) -> None:
        def sent(count: int) -> None:
            self.session.reread_notes()
            told = (
                f"{self._agent.record.name} gets your {labels.counted(count, 'comment')} once it is at rest."
            )
            self.ctx.inform(told if count else "There are no comments to send.")

        self.ctx.jobs.run(partial(send_comments, self._agent), sent)

    def do_ask_rebase(self) -> None:
        def asked(_: None) -> None:
            self.session.reread_notes()
            self.ctx.inform(f"{self._agent.record.name} is asked to rebase once it is at rest.")

        if self.shown.checkpoint is not None:
            self.do_all_changes()
        elif self.shown.review.behind:
            self.ctx.jobs.run(partial(ask_to_rebase, self._agent, self.shown.review), asked)
        else:
            self.ctx.inform(f"It is not behind {self.shown.review.base}.")

    def do_take_back(self) -> None:
        def taken(text: str) -> None:
            self.session.reread_notes()
            self.ctx.copy(text)

        self.ctx.jobs.run(partial(take_back_messages, self._agent), taken)

    def do_run_check(self) -> None:
        jobs, progress = self.ctx.jobs, Progress(f"Checking {self._agent.record.name}")
        if progress not in jobs.shown:
            check = partial(_check, self._agent)
            jobs.run(check, lambda _: self.session.reload(), label=progress, may_abandon=True)

    def do_evidence(self) -> None:
        evidence = self.shown.evidence
        items = evidence_items(evidence, self.ctx.styles)
        sentences = [f"{mark}{command} {end}" for (mark, _), command, end in items]
        own = sentences.pop(0) if evidence.check else None
        output = evidence.check.output.expandtabs().splitlines()[-_CHECK_LINES:] if evidence.check else []
        facts = [
            ("Observed", "\n".join(sentences) or "No test, lint or build command."),
            ("", "Observed means only that: an agent can give any program these names."),
            ("Reached", "\n".join(evidence.hosts) or "No host."),
            ("Granted", "\n".join(evidence.paths) or "No path."),
            ("Your check", own),
            ("Its output", "\n".join(output)),
        ]
        self.ctx.open_dialog(FactsDialog(self.ctx, "Evidence", facts))

    def do_all_changes(self) -> None:
        self.session.show_checkpoint(None)

    def do_checkpoints(self) -> None:
        try:
            found = list_checkpoints(self.shown.reviewer.workspace)
        except (UserError, OSError) as error:
            self.ctx.complain(str(error))
            return
        show = self.session.show_checkpoint
        items = [
            Item(f"{each.number}  {each.label}", clock(each.time), partial(show, each.number))
            for each in found
        ]
        everything = Item("All changes against the base", "", self.do_all_changes)
        self.ctx.open_dialog(Picker(self.ctx, "Checkpoints", [everything, *reversed(items)]))

    def do_roll_back(self) -> None:
        ctx, number = self.ctx, self.shown.checkpoint
        if number is None:
            self.do_checkpoints()
            return

        def done(result: RolledBack) -> None:
            self.do_all_changes()
            undo = f"Rolled back. To undo that, roll back to checkpoint {result.undo}."
            ctx.inform("\n".join([undo, *result.remarks]))

        start = partial(
            ctx.jobs.run, partial(reviewing.roll_back, self._agent, number), done, label="Rolling back"
        )
        text = "The files become as they were then. Commits stay, and the present state is saved first."
        ctx.open_dialog(Confirmation(ctx, f"Roll back to checkpoint {number}?", text, "roll back", start))


def _check(agent: Agent) -> None:
    """In a process of its own, which can build a sandbox and outlives the dashboard."""
    check_command(agent)
    command = [sys.executable, "-I", "-m", "agentdeck", "evidence", "--check", "--json"]
    done = subprocess.run(
        [*command, f"{agent.record.repo}/{agent.record.name}"],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        cwd="/",
        start_new_session=True,
    )
    if not done.stdout:
        raise UserError(done.stderr.decode(errors="replace").rpartition("agentdeck: ")[2].strip())

"""What the review pane's keys set going, beyond the pane itself."""

from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from agentdeck.api.agent import Agent
from agentdeck.api.home import Learned
from agentdeck.api.review import RolledBack
from agentdeck.tui.context import Context
from agentdeck.tui.dialogs.base import FactsDialog
from agentdeck.tui.dialogs.picker import Item, Picker
from agentdeck.tui.dialogs.questions import Confirmation
from agentdeck.tui.panes.review.landing import ask_for_target, ask_how_to_land
from agentdeck.tui.panes.review.memory import MemoryDialog
from agentdeck.tui.panes.review.parts import clock, evidence_items
from agentdeck.tui.panes.review.session import ReviewSession, Shown
from agentdeck.tui.state.jobs import Progress, ignore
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
        elif review.mid_operation:
            self.ctx.inform("The agent is in the middle of a merge or a rebase. Let it finish first.")
        else:
            ask_how_to_land(self.ctx, self.session, self.shown, self.unviewed, self.do_ask_rebase)

    def do_pick_target(self) -> None:
        ask_for_target(self.ctx, self.session, self.shown)

    def do_send_comments(self) -> None:
        def sent(count: int) -> None:
            told = (
                f"{self._agent.record.name} gets your {labels.counted(count, 'comment')} once it is at rest."
            )
            self.ctx.inform(told if count else "There are no comments to send.")

        self.session.edit_notes(partial(self.ctx.machine.send_comments, self._agent), sent)

    def do_ask_rebase(self) -> None:
        def asked(_: None) -> None:
            self.ctx.inform(f"{self._agent.record.name} is asked to rebase once it is at rest.")

        if self.shown.checkpoint is not None:
            self.do_all_changes()
        elif self.shown.review.behind:
            review = replace(self.shown.review, target=None) if self.shown.into else self.shown.review
            self.session.edit_notes(partial(self.ctx.machine.ask_to_rebase, self._agent, review), asked)
        else:
            self.ctx.inform(f"It is not behind {self.shown.review.base}.")

    def do_take_back(self) -> None:
        self.session.edit_notes(partial(self.ctx.machine.take_back_messages, self._agent), self.ctx.copy)

    def do_run_check(self) -> None:
        jobs, progress = self.ctx.jobs, Progress(f"Checking {self._agent.record.name}")
        machine, agent = self.ctx.machine, self._agent

        def check() -> None:
            machine.run_check(agent, machine.review(agent), progress=ignore)

        if progress not in jobs.shown:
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

    def do_memory(self) -> None:
        ctx, key_count = self.ctx, self.ctx.input.key_count

        def show(learned: list[Learned]) -> None:
            if not learned:
                ctx.inform("It has added nothing to its memory.")
            elif ctx.input.key_count == key_count:  # never take the keyboard from one who types
                ctx.open_dialog(MemoryDialog(ctx, self._agent, learned, self.session.reload_evidence))

        ctx.jobs.run(partial(ctx.machine.show_memory, self._agent), show)

    def do_all_changes(self) -> None:
        self.session.show_checkpoint(None)

    def do_checkpoints(self) -> None:
        everything = Item("All changes against the base", "", self.do_all_changes)

        def read() -> list[Item]:
            show = self.session.show_checkpoint
            items = [
                Item(f"{each.number}  {each.label}", clock(each.time), partial(show, each.number))
                for each in self.ctx.machine.checkpoints(self._agent)
            ]
            return [everything, *reversed(items)]

        picker = Picker(self.ctx, "Checkpoints", [everything])
        self.ctx.open_dialog(picker)
        picker.read_items(read)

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
            ctx.jobs.run, partial(ctx.machine.roll_back, self._agent, number), done, label="Rolling back"
        )
        text = "The files become as they were then. Commits stay, and the present state is saved first."
        ctx.open_dialog(Confirmation(ctx, f"Roll back to checkpoint {number}?", text, "roll back", start))

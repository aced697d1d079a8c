"""Asks how to land the change that is shown, and lands exactly that."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from agentdeck.api.errors import HookRefused
from agentdeck.api.review import Review, Terms, short_name
from agentdeck.api.work import name_list, storable
from agentdeck.tui.context import Context
from agentdeck.tui.dialogs.base import FactsDialog, ReadingDialog
from agentdeck.tui.dialogs.picker import Item, Picker
from agentdeck.tui.engine.drawing import Line, tint, wrap
from agentdeck.tui.engine.line_editor import LineEditor
from agentdeck.tui.engine.pens import bold
from agentdeck.tui.keys.actions import Group
from agentdeck.tui.panes.review.session import ReviewSession, Shown
from agentdeck.tui.theme import labels
from agentdeck.tui.theme.badges import summary

_MERGE, _SQUASH, _PULL_REQUEST = "Merge into", "Squash into", "Push, and open a pull request for"


@dataclass(frozen=True)
class _Plan:
    title: str
    review: Review
    way: str
    commit: bool | None
    unviewed: int
    warnings: tuple[str, ...]
    verify: bool = True
    message: str = ""


def landing_picker(ctx: Context, session: ReviewSession, shown: Shown, unviewed: int) -> Picker:
    review = shown.review
    branch = short_name(review.target) if review.target else review.base
    choices: dict[bool | None, str] = {None: ""}
    if review.uncommitted or review.loose_submodules:
        choices = {True: "with the uncommitted work", **({} if review.masked else {False: "commits only"})}

    def ask(plan: _Plan) -> None:
        ctx.open_dialog(_Landing(ctx, session, plan))

    items = []
    for commit, aside in choices.items():
        check = shown.check_warning
        if commit is False and shown.evidence.check and not check:
            check = "Your check passed with the uncommitted work, and has not run without it."
        warnings = tuple(filter(None, (check, shown.carried)))
        for way in (_MERGE, _SQUASH, _PULL_REQUEST):
            plan = _Plan(f"{way} {branch}", review, way, commit, unviewed, warnings)
            items.append(Item(plan.title, aside, partial(ask, plan)))
    return Picker(ctx, f"Land {session.agent.record.name}", items)


class _Landing(ReadingDialog):
    def __init__(self, ctx: Context, session: ReviewSession, plan: _Plan) -> None:
        super().__init__(ctx, f"{plan.title}?")
        self._session, self._plan = session, plan
        self._risky = plan.review.risky(squash=plan.way == _SQUASH)
        self.editor = self._message = LineEditor()
        self.paste(plan.message.encode())

    def key_hints(self) -> Sequence[Line]:
        return [self.hint("accept", "accept these and land" if self._risky else "land"), self.hint("cancel")]

    def footer_actions(self) -> Sequence[str]:
        return "accept", "cancel"

    def text(self, width: int) -> Sequence[Line]:
        styles, plan, review = self.styles, self._plan, self._plan.review
        unviewed = f", {plan.unviewed} not marked as viewed" if plan.unviewed else ""
        files = f"  {labels.counted(len(review.files), 'file')}{unviewed}", styles.muted
        lines: list[Line] = [[*summary(review.in_brief(), styles), files]]
        for warning in plan.warnings if plan.verify else ("Your git hooks will not run.", *plan.warnings):
            lines += [(), *wrap(warning, styles.waiting, width)]
        if self._risky:
            lines += [(), [("These are risky:", bold(styles.error))]]
            for change in self._risky:
                lines += wrap(
                    f"⚑ {change.path}: {change.risks(squash=plan.way == _SQUASH)}", styles.error, width
                )
        if plan.commit is not None:
            fate = "Gets committed" if plan.commit else "Stays in the worktree"
            names = name_list([*review.uncommitted, *review.loose_submodules])
            lines += [(), *wrap(f"{fate}: {names}", styles.waiting, width)]
        return lines

    def body(self, width: int, height: int) -> Sequence[Line]:
        lines = super().body(width, max(height - 2, 1))
        entry = self.field(
            self._message, 2, len(lines) + 2, width - 2, "Commit message, if you want your own"
        )
        return [*lines, (), [(" ", self.styles.text), *tint(entry, self.styles.selection)]]

    def do_next_item(self) -> None:
        self.move_by(1)

    def do_previous_item(self) -> None:
        self.move_by(-1)

    def do_accept(self) -> None:
        ctx, session, plan = (
            self.ctx,
            self._session,
            replace(self._plan, message=self._message.text.strip()),
        )
        if self.corner_label():  # consent covers only names that were shown
            self.do_page_down()
            return
        terms = Terms(
            squash=plan.way == _SQUASH,
            commit=plan.commit,
            message=plan.message or None,
            verify=plan.verify,
            accepted=[storable(change.path) for change in self._risky],
        )

        def attempt() -> list[str] | HookRefused:
            try:
                return ctx.machine.land(
                    session.agent, terms, pull_request=plan.way == _PULL_REQUEST, seen=plan.review
                )
            except HookRefused as refusal:
                return refusal

        def ended(outcome: list[str] | HookRefused) -> None:
            if isinstance(outcome, HookRefused):
                unverified = _Landing(ctx, session, replace(plan, verify=False))
                refused(str(outcome), partial(ctx.open_dialog, unverified))
            else:
                ctx.inform("\n".join(outcome))
                session.reload()

        def refused(problem: str, override: Callable[[], None] | None = None) -> None:
            if Group.REVIEW not in ctx.keyboard_owner.key_groups:  # the user has gone on to something else
                ctx.complain(problem)
            else:
                ctx.open_dialog(_NotLanded(ctx, problem, override))
            session.reload()

        ctx.close_dialog()
        ctx.jobs.run(attempt, ended, refused, f"Landing {session.agent.record.name}")


class _NotLanded(FactsDialog):
    def __init__(self, ctx: Context, problem: str, override: Callable[[], None] | None) -> None:
        super().__init__(ctx, "Not landed", [("Why", problem)])
        self._override = override

    def key_hints(self) -> Sequence[Line]:
        skip = [self.hint("accept", "land without your hooks…")] if self._override else []
        return [*skip, *super().key_hints()]

    def do_accept(self) -> None:
        self.do_cancel()
        if self._override:
            self._override()

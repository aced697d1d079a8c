"""Asks how to land the change that is shown, and lands exactly that."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import partial
from typing import NamedTuple

from agentdeck.api.agent import Agent
from agentdeck.api.errors import HookRefused, RemoteMoved, UserError
from agentdeck.api.pull_requests import Ways
from agentdeck.api.review import Review, Terms
from agentdeck.api.work import name_list, storable
from agentdeck.tui.context import Context
from agentdeck.tui.dialogs.base import FactsDialog, ReadingDialog
from agentdeck.tui.dialogs.picker import Item, Picker
from agentdeck.tui.dialogs.writing import WritingDialog
from agentdeck.tui.engine.drawing import Line, fit, tint, wrap
from agentdeck.tui.engine.pens import bold
from agentdeck.tui.engine.text_editor import TextEditor
from agentdeck.tui.keys.actions import Group
from agentdeck.tui.panes.review.session import ReviewSession, Shown
from agentdeck.tui.theme import labels
from agentdeck.tui.theme.badges import summary

_MESSAGE_ROWS = 8


class _Way(Enum):
    """With what its message is called."""

    MERGE = "Commit message, if you want your own"
    SQUASH = "Commit message"
    PULL_REQUEST = "Title, then the description"
    PUSH = "Message for the uncommitted work"


@dataclass(frozen=True)
class _Plan:
    title: str
    review: Review
    way: _Way
    into: str | None
    commit: bool | None
    unviewed: int
    warnings: tuple[str, ...]
    proposed: str  # the message that it gets unless the user changes it
    verify: bool = True
    message: str | None = None


def ask_how_to_land(
    ctx: Context, session: ReviewSession, shown: Shown, unviewed: int, ask_to_rebase: Callable[[], None]
) -> None:
    agent, review = session.agent, shown.review
    choices: dict[bool | None, str] = {None: ""}
    if review.uncommitted or review.loose_submodules:
        choices = (
            {}
            if review.loose_submodules or any(part.top.left_out for part in review.each)
            else {True: "with the uncommitted work"}
        )
        if review.ahead and not review.masked:
            choices[False] = "commits only"

    def ask(plan: _Plan) -> None:
        ctx.open_dialog(_Landing(ctx, session, plan))

    def read() -> list[Item]:
        ways, items = ctx.machine.ways_to_land(agent, review, into=shown.into), []
        if review.conflicts:
            items.append(Item(f"Ask it to rebase on {review.base}", "it conflicts", ask_to_rebase))
        for commit, aside in choices.items():
            check = shown.check_warning
            if commit is False and shown.evidence.check and not check:
                check = "Your check passed with the uncommitted work, and has not run without it."
            warnings = tuple(filter(None, (check, shown.carried, shown.review.revert_warning)))
            for way, title, message in _offers(agent, review, ways, commit):
                plan = _Plan(title, review, way, shown.into, commit, unviewed, warnings, message)
                items.append(Item(title, aside, partial(ask, plan)))
        if ways.review_first:
            look = partial(session.show_against, ways.review_first)
            items.append(Item(f"Review against {ways.review_first}", "a push would bring more", look))
        if ways.targets:
            items.append(Item("Pick another target…", "", partial(ask_for_target, ctx, session, shown)))
        if not items:
            raise UserError("This cannot land as it is. Have the agent commit its work.")
        return items

    picker = Picker(ctx, f"Land {agent.record.name}", [])
    ctx.open_dialog(picker)
    picker.read_items(read)


def _offers(agent: Agent, review: Review, ways: Ways, commit: bool | None) -> Iterator[tuple[_Way, str, str]]:
    """Each with its title and its message."""
    message, request = ways.commit_message if commit else "", agent.pull_request
    if request and request.is_open and ways.push_to:
        yield _Way.PUSH, f"Push to pull request {request.label}", message
    if ways.merge_into and not (review.conflicts or review.unmergeable):
        yield _Way.MERGE, f"Merge into {ways.merge_into}", message
        yield _Way.SQUASH, f"Squash into {ways.merge_into}", ways.squash_message
    if ways.pull_request_for:
        yield _Way.PULL_REQUEST, f"Open a pull request for {ways.pull_request_for}", ways.description
    if ways.push_to and not (request and request.is_open):
        yield _Way.PUSH, f"Push to {ways.push_to}", message


def ask_for_target(ctx: Context, session: ReviewSession, shown: Shown) -> None:
    """The review then shows what that branch would get, since what lands is what was shown."""

    def read() -> list[Item]:
        targets = ctx.machine.ways_to_land(session.agent, shown.review, into=shown.into).targets
        return [Item(target, "", partial(session.show_against, target)) for target in targets]

    picker = Picker(ctx, "Review against, and land on", [])
    ctx.open_dialog(picker)
    picker.read_items(read)


class _Landing(WritingDialog, ReadingDialog):
    WIDTH = 80

    def __init__(self, ctx: Context, session: ReviewSession, plan: _Plan) -> None:
        super().__init__(ctx, f"{plan.title}?", history="landing")
        self._session, self._plan = session, plan
        self._risky = plan.review.risky(squash=plan.way is _Way.SQUASH)
        self._message = TextEditor(plan.proposed if plan.message is None else plan.message)
        self._message.move_to_end_of_first_line()  # the title is what to see first
        if plan.way is not _Way.PUSH or plan.commit:
            self.editor = self._message

    def key_hints(self) -> Sequence[Line]:
        verb = "push" if self._plan.way in (_Way.PUSH, _Way.PULL_REQUEST) else "land"
        accept = self.accept_hint(f"accept these and {verb}" if self._risky else verb)
        return [accept, *self.writing_hints(), self.hint("cancel")]

    def footer_actions(self) -> Sequence[str]:
        return "accept", "cancel"

    def text(self, width: int) -> Sequence[Line]:
        styles, plan, review = self.styles, self._plan, self._plan.review
        unviewed = f", {plan.unviewed} not marked as viewed" if plan.unviewed else ""
        files = f"  {labels.counted(len(review.files), 'file')}{unviewed}", styles.muted
        lines: list[Line] = [[*summary(review.in_brief(), styles), files]]
        if others := [part.prefix.rstrip("/") for part in review.parts[1:] if part.changed]:
            lines += wrap(f"That includes its work in {name_list(others)}.", styles.text, width)
        for warning in plan.warnings if plan.verify else ("Your git hooks will not run.", *plan.warnings):
            lines += [(), *wrap(warning, styles.waiting, width)]
        if self._risky:
            lines += [(), [("These are risky:", bold(styles.error))]]
            for change in self._risky:
                lines += wrap(
                    f"⚑ {change.path}: {change.risks(squash=plan.way is _Way.SQUASH)}", styles.error, width
                )
        if plan.commit is not None:
            fate = "Gets committed" if plan.commit else "Stays in the worktree"
            names = name_list([*review.uncommitted, *review.loose_submodules])
            lines += [(), *wrap(f"{fate}: {names}", styles.waiting, width)]
        return lines

    def body(self, width: int, height: int) -> Sequence[Line]:
        if not self.writing:
            return super().body(width, height)
        styles, space = self.styles, (" ", self.styles.text)
        needed = self._message.height_at(width - 2)
        rows = max(
            min(needed, max(height - 2 - len(self.text(width - 2)), min(_MESSAGE_ROWS, height // 3))), 1
        )
        lines = super().body(width, max(height - 2 - rows, 1))
        hidden = [(f"{needed} lines ", styles.muted)] if needed > rows else []
        label = fit([space, (self._plan.way.value, styles.muted)], width, hidden)
        entry = self.text_field(self._message, 2, len(lines) + 3, width - 2, rows)
        return [*lines, (), label, *([space, *tint(row, styles.selection)] for row in entry)]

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
        if self.has_unread and (self.on_screen or self._risky):  # with no risk, Enter may be typed ahead
            self.read_on()
            return
        if plan.message and plan.message != plan.proposed:  # a refusal must not cost it
            self.remember(plan.message)
        opens = plan.way is _Way.PULL_REQUEST
        # The proposed message is for the uncommitted work, and a merge commit must not get it too.
        is_own = plan.way is _Way.SQUASH or plan.message != plan.proposed
        terms = Terms(
            squash=plan.way is _Way.SQUASH,
            into=plan.into,
            commit=plan.commit,
            message=plan.message if is_own and not opens else None,
            description=plan.message if opens else None,
            verify=plan.verify,
            accepted=[storable(change.path) for change in self._risky],
        )

        def attempt() -> list[str] | UserError:
            try:
                return ctx.machine.land(
                    session.agent, terms, push=plan.way is _Way.PUSH, pull_request=opens, seen=plan.review
                )
            except (HookRefused, RemoteMoved) as refusal:
                return refusal

        def ended(outcome: list[str] | UserError) -> None:
            if isinstance(outcome, HookRefused):
                unverified = _Landing(ctx, session, replace(plan, verify=False))
                refused(
                    str(outcome), _WayOn("land without your hooks…", partial(ctx.open_dialog, unverified))
                )
            elif isinstance(outcome, UserError):
                refused(str(outcome), _WayOn("ask the agent to merge", ask_to_merge))
            else:
                ctx.inform("\n".join(outcome))
                session.reload()

        def ask_to_merge() -> None:
            told = f"{session.agent.record.name} is asked to merge once it is at rest."
            ask = partial(ctx.machine.ask_to_rebase, session.agent, plan.review)
            session.edit_notes(ask, lambda _: ctx.inform(told))

        def refused(problem: str, way_on: _WayOn | None = None) -> None:
            if Group.REVIEW not in ctx.keyboard_owner.key_groups:  # the user has gone on to something else
                ctx.complain(problem)
            else:
                ctx.open_dialog(_NotLanded(ctx, problem, way_on))
            session.reload()

        ctx.close_dialog()
        ctx.jobs.run(attempt, ended, refused, f"Landing {session.agent.record.name}")


class _WayOn(NamedTuple):
    label: str
    take: Callable[[], None]


class _NotLanded(FactsDialog):
    def __init__(self, ctx: Context, problem: str, way_on: _WayOn | None) -> None:
        super().__init__(ctx, "Not landed", [("Why", problem)])
        self._way_on = way_on

    def key_hints(self) -> Sequence[Line]:
        offer = [self.hint("accept", self._way_on.label)] if self._way_on else []
        return [*offer, *super().key_hints()]

    def do_accept(self) -> None:
        self.do_cancel()
        if self._way_on:
            self._way_on.take()

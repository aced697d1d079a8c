"""Asks how to land the state that is shown, and lands exactly that."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from agentdeck.deck.landing import land
from agentdeck.git.landing import Terms
from agentdeck.git.review import Review, short_name
from agentdeck.model.work import name_list, storable
from agentdeck.tui import labels
from agentdeck.tui.actions import Group
from agentdeck.tui.dialogs.base import ReadingDialog
from agentdeck.tui.dialogs.facts import FactsDialog
from agentdeck.tui.dialogs.picker import Item, Picker
from agentdeck.tui.drawing import Line, tint, wrap
from agentdeck.tui.line_editor import LineEditor
from agentdeck.tui.look import bold
from agentdeck.tui.review.badges import summary
from agentdeck.tui.review.session import ReviewSession

if TYPE_CHECKING:
    from agentdeck.tui.app import Dashboard

_MERGE, _SQUASH, _PULL_REQUEST = "Merge into", "Squash into", "Push, and open a pull request for"


def landing_picker(deck: "Dashboard", session: ReviewSession, review: Review, unviewed: int) -> Picker:
    branch = short_name(review.target) if review.target else review.base
    choices: dict[bool | None, str] = {None: ""}
    if review.uncommitted or review.loose_submodules:
        choices = {True: "with the uncommitted work", **({} if review.masked else {False: "commits only"})}
    items = []
    for commit, aside in choices.items():
        for way in (_MERGE, _SQUASH, _PULL_REQUEST):
            title = f"{way} {branch}"
            dialog = partial(_Landing, deck, title, session, review, way, commit, unviewed)
            items.append(Item(title, aside, partial(lambda make: deck.open_dialog(make()), dialog)))
    return Picker(deck, f"Land {session.agent.record.name}", items)


class _Landing(ReadingDialog):
    def __init__(
        self,
        deck: "Dashboard",
        title: str,
        session: ReviewSession,
        review: Review,
        way: str,
        commit: bool | None,
        unviewed: int,
    ) -> None:
        super().__init__(deck, f"{title}?")
        self._session, self._review, self._way, self._commit = session, review, way, commit
        self._unviewed = unviewed
        self.editor = self._message = LineEditor()

    def key_hints(self) -> Sequence[Line]:
        return [
            self.hint("accept", "accept these and land" if self._review.risky else "land"),
            self.hint("cancel"),
        ]

    def footer_actions(self) -> Sequence[str]:
        return "accept", "cancel"

    def text(self, width: int) -> Sequence[Line]:
        look, review = self.look, self._review
        unviewed = f", {self._unviewed} not marked as viewed" * bool(self._unviewed)
        files = f"  {labels.counted(len(review.files), 'file')}{unviewed}", look.muted
        lines: list[Line] = [[*summary(review.in_brief(), look), files]]
        if review.risky:
            lines += [(), [("These can run on your machine later:", bold(look.error))]]
            for change in review.risky:
                lines += wrap(f"⚑ {change.path}: {change.risk}", look.error, width)
        if self._commit is not None:
            fate = "Gets committed" if self._commit else "Stays in the worktree"
            names = name_list([*review.uncommitted, *review.loose_submodules])
            lines += [(), *wrap(f"{fate}: {names}", look.waiting, width)]
        return lines

    def body(self, width: int, height: int) -> Sequence[Line]:
        lines = super().body(width, max(height - 2, 1))
        entry = self.field(
            self._message, 2, len(lines) + 2, width - 2, "Commit message, if you want your own"
        )
        return [*lines, (), [(" ", self.look.text), *tint(entry, self.look.selection)]]

    def do_next_item(self) -> None:
        self.move_by(1)

    def do_previous_item(self) -> None:
        self.move_by(-1)

    def do_accept(self) -> None:
        deck, session, review = self.deck, self._session, self._review
        if self.corner_label():  # consent covers only names that were shown
            self.do_page_down()
            return
        terms = Terms(
            squash=self._way == _SQUASH,
            commit=self._commit,
            message=self._message.text.strip() or None,
            accepted=[storable(change.path) for change in review.risky],
        )

        def landed(said: list[str]) -> None:
            deck.inform("\n".join(said))
            session.reload()

        def refused(problem: str) -> None:
            if Group.REVIEW not in deck.keyboard_owner.key_groups:  # the user has gone on to something else
                deck.complain(problem)
            else:
                deck.open_dialog(FactsDialog(deck, "Not landed", [("Why", problem)]))
            session.reload()

        deck.close_dialog()
        work = partial(
            land, session.agent, terms, pull_request=self._way == _PULL_REQUEST, state=review.snapshots
        )
        deck.jobs.run(work, landed, refused, f"Landing {session.agent.record.name}")

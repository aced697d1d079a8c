"""Moves the branches of a landing, one in each of the task's repositories: all of them, or none.

Git has no transaction that spans repositories, so each move is written down before the first is made.
After a failure or a kill, `conclude` reads that. If no branch has moved, it takes back the files that git
had begun to write. If one has, the landing counts as begun, and the others follow. If one of those cannot,
the moved ones go back. A branch never goes back once something has been committed on it, or it was pushed.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from enum import Enum, auto
from pathlib import Path

from msgspec import Struct

from agentdeck.api.errors import UserError
from agentdeck.api.review import short_name
from agentdeck.api.text import printable
from agentdeck.git.branch import is_being_rebased
from agentdeck.git.command import Git, GitError
from agentdeck.git.layout import Checkout
from agentdeck.git.locks import clear_stale_locks, exclusive
from agentdeck.git.merge.fast_forward import fast_forward, take_back
from agentdeck.git.repository import discover
from agentdeck.git.sync.advance import is_mid_operation
from agentdeck.system.documents import UnreadableDocument, read_document, write_document

_FORMAT = 1


class Move(Struct, frozen=True):
    target: str
    old: str
    new: str
    tip: str  # of the work


class Outcome(Enum):
    NOT_LANDED = auto()
    LANDED = auto()
    SPLIT = auto()  # the user has gone on in the repositories on both sides


class Mover:
    """For one repository. `repo` is the user's main checkout of it."""

    def __init__(self, checkout: Checkout, repo: Path) -> None:
        self.checkout, self.repo = checkout, repo
        self.record = checkout.state / "landing.json"  # exists until the landing is concluded
        self._git = checkout.repository_git

    def checkout_of(self, target: str) -> Git | None:
        """The user's checkout that is on the branch, if one is."""
        common, name = self.checkout.common_dir, short_name(target)
        if is_being_rebased(common, target):
            raise UserError(f"{name} is being rebased. Finish that first.")
        for number, facts in enumerate(self._git.worktrees()):
            path = Path(facts[0].removeprefix("worktree ")) if number else self.repo
            if f"branch {target}" not in facts or not path.is_dir():
                continue
            if any(fact.startswith("locked in use by agentdeck/") for fact in facts):
                raise UserError(f"{name} is checked out in an agent's worktree, {printable(str(path))}.")
            found = discover(path)
            if is_mid_operation(found.git_dir):
                raise UserError(
                    f"A merge or a rebase is under way in {printable(str(path))}. Finish that first."
                )
            return Git(found.git_dir, found.checkout) if found.checkout else None
        return None

    def unconcluded(self) -> Move | None:
        with suppress(FileNotFoundError, UnreadableDocument):
            return read_document(self.record, Move, version=_FORMAT)
        return None

    def make(self, move: Move) -> None:
        reason = f"merge {self.checkout.branch}"
        if place := self.checkout_of(move.target):
            fast_forward(place, move.target, move.new, reason)
        else:
            self._git.update_refs([f"update {move.target} {move.new} {move.old}"], reason)

    def is_made(self, move: Move) -> bool:
        now = self._tip(move)
        return bool(now and self._git.is_ancestor(move.new, now))

    def can_be_made(self, move: Move) -> bool:
        return self._tip(move) == move.old

    def can_be_undone(self, move: Move) -> bool:
        pushed = ("for-each-ref", "--count=1", f"--contains={move.new}", "refs/remotes")
        return self._tip(move) == move.new and not self._git(*pushed)

    def undo(self, move: Move) -> None:
        self.checkout_of(move.target)  # first, since it may refuse
        self._git.update_refs([f"update {move.target} {move.old} {move.new}"], "agentdeck: not landed")
        self.take_back_files(move)

    def take_back_files(self, move: Move) -> None:
        if (now := self._tip(move)) and (place := self.checkout_of(move.target)):
            take_back(place, move.old, move.new, now, self.checkout.state / "landing.index")

    def note_landed(self, move: Move) -> None:
        checkout = self.checkout
        self._git.update_refs(
            [f"update {checkout.landed_tip} {move.tip}", f"update {checkout.landed_as} {move.new}"]
        )
        self.record.unlink()

    def _tip(self, move: Move) -> str | None:
        """None also if a gc has taken the move's commits."""
        is_whole = all(map(self._git.commit_of, (move.old, move.new, move.tip)))
        return self._git.commit_of(move.target) if is_whole else None


@contextmanager
def taking_turns(movers: Sequence[Mover]) -> Iterator[None]:
    """The lock on a repository itself is taken by every sync, so its object store stands in."""
    with ExitStack() as locks:
        for common_dir in sorted({mover.checkout.common_dir for mover in movers}):  # one order for all
            locks.enter_context(exclusive(common_dir / "objects"))
        yield


def move_together(moves: dict[Mover, Move]) -> None:
    """Call it while `taking_turns`."""
    try:
        for mover, move in moves.items():
            write_document(mover.record, move, version=_FORMAT)
        for mover, move in moves.items():
            mover.make(move)
    except BaseException as error:
        outcome = None
        with suppress(GitError, UserError, OSError):  # then the next landing tries again
            outcome = conclude(list(moves))
        if outcome is Outcome.SPLIT:
            raise UserError(SPLIT) from error
        if outcome is not Outcome.LANDED or not isinstance(error, Exception):
            raise
        return
    with suppress(GitError, OSError):  # it has landed, and the next landing notes that
        for mover, move in moves.items():
            mover.note_landed(move)


SPLIT = (
    "A landing was cut short between two repositories, and their branches have moved on since. "
    "So only a part of the work has landed. Review the rest, and land it."
)


def conclude(movers: Sequence[Mover]) -> Outcome | None:
    """None if no landing was left unfinished. Call it while `taking_turns`."""
    moves = {mover: move for mover in movers if (move := mover.unconcluded())}
    if not moves:
        return None
    clear_stale_locks()

    def made() -> list[Mover]:
        return [mover for mover, move in moves.items() if mover.is_made(move)]

    begun = made()
    if rest := [mover for mover in moves if mover not in begun]:
        with suppress(GitError, UserError, OSError):
            if begun and all(mover.can_be_made(moves[mover]) for mover in rest):
                for mover in rest:
                    mover.take_back_files(moves[mover])
                    mover.make(moves[mover])
        begun = made()
    if len(begun) < len(moves) and all(mover.can_be_undone(moves[mover]) for mover in begun):
        while begun:
            mover = begun.pop()
            mover.undo(moves[mover])
    for mover in rest:
        if mover not in begun:
            mover.take_back_files(moves[mover])
    for mover in moves.keys() - set(begun):
        mover.record.unlink()
    for mover in begun:
        mover.note_landed(moves[mover])
    return Outcome.LANDED if len(begun) == len(moves) else Outcome.SPLIT if begun else Outcome.NOT_LANDED

"""A directory with copies of some of a repository's objects, as packs. Only the host writes to it."""

import os
from collections.abc import Collection, Iterable
from pathlib import Path

from agentdeck.api.text import git_quoted
from agentdeck.git.command import LONG_TIMEOUT, Git, GitError, lines, revision_range
from agentdeck.git.layout import Checkout

HEADS = ("HEAD", "ORIG_HEAD", "MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD", "FETCH_HEAD")
# The deltas that the repository has are reused, and no time goes into finding new ones.
_PACK = ("pack-objects", "--quiet", "--non-empty", "--window=0", "--delta-base-offset", "--missing=allow-any")
_LIST = ("rev-list", "--single-worktree", "--objects", "--no-object-names", "--missing=allow-any")
_PARTS = (".pack", ".rev", ".promisor", ".idx")  # git finds a pack by its index, so that comes last


class Packs:
    def __init__(self, checkout: Checkout, top: Path) -> None:
        self.checkout = checkout
        self.top = top
        self._directory = top / "objects/pack"

    def create(self) -> None:
        # One level at a time: an agent that has gone to the trash meanwhile must not reappear.
        for directory in (self.top, self._directory.parent, self._directory):
            directory.mkdir(exist_ok=True)

    def git(self, *arguments: str, input: str) -> str:
        """Sees these objects and the repository's, and writes only here."""
        places = {
            "GIT_OBJECT_DIRECTORY": str(self._directory.parent),
            "GIT_ALTERNATE_OBJECT_DIRECTORIES": git_quoted(str(self.checkout.common_dir / "objects")),
        }
        return self.checkout.repository_git(*arguments, input=input, environment=places, timeout=LONG_TIMEOUT)

    def names(self) -> list[str]:
        return sorted(path.stem for path in self._directory.glob("pack-*.idx"))

    def add_history(self, tips: Collection[str], known: Collection[str]) -> list[str]:
        """Copies what `tips` reach beyond `known`. Returns the names of the new packs."""
        try:
            return self._pack(revision_range(tips, known), "--revs") if tips else []
        except GitError as error:
            if error.killed or not self.checkout.record.partial:
                raise
        # A treeless clone: git can list a history that lacks trees, but not pack it in one step.
        return self._pack(lines(objects_beyond(self.checkout.repository_git, tips, known)))

    def add_objects(self, ids: Iterable[str]) -> list[str]:
        """Copies those that the repository has."""
        found = present(self.checkout.repository_git, ids)
        return self._pack(lines(found)) if found else []

    def join(self, names: Collection[str]) -> list[str]:
        joined = self._pack(lines(each for name in names for each in self.objects_in(name)))
        for name in set(names) - set(joined):
            self.remove(name)
        return joined

    def objects_in(self, name: str) -> list[str]:
        with (self._directory / f"{name}.idx").open("rb") as index:
            listing = self.checkout.repository_git("show-index", input=index, timeout=LONG_TIMEOUT)
        return [line.split(" ")[1] for line in listing.splitlines()]

    def link(self, name: str, source: "Packs") -> None:
        """It takes no more space, and lasts however long the source keeps it."""
        for part in _PARTS:
            original, link = (each._directory / (name + part) for each in (source, self))
            if original.exists() and not link.exists():
                os.link(original, link)

    def remove(self, name: str) -> None:
        for part in reversed(_PARTS):
            (self._directory / (name + part)).unlink(missing_ok=True)

    def keep_only(self, names: Collection[str]) -> None:
        """Also clears what a killed git has left."""
        for path in self._directory.iterdir():
            if path.stem not in names:
                path.unlink()

    def _pack(self, wanted: str, *options: str) -> list[str]:
        hashes = self.git(*_PACK, *options, str(self._directory / "pack"), input=wanted).split()
        names = [f"pack-{each}" for each in hashes]
        if self.checkout.record.partial:  # tells git that the remote has whatever is missing
            for name in names:
                (self._directory / f"{name}.promisor").touch()
        return names


def present(git: Git, revisions: Iterable[str]) -> set[str]:
    wanted = list(set(revisions))
    answers = (
        git("cat-file", "--batch-check=%(objectname)", input=lines(wanted)).split("\n") if wanted else []
    )
    return {each for each, answer in zip(wanted, answers, strict=False) if not answer.endswith(" missing")}


def objects_beyond(
    git: Git, tips: Iterable[str], known: Iterable[str], *options: str, index: Path | None = None
) -> list[str]:
    """What `tips` reach and `known` do not. A missing revision is passed over."""
    return git(
        *(*_LIST, "--ignore-missing", *options, "--stdin"),
        input=revision_range(tips, known),
        environment={"GIT_INDEX_FILE": str(index)} if index else None,
        timeout=300.0,
    ).split()

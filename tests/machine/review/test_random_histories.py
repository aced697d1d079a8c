"""Seeded histories on both sides. A landing makes exactly the change that was shown last, or none."""

import os
import random
import time
from collections import Counter

import pytest

from agentdeck.api.errors import UserError
from agentdeck.api.review import Terms
from agentdeck.git.review.patches import open_patch
from agentdeck.machine.lookup import find_agent
from agentdeck.machine.review import work as reviewing
from agentdeck.machine.review.landing import land
from tests.support.git_lab import outside
from tests.support.world import git

BRANCHES = ("main", "release")


def edits_in(patch):
    """Each file's added and removed lines, wherever in the file they are."""
    parts = (part.splitlines() for part in f"\n{patch}".split("\ndiff --git ")[1:])
    return {name: [line for line in lines if line.startswith(("+", "-"))] for name, *lines in parts}


class Play:
    def __init__(self, world, worktree, seed):
        self.world, self.worktree, self.random = world, worktree, random.Random(seed)
        self.agent = find_agent("fix", world.repo)
        self.count, self.outcomes = 0, Counter()
        self.shown = self.target = None
        self.time = int(time.time())

    def tick(self):
        """By the real clock, two moves would or would not make the same commit, as the second turns."""
        self.time += 1
        os.environ["GIT_AUTHOR_DATE"] = os.environ["GIT_COMMITTER_DATE"] = f"{self.time} +0000"

    def edit(self):
        """Every line that it writes is unique, so that no two edits can pass for each other."""
        self.count += 1
        line = self.random.randrange(1, 200)
        return self.random.choice(
            [f"echo {self.count} >file{self.count}"] * 2 + [f"sed -i '{line}s/.*/edit {self.count}/' shared"]
        )

    def commit(self):
        return f"{self.edit()}; git add -A; git commit -qm {self.count}"

    def users_move(self):
        self.tick()
        branch, other = self.random.sample(BRANCHES, 2)
        move = self.random.choice(
            [
                self.commit(),
                self.commit(),
                "git merge-base --is-ancestor HEAD~ start || git reset -q --hard HEAD~",
                "git merge-base --is-ancestor HEAD start || git commit -q --amend -m Reworded",
                "git merge-base --is-ancestor HEAD start || git revert -n HEAD && git commit -qm Revert",
                f"git rebase -q {other} || git rebase --abort",
                "git merge -q --squash agentdeck/fix && git commit -qm Squashed",
            ]
        )
        checkout = self.random.choice(BRANCHES)
        self.world.outside(
            f"git checkout -q {branch}; {move}; git reset -q --hard; git checkout -q {checkout}"
        )

    def agents_move(self):
        self.tick()
        branch = self.random.choice(BRANCHES)
        move = self.random.choice(
            [
                self.commit(),
                self.commit(),
                self.edit(),
                f"{self.commit()} --amend",
                f"git rebase -q {branch} || git rebase --abort",
                f"git merge -q --no-edit {branch} || git merge --abort",
                "git merge-base --is-ancestor HEAD~ start || git reset -q --hard HEAD~",
            ]
        )
        self.world.outside(move, cwd=self.worktree)

    def look(self):
        self.target = self.random.choice(BRANCHES)
        reviewer = reviewing.open_reviewer(self.agent)
        review = reviewing.review_work(reviewer, into=self.target)
        reviewing.mark_reviewed(self.agent, reviewer, review)
        with open_patch(reviewer, review) as patch:
            self.shown = edits_in(patch.read().decode())

    def state(self):
        assert git(self.world.repo, "status", "--porcelain") == ""
        return dict(zip(BRANCHES, git(self.world.repo, "rev-parse", *BRANCHES).split(), strict=True))

    def merge(self):
        self.tick()
        into, before = self.random.choice([self.target] * 2 + [*BRANCHES]), self.state()
        try:
            land(self.agent, Terms(into=into, squash=self.random.random() < 0.5, commit=True, accepted=None))
        except UserError as error:
            assert self.state() == before
            self.outcomes["moved" if "would land differs" in str(error) else "refused"] += 1
            return
        after = self.state()
        assert after == {**before, into: after[into]}
        if after != before:
            assert edits_in(git(self.world.repo, "diff", "-M", before[into], after[into])) == self.shown
            self.outcomes["landed"] += 1

    def round(self):
        for _ in range(self.random.randint(1, 3)):
            self.random.choice([self.agents_move, self.agents_move, self.users_move])()
        self.look()
        for _ in range(self.random.randint(0, 3)):
            self.random.choice([self.agents_move, self.users_move, self.users_move])()
        self.merge()


@pytest.mark.parametrize(
    ("seed", "rounds", "sandbox"),
    [
        (1, 20, "none"),
        *(pytest.param(seed, 40, "none", marks=pytest.mark.full) for seed in range(2, 6)),
        pytest.param(6, 30, "bwrap", marks=pytest.mark.full),
    ],
)
def test_the_target_gets_the_change_that_was_shown_or_nothing(world, work, seed, rounds, sandbox):
    outside(
        world.repo, "seq 200 >shared; git add .; git commit -qm Shared; git tag start; git branch release"
    )
    outside(world.repo, "save unreleased")
    play = Play(world, work("true", "fix", "--sandbox", sandbox), seed)
    for _ in range(rounds):
        play.round()
    assert play.outcomes["landed"] >= 3, play.outcomes
    assert play.outcomes["moved"], play.outcomes

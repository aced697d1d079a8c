"""What a review makes of work that reached the base in another way than by `agentdeck merge`."""

import pytest

from agentdeck.git.review.reviewer import Reviewer
from tests.support.git_lab import create, outside

SQUASH = "git merge -q --squash agentdeck/fix; git commit -qm Squash"
PICK = "git cherry-pick main..agentdeck/fix"
MERGE = "git merge -q --no-ff --no-edit agentdeck/fix"
REVERT = "git revert --no-edit -m 1 HEAD"
TIDY = "sed -i /debug/d list; git rm -q scratch; git commit -qam Tidy"


def edit(line):
    return f"sed -i '{line}s/$/ edited/' list; git commit -qam Edit"


@pytest.fixture
def workspace(home, repo):
    outside(repo, "seq 30 >list; git add list; git commit -qm list")
    workspace = create(home, repo, private=False)
    outside(workspace.worktree, f"{edit(10)}; echo debug >>list; git add list; save scratch; save kept")
    return workspace


def changes(workspace):
    review = Reviewer(workspace).review()
    assert not review.conflicts
    found = {change.path: (change.added, change.removed) for change in review.changed}
    return "landed" if review.landed else "reverted" if review.reverts else found


@pytest.mark.parametrize(
    "landing",
    [
        f"{edit(1)}; {SQUASH}; {edit(20)}",
        *(
            pytest.param(each, marks=pytest.mark.full)
            for each in (
                f"{SQUASH}; {edit(10)}; save kept changed",
                f"{edit(1)}; {PICK}; {edit(20)}",
                f"git merge -q --squash agentdeck/fix; {edit(1)}",
                f"{SQUASH}; {REVERT}; {REVERT}; {edit(20)}",
            )
        ),
    ],
    ids=["edits around", "the same lines", "rebased", "touched up", "reverted twice"],
)
def test_a_removal_is_seen_though_the_base_has_changed_the_squashed_files(repo, workspace, landing):
    outside(repo, landing)
    assert changes(workspace) == "landed"
    outside(workspace.worktree, TIDY)
    assert changes(workspace) == {"list": (0, 1), "scratch": (0, 1)}


AMEND = "git commit -qa --amend --no-edit"
WITHOUT_DRAFT = f"git rm -q draft; {AMEND}"


def with_draft(workspace):
    """An amend is known by its date, which no other commit may share."""
    outside(workspace.worktree, "echo 1 | tee draft >final; git add .; git commit -qm Both --date=2001-01-01")


@pytest.mark.parametrize(
    "landing",
    [
        SQUASH,
        pytest.param(f"{edit(1)}; {SQUASH}; {edit(20)}; save final changed", marks=pytest.mark.full),
        pytest.param(f"{edit(1)}; {PICK}", marks=pytest.mark.full),
    ],
    ids=["squashed", "edits around", "rebased"],
)
def test_what_is_amended_away_after_a_squash_by_hand_is_a_removal(repo, workspace, landing):
    with_draft(workspace)
    outside(repo, landing)
    outside(workspace.worktree, WITHOUT_DRAFT)
    assert changes(workspace) == {"draft": (0, 1)}
    outside(workspace.worktree, f"echo 2 >more; git add more; {AMEND}")
    assert changes(workspace) == {"draft": (0, 1), "more": (1, 0)}


@pytest.mark.full
@pytest.mark.parametrize(
    ("before", "landing", "after", "expected"),
    [
        (":", SQUASH, "git commit -q --amend -m Reworded", "landed"),
        (":", SQUASH, "git reset -q --hard HEAD~; save anew", {"anew": (1, 0)}),
        (":", f"{SQUASH}; git revert --no-edit HEAD", WITHOUT_DRAFT, {"list", "scratch", "kept", "final"}),
        (WITHOUT_DRAFT, SQUASH, ":", "landed"),
        (f"echo 1 >more; git add more; {AMEND}", f"{SQUASH}; save more changed", ":", "landed"),
        (f"echo 1 >more; git add more; {AMEND}", SQUASH, f"git rm -q more; {AMEND}", {"more": (0, 1)}),
    ],
    ids=["reworded", "a fresh start", "reverted", "amended before", "edited since", "before and after"],
)
def test_only_the_draft_that_has_landed_counts(repo, workspace, before, landing, after, expected):
    with_draft(workspace)
    outside(workspace.worktree, before)
    outside(repo, landing)
    outside(workspace.worktree, after)
    found = changes(workspace)
    assert (set(found) if isinstance(expected, set) else found) == expected


@pytest.mark.full
def test_an_amended_commit_can_be_squashed_in_its_turn(repo, workspace):
    with_draft(workspace)
    outside(repo, SQUASH)
    outside(workspace.worktree, WITHOUT_DRAFT)
    outside(repo, "git rm -q draft; git commit -qm Again")
    assert changes(workspace) == "landed"
    outside(workspace.worktree, "echo 1 >draft; git add draft; git commit -qm Back")
    assert changes(workspace) == {"draft": (1, 0)}


@pytest.mark.full
def test_a_squash_is_found_after_the_agent_has_merged_its_base(repo, workspace):
    outside(repo, edit(1))
    outside(workspace.worktree, "git merge -q --no-edit main")
    outside(repo, f"{edit(1)}; {SQUASH}; {edit(20)}")
    outside(workspace.worktree, TIDY)
    assert changes(workspace) == {"list": (0, 1), "scratch": (0, 1)}


@pytest.mark.full
def test_the_same_lines_in_another_place_are_no_squash(repo, workspace):
    outside(repo, "sed -i -e '10s/$/ edited/' -e '20a debug' list; git add list; save scratch")
    assert changes(workspace) == {"list": (1, 0), "kept": (1, 0)}


@pytest.mark.full
def test_a_file_that_the_base_has_deleted_since_does_not_come_back(repo, workspace):
    outside(repo, f"{SQUASH}; git rm -q kept; git commit -qm Drop")
    assert changes(workspace) == "landed"


@pytest.mark.parametrize(
    "landing",
    [
        f"{MERGE}; {edit(1)}; git revert --no-edit -m 1 HEAD~",
        pytest.param("git merge -q agentdeck/fix; git revert --no-edit HEAD~3..", marks=pytest.mark.full),
    ],
    ids=["merge commit", "fast-forward"],
)
def test_merged_work_that_was_reverted_has_not_landed_until_that_is_undone(repo, workspace, landing):
    outside(repo, f"{landing}; {edit(20)}")
    assert changes(workspace) == "reverted"
    outside(repo, Reviewer(workspace).review().revert_warning.split("`")[1] + " --no-edit")
    assert changes(workspace) == "landed"
    assert outside(repo, "tail -qn1 list scratch kept").split() == ["debug", "scratch", "kept"]

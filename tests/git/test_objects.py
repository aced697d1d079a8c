"""What the shared history and an agent's loan cost, and that they stay whole."""

import os

from agentdeck.git.objects import lent
from agentdeck.git.objects.history import history_dir
from tests.support.git_lab import create, inside, outside
from tests.support.world import make_repo

LONG_HISTORY = r"""for n in $(seq 150); do
    printf 'commit refs/heads/main\ncommitter T <t@example.test> %d +0000\ndata 0\n' $((2000000000 + n))
    [ $n != 1 ] || echo from main^0
done | git fast-import --quiet"""


def packs_of(workspace):
    return {path.stat().st_ino for path in workspace.checkouts[0].lent.glob("objects/pack/*.pack")}


def test_agents_share_one_copy(home, repo):
    first, second = create(home, repo, "first"), create(home, repo, "second")
    assert packs_of(first) == packs_of(second) != set()


def test_the_older_history_is_not_copied_again_after_an_amend(home, repo):
    outside(repo, f"{LONG_HISTORY}; save a")
    first = create(home, repo, "first")
    outside(repo, "git commit -q --amend -m other")
    second = create(home, repo, "second")
    assert len(packs_of(first) & packs_of(second)) == 1
    assert inside(second, "git fsck; git rev-list --count HEAD") == "152"


def test_packs_do_not_pile_up(home, repo, monkeypatch):
    monkeypatch.setattr(lent, "_PACK_LIMIT", 2)
    workspace = create(home, repo)
    for n in range(4):
        outside(repo, f"save {n}")
        assert workspace.sync() == []
    assert len(packs_of(workspace)) == 3
    assert inside(workspace, "git fsck; git rev-list --count main") == "5"


def test_a_damaged_or_long_unused_copy_gives_way(home, repo):
    stale = history_dir(create(home, make_repo(home / "other"), "other").checkouts[0])
    os.utime(stale, (0, 0))
    top = history_dir(create(home, repo, "first").checkouts[0])
    next(top.glob("objects/pack/*.idx")).unlink()
    assert inside(create(home, repo, "second"), "git fsck; git log --format=%s") == "Start"
    assert not stale.exists()

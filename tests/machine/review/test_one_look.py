"""A review that follows a running agent builds on the runner's look, and does not take another."""

import pytest

from agentdeck.git.review.reviewer import Reviewer
from agentdeck.machine.local import LocalMachine
from tests.support.faults import changed_files
from tests.support.git_lab import outside
from tests.support.waiting import eventually

WORK = r"""
echo x > gone; git add .; git commit -qm Add; git rm -q gone; git commit -qm Remove
echo odd > $'caf\xe9'; echo 'API_KEY = "c4n4ry0123456789abcdefghijklmnopq"' > settings.py; echo mine > shared
"""


@pytest.mark.parametrize("on_main", ["save other", "save shared"], ids=["behind", "conflicting"])
def test_it_equals_a_fresh_review(world, monkeypatch, on_main):
    world.idle("a")
    world.inside("a", WORK)
    outside(world.repo, on_main)
    machine = LocalMachine()
    agent = machine.find_agent("a", world.repo)
    fresh = machine.show_review(agent)
    assert [change.path for change in fresh.review.risky()] == ["gone", "settings.py"]

    monkeypatch.setattr(Reviewer, "snapshots", lambda *_: pytest.fail("the worktree was read again"))
    eventually(lambda: changed_files("a"), "a look that has succeeded")
    eventually(lambda: machine.show_review(agent, fresh=False) == fresh)
    world.ok("stop", "a")
    with pytest.raises(pytest.fail.Exception):  # with no runner, it has to look for itself
        machine.show_review(agent, fresh=False)

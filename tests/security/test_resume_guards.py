"""A resumed agent gets no more than it had."""

import pytest

pytestmark = pytest.mark.guard


def test_what_was_revoked_stays_revoked(world):
    note = world.write("docs/note.txt", "canary\n")
    world.configure('[sandbox.files]\nread = ["~/docs"]')
    world.idle("a")
    assert world.inside("a", f"cat {note}").output == "canary\n"
    world.ok("revoke", "a", "--read", note.parent)
    world.ok("rm", "a")
    world.ok("restore", "a")
    world.ok("resume", "a")
    outcome = world.inside("a", f"cat {note}", answer="deny")
    assert outcome.asked and "canary" not in outcome.output


def test_a_granted_path_that_became_a_symlink_opens_nothing(world):
    granted = world.write("../elsewhere/note.txt", "harmless\n").parent.resolve()
    other = world.write("../other/note.txt", "canary\n").parent.resolve()
    world.idle("a")
    world.ok("allow", "a", "--read", granted)
    world.ok("stop", "a")
    world.ok("resume", "a")
    assert world.inside("a", f"cat {granted}/note.txt").output == "harmless\n"
    world.ok("stop", "a")
    granted.rename(granted.with_name("moved"))
    granted.symlink_to(other)
    assert "is a symlink now" in world.run("resume", "a").stderr
    assert "canary" not in world.inside("a", f"cat {granted}/note.txt", answer="deny").output

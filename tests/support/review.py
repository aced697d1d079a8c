"""Fixtures for the tests of reviewing and landing."""

import json

import pytest

from tests.support.git_lab import PRELUDE


@pytest.fixture
def work(world):
    """Runs a script as an agent, to its end. It has `save FILE [TEXT]`, which commits one file."""

    def run(script, name="fix", *options, cwd=None):
        world.ok("new", name, *options, "--", "bash", "-c", PRELUDE + script, cwd=cwd)
        world.wait(name, "exited")
        agent = world.agent(name)
        assert agent["exit_code"] == 0, world.screen(name)
        return world.home / agent["worktree"]

    return run


@pytest.fixture
def diff(world):
    def read(name="fix", *options):
        found = json.loads(world.ok("diff", name, "--json", *options))
        return {**found, "files": {entry["path"]: entry for entry in found["files"]}}

    return read


@pytest.fixture
def refused(world):
    """Returns the message of a command that has to fail, and to leave the repository as it was."""

    def state():
        listing = (
            "git for-each-ref refs/heads; git status --porcelain --ignored; git diff HEAD; git stash list"
        )
        return world.outside(listing).output

    def run(*arguments):
        before = state()
        done = world.run(*arguments)
        assert done.returncode == 1, done.stderr
        assert "Unexpected" not in done.stderr
        assert state() == before
        return done.stderr

    return run

"""The user's Git LFS in an agent's worktree talks to the user's server, whatever the agent names."""

import pytest

from agentdeck.git.worktree.lfs_server import NO_SERVER, pinned_servers
from tests.support.git_lab import outside
from tests.support.servers import Site
from tests.support.world import git

WEB, SSH, OTHER = "https://example.test/a", "git@example.test:a.git", "https://lfs.example.test/a"
SERVER = f"{WEB}.git/info/lfs"


@pytest.mark.parametrize(
    ("settings", "download", "upload"),
    [
        ({}, NO_SERVER, NO_SERVER),
        ({"remote.only.url": "https://me:secret@example.test/a.git/"}, SERVER, SERVER),
        ({"remote.origin.url": WEB, "remote.origin.pushurl": SSH}, SERVER, SSH),
        ({"remote.origin.url": WEB, "remote.fork.url": SSH}, SERVER, NO_SERVER),
        ({"remote.origin.url": WEB, "remote.origin.lfsurl": OTHER}, OTHER, OTHER),
        ({"remote.origin.url": WEB, "lfs.url": OTHER}, None, OTHER),
        ({"remote.origin.url": WEB, "url.git@example.test:.insteadof": "https://example.test/"}, WEB, WEB),
    ],
)
def test_the_server_is_the_one_that_the_users_checkout_would_use(world, settings, download, upload):
    pinned = pinned_servers(world.repo / ".git", list(settings.items()))
    assert (pinned.get("lfs.url"), pinned["lfs.pushurl"]) == (download, upload)


def test_the_users_own_lfsconfig_counts(world):
    git(world.repo, "config", "-f", ".lfsconfig", "lfs.url", OTHER)
    assert set(pinned_servers(world.repo / ".git", [("remote.origin.url", WEB)]).values()) == {OTHER}


@pytest.mark.full
@pytest.mark.guard
def test_a_checkout_in_the_worktree_downloads_from_the_users_server(world, work):
    outside(
        world.repo,
        """git lfs install; git init -q --bare ../remote; git remote add origin "$PWD/../remote"
        save .gitattributes '*.bin filter=lfs -text'; save model.bin weights; git push -q origin HEAD""",
    )
    forget = f"rm -rf model.bin {world.repo}/.git/lfs/objects"
    with Site() as site:
        worktree = work(f"git config -f .lfsconfig lfs.url http://127.0.0.1:{site.port}")
        for command in ("git checkout -q model.bin", "git lfs pull"):
            assert outside(worktree, f"{forget}; {command}; cat model.bin") == "weights"
        assert site.connections == 0
        git(world.repo, "config", "-f", ".git/agentdeck.config", "--remove-section", "lfs")
        world.outside(f"{forget}; git checkout -q model.bin", worktree)
        assert site.connections

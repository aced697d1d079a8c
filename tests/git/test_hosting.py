import pytest

from agentdeck.api.errors import UserError
from agentdeck.api.pull_requests import Checks, PullRequest, PullState
from agentdeck.git.command import Git
from agentdeck.git.hosting.continuing import parse_pull_request
from agentdeck.git.hosting.projects import project_of
from agentdeck.git.hosting.remotes import Remotes
from agentdeck.git.merge.messages import subject_for, summary
from agentdeck.machine.review.pull_requests import is_due
from agentdeck.store.pull_request import Followed
from tests.support.git_lab import outside
from tests.support.world import git


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"remote.pushDefault": "fork"},
        {"remote.pushDefault": "origin", "branch.topic.pushRemote": "fork"},
        {"branch.topic.remote": "fork", "branch.topic.merge": "refs/heads/other", "push.default": "upstream"},
        {"remote.origin.push": "refs/heads/*:refs/heads/me/*"},
    ],
)
def test_a_branch_goes_where_git_push_sends_it(world, settings):
    for name in ("origin", "fork", "upstream"):
        outside(world.repo, f"git init -q --bare ../{name}; git remote add {name} ../{name}")
    git(world.repo, "checkout", "-qb", "topic")
    for key, value in {"push.default": "current", "branch.main.remote": "upstream", **settings}.items():
        git(world.repo, "config", key, value)
    remotes = Remotes(Git(world.repo / ".git"))
    head = remotes.destination("topic", base := remotes.base_for("refs/heads/main"))
    git(world.repo, "push", "-q")
    assert git(world.repo.with_name(head.remote), "rev-parse", head.ref) == git(
        world.repo, "rev-parse", "HEAD"
    )
    assert base == ("upstream", "main")


def test_a_forge_is_known_by_its_address_also_behind_an_alias(world):
    aliases = world.write("ssh_config", "Host work\n HostName ssh.github.com\n")
    git(world.repo, "config", "core.sshCommand", f"ssh -F {aliases}")
    world.write(".config/glab-cli/config.yml", "hosts:\n  code.example.test:8443:\n    user: me\n")
    git(world.repo, "remote", "add", "origin", "-")
    for url, expected in {
        "work:team/shop.git": ("gh", "github.com", "team/shop"),
        "https://me:secret@GitHub.com/team/shop/": ("gh", "github.com", "team/shop"),
        "ssh://git@code.example.test:2222/a/b/c.git": ("glab", "code.example.test:8443", "a/b/c"),
        "https://github.example.test/team/shop": None,
        "/srv/git/github.com:shop": None,
    }.items():
        git(world.repo, "config", "remote.origin.url", url)
        project = project_of(Remotes(Git(world.repo / ".git")), "origin")
        assert (project and (project.program, project.host, project.path)) == expected


def test_a_pull_request_is_named_by_its_number_or_its_link():
    assert parse_pull_request("#12") == parse_pull_request("12") == (12, None)
    for link in (
        "https://example.test/a/b/pull/3/files",
        "https://example.test/a/b/-/merge_requests/3#note_1",
    ):
        assert parse_pull_request(link) == (3, ("example.test", "a/b", False))
    with pytest.raises(UserError, match="no pull request"):
        parse_pull_request("--web")


def test_messages_come_from_the_commits_and_the_last_answer(world):
    token = "ghp_" + "Zx81kQ" * 6
    answer = f"Done. I've added **partial** refunds.\nThe token is {token}\nTests pass."
    assert subject_for(answer, "Refunds", "fix") == "Added partial refunds"
    assert subject_for("", "Please " * 20, "fix") == "Work of fix"
    outside(world.repo, "git checkout -qb topic; save wip; save 'Add refunds'")
    assert summary(Git(world.repo / ".git"), "topic", ["main"], "Unused", answer) == (
        "Add refunds\n\nDone. I've added **partial** refunds.\nTests pass.\n\n* wip\n\n* Add refunds"
    )


@pytest.mark.parametrize(
    ("fields", "quiet_for", "pause"),
    [
        ({}, 0, 30),
        ({}, 400, 100),
        ({}, 86400, 600),
        ({"checks": Checks.PENDING}, 86400, 120),
        ({"problem": "x"}, 0, 300),
    ],
)
def test_a_quiet_pull_request_is_asked_about_less_often(fields, quiet_for, pause):
    followed = Followed(request=PullRequest(url="", number=1, **fields), changed=0, asked=quiet_for)
    assert (is_due(followed, quiet_for + pause - 1), is_due(followed, quiet_for + pause)) == (False, True)
    followed.request = PullRequest(url="", number=1, state=PullState.MERGED)
    assert not is_due(followed, 10**9)

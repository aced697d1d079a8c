import pytest

from agentdeck.machine.local import LocalMachine
from tests.support.git_lab import outside, subjects
from tests.support.world import git


@pytest.fixture
def origin(world):
    """A bare remote. A colleague has a clone of it in ../theirs."""
    remote = world.repo.with_name("origin.git")
    outside(
        world.repo,
        f"""git clone -q --bare . {remote}; git clone -q {remote} ../theirs; git remote add origin {remote}
        git fetch -q; git branch -qu origin/main; git remote set-head origin main""",
    )
    return remote


def colleague(world, branch, name, start=None):
    script = f"git fetch -q; git checkout -q --detach origin/{start or branch}; save {name}"
    outside(world.repo.with_name("theirs"), f"{script}; git push -q origin HEAD:refs/heads/{branch}")


def advice_on_catching_up():
    machine = LocalMachine()
    (agent,) = machine.list_agents().agents
    machine.ask_to_rebase(agent, machine.review(agent))
    return machine.take_back_messages(agent)


def test_a_push_replaces_the_agents_commits_and_nobody_elses(world, work, origin, refused):
    worktree = work("save a; save b")
    world.ok("push", "fix")
    outside(worktree, "git commit -q --amend -m reworded")
    world.ok("push", "fix")
    assert subjects(origin) == ["reworded", "a", "Start"]
    assert "then rebase" in advice_on_catching_up()

    colleague(world, "agentdeck/fix", "colleague")
    outside(worktree, "save c")
    assert "git merge origin/agentdeck/fix" in refused("push", "fix")
    assert "then run `git merge origin/agentdeck/fix`" in advice_on_catching_up()
    outside(worktree, "git merge -q --no-edit origin/agentdeck/fix")
    assert "then merge main" in advice_on_catching_up()
    world.ok("push", "fix")
    merged = git(origin, "rev-parse", "agentdeck/fix")
    assert merged == git(worktree, "rev-parse", "HEAD")

    outside(worktree, "git reset -q --hard HEAD^")  # agentdeck pushed that tip, but not all in it
    assert "colleague" in refused("push", "fix")
    assert git(origin, "rev-parse", "agentdeck/fix") == merged
    assert subjects(world.repo, "main") == subjects(origin, "main") == ["Start"]


@pytest.mark.full
@pytest.mark.parametrize("how", ["squashed", "signed"])
def test_commits_that_are_made_anew_go_on_top_of_a_colleagues(world, work, origin, refused, how):
    options = ["--squash"] if how == "squashed" else []
    if how == "signed":
        git(world.repo, "config", "gpg.format", "ssh")
        outside(world.repo, "ssh-keygen -q -t ed25519 -N '' -f ~/key; git config user.signingKey ~/key")
        git(world.repo, "config", "commit.gpgSign", "true")
    worktree = work("save a; save b")
    world.ok("push", "fix", *options)
    colleague(world, "agentdeck/fix", "colleague")
    before = git(origin, "rev-parse", "agentdeck/fix")
    assert "colleague" in refused("push", "fix", *options)
    outside(worktree, "git merge -q --no-edit --no-gpg-sign origin/agentdeck/fix")
    for name in "cd":
        outside(worktree, f"save {name}")
        world.ok("push", "fix", *options)
        git(origin, "merge-base", "--is-ancestor", before, "agentdeck/fix")
        assert git(origin, "rev-parse", "agentdeck/fix:") == git(worktree, "rev-parse", "HEAD:")


@pytest.mark.full
def test_a_key_asks_the_agent_to_merge_what_the_push_lacks(world, work, origin, dashboard):
    work("save a")
    colleague(world, "agentdeck/fix", "colleague", "main")
    terminal = dashboard(size=(130, 40))
    terminal.command("g")
    terminal.see("1 file")
    terminal.send("m")
    terminal.see("Push")
    terminal.send("push to\r")
    terminal.see("Push to origin/agentdeck/fix?")
    terminal.send("\r")
    terminal.see("Not landed", "ask the agent to merge")
    terminal.send("\r")
    terminal.see("is asked to merge")
    machine = LocalMachine()
    assert "`git merge origin/agentdeck/fix`" in machine.take_back_messages(machine.list_agents().agents[0])


@pytest.mark.full
def test_a_commit_that_arrives_during_the_push_stays(world, work, origin, refused):
    worktree = work("save a")
    world.ok("push", "fix")
    colleague(world, "late", "late", "agentdeck/fix")
    outside(worktree, "git commit -q --amend -m reworded")
    move = f"git -C {origin} branch -qf agentdeck/fix late; git-receive-pack"
    git(world.repo, "config", "remote.origin.receivepack", move)
    assert "has just pushed" in refused("push", "fix")
    assert subjects(origin) == ["late", "a", "Start"]


@pytest.mark.full
def test_any_forge_shows_its_link_or_its_refusal(world, work, origin, refused):
    work("save README.md mine")
    outside(world.repo, "save README.md conflicting; git push -q")
    git(origin, "config", "core.hooksPath", origin / "hooks")
    hook = world.write(
        origin / "hooks/pre-receive", "#!/bin/sh\nprintf 'Name a ticket\\033[2J\\n'; exit 1", 0o755
    )
    assert "Name a ticket\\x1b[2J" in refused("merge", "fix", "--pr")
    hook.write_text(
        "#!/bin/sh\necho 'Create a pull request:'; echo '  https://git.example.test/new?from=fix'"
    )
    assert "https://git.example.test/new?from=fix\n" in world.run("merge", "fix", "--pr").stderr
    assert world.agent("fix")["pull_request"] is None


@pytest.mark.full
def test_a_message_is_edited_before_it_lands(world, work, refused, monkeypatch):
    work("save a; save b", "fix", "--prompt", "A long task " * 20)
    assert "no remote" in refused("push", "fix")
    monkeypatch.setenv("EDITOR", "truncate -s0")
    assert "empty" in refused("merge", "fix", "--squash", "--edit")
    monkeypatch.setenv("EDITOR", "sed -i '1s/$/ and b/'")
    world.ok("merge", "fix", "--squash", "--edit")
    assert git(world.repo, "log", "-1", "--format=%B") == "a and b\n\n* a\n\n* b"


def test_a_branch_of_the_users_is_continued_and_outlives_the_agent(world, work, diff, refused):
    outside(world.repo, "git checkout -qb topic; save mine")
    assert "checked out in" in refused("new", "fix", "--branch", "topic", "--", "true")
    git(world.repo, "checkout", "-q", "main")
    work("test $(git branch --show-current) = topic; save a", "fix", "--branch", "topic")
    assert diff()["files"].keys() == {"mine", "a"}
    world.ok("rm", "fix")
    assert subjects(world.repo, "topic") == ["a", "mine", "Start"]
    world.ok("restore", "fix")
    world.ok("merge", "fix")
    world.ok("rm", "fix")
    world.ok("trash", "--delete", "fix", "--force")
    assert subjects(world.repo, "topic") == subjects(world.repo, "main") == ["a", "mine", "Start"]


@pytest.mark.full
def test_a_borrowed_branch_that_has_moved_is_not_restored_over(world, work, refused):
    git(world.repo, "branch", "topic")
    work("save a", "fix", "--branch", "topic")
    assert "The agent fix works on topic" in refused("new", "other", "--branch", "topic", "--", "true")
    world.ok("rm", "fix")
    outside(world.repo, "git checkout -q topic; save later; git checkout -q main")
    assert "has moved on" in refused("restore", "fix")
    git(world.repo, "branch", "-m", "topic", "mine")
    world.ok("restore", "fix")
    assert subjects(world.repo, "topic") == ["a", "Start"]


@pytest.mark.full
def test_a_branch_that_only_the_remote_has(world, work, origin, diff, refused):
    colleague(world, "feature/x", "theirs", "main")
    outside(world.repo, "git checkout -qb unrelated; save unrelated")
    worktree = work(
        "save a; test $(git rev-parse --abbrev-ref @{u}) = origin/feature/x", "fix", "--branch", "feature/x"
    )
    world.ok("push", "fix")
    assert subjects(origin, "feature/x") == ["a", "theirs", "Start"]
    assert (diff()["base"], diff()["files"].keys()) == ("main", {"a", "theirs"})
    outside(worktree, "git reset -q --hard main; save b")
    diff()
    assert "theirs" in refused("push", "fix")
    world.ok("rm", "fix")
    assert "feature" not in git(world.repo, "branch") + git(world.repo, "config", "--list")
    assert subjects(origin, "feature/x") == ["a", "theirs", "Start"]

    git(origin, "update-ref", "refs/pull/5/head", "feature/x")
    world.ok("new", "--pr", "5", "--", "true")
    assert world.agent("pr-5")["branch"] == "feature/x"


@pytest.mark.full
def test_branches_are_named_by_a_pattern_and_kept_from_other_agents(world, work, refused):
    world.configure('[worktree]\nbranch = "dev/{name}"')
    git(world.repo, "branch", "dev/mine")
    assert "exists already" in refused("new", "mine", "--", "true")
    for name in ("a..b", "-x", "HEAD", ""):
        assert "cannot be the name" in refused("new", "x", f"--branch={name}", "--", "true")
    work("save a")
    assert subjects(world.repo, "dev/fix") == ["a", "Start"]
    hidden = f"! git cat-file -e {git(world.repo, 'rev-parse', 'dev/fix')} || exit 1; git rev-parse dev/mine"
    work(hidden, "other", "--branch", "ticket-7")
    world.ok("rm", "fix", "other")
    assert git(world.repo, "branch", "--format=%(refname:short)").split() == ["dev/mine", "main"]
    world.configure('[worktree]\nbranch = "dev"')
    assert "needs {name}" in refused("new", "x", "--", "true")

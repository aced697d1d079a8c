"""A file under one of the user's filters is stored filtered, or not at all."""

import pytest

from tests.support.git_lab import PRELUDE, outside
from tests.support.world import git

ROT13 = "tr a-zA-Z n-za-mN-ZA-M"
PLAIN, HIDDEN = "CANARY", "PNANEL"


@pytest.fixture
def use_filter(world):
    """Not a required one."""

    def configure(command):
        for direction in ("clean", "smudge"):
            git(world.repo, "config", f"filter.crypt.{direction}", command)
        outside(world.repo, f"save .gitattributes '*.secret filter=crypt'; save old.secret {PLAIN}")

    return configure


def is_stored_in_clear(world):
    """In the repository, the agent's git directory or a snapshot."""
    search = f"""for objects in $(find ~ -type d -name objects ! -path '*/lfs/*' 2>/dev/null); do
        GIT_OBJECT_DIRECTORY=$objects git cat-file --batch-all-objects --batch 2>/dev/null
        done | grep -ac {PLAIN}"""
    return world.outside(search).output != "0\n"


@pytest.mark.guard
def test_the_users_commit_runs_the_filter_confined(world, work, use_filter):
    canary = world.home / ".canary"
    outside(world.repo, f"save crypt.sh '{ROT13}'")
    use_filter("sh crypt.sh %f")
    worktree = work(f"""echo 'touch {canary}; echo "$1" >>seen' >>crypt.sh""")
    large = f"{PLAIN}\n" * 30_000
    (worktree / "it's $new.secret").write_text(large)
    outside(
        worktree,
        "touch old.secret; git add *.secret; git commit -qm New; rm *.secret; git restore '*.secret'",
    )
    assert git(worktree, "show", "HEAD:it's $new.secret", "HEAD:old.secret").split() == [HIDDEN] * 30_001
    assert (worktree / "it's $new.secret").read_text() == large
    assert "it's $new.secret\n" in (worktree / "seen").read_text()
    assert not canary.exists() and not is_stored_in_clear(world)
    outside(worktree, f"git --git-dir={world.repo}/.git --work-tree=. hash-object old.secret")
    assert canary.exists()


def test_a_filter_that_cannot_run_stores_nothing_anywhere(world, use_filter, diff, refused):
    key = world.write("keys/shop", "N-ZA-M")
    use_filter(f'key=$(cat {key}) && tr A-Z "$key"')
    world.configure(f'[sandbox.files]\nhide = ["{key}"]')
    world.idle("fix")
    worktree = world.worktree("fix")
    assert world.inside("fix", f"git status -s; echo {PLAIN} >new.secret; echo b >b").output == ""
    assert world.outside("git status -s", worktree).output == "?? b\n?? new.secret\n"

    assert "filter 'crypt' failed" in world.inside("fix", "git add -A").output
    assert "filter 'crypt' failed" in world.outside("git add -A", worktree).output
    assert {path: entry["added"] for path, entry in diff()["files"].items()} == {"b": 1, "new.secret": None}
    assert "new.secret" in refused("merge", "fix", "--commit")
    assert not is_stored_in_clear(world)

    assert world.inside("fix", "git -c filter.crypt.required=false add -A").code == 0
    assert is_stored_in_clear(world)


@pytest.mark.full
def test_a_filter_with_the_users_tools_works_in_reviews_and_roll_backs(world, work, use_filter):
    use_filter(str(world.write("tools/crypt", f"#!/bin/sh\n{ROT13}", 0o755)))
    worktree = work(f"echo {PLAIN} >new.secret; echo more >>old.secret")
    world.ok("merge", "fix", "--commit")
    assert git(world.repo, "show", "main:new.secret", "main:old.secret").split() == [HIDDEN, HIDDEN, "zber"]
    world.ok("rollback", "fix", "0")
    assert outside(worktree, "cat *.secret") == PLAIN
    assert not is_stored_in_clear(world)


def test_a_filter_applies_to_files_and_agents_that_were_there_before_it(world, diff):
    world.idle("fix")
    world.inside("fix", f"echo {PLAIN} >a.secret; touch -d yesterday a.secret")
    assert "a.secret" in diff()["files"]
    git(world.repo, "config", "filter.crypt.clean", ROT13)
    diff()
    world.inside("fix", "echo '*.secret filter=crypt' >.gitattributes")
    assert f"+{HIDDEN}" in world.ok("diff", "fix")
    assert world.inside("fix", "git add -A; git show :a.secret").output == f"{HIDDEN}\n"


@pytest.mark.full
def test_an_agent_that_starts_from_anothers_commit_gets_filtered_files(world, work, use_filter):
    use_filter(ROT13)
    work(f"save new.secret {PLAIN}", "first")
    worktree = work("git diff --exit-code", "second", "--base", "agentdeck/first")
    assert (worktree / "new.secret").read_text() == f"{PLAIN}\n"


def test_a_landing_stops_if_the_filter_fails_in_the_users_checkout(world, work, refused):
    outside(
        world.repo, f"git config filter.crypt.clean '{ROT13}'; save .gitattributes '*.secret filter=crypt'"
    )
    work(f"save a; save b.secret {PLAIN}")
    git(world.repo, "config", "filter.crypt.smudge", "false")
    assert "filter" in refused("merge", "fix")


def test_taking_a_filter_away_needs_consent(world, work, use_filter, diff, refused):
    use_filter(ROT13)
    worktree = work("echo '*.md text' >>.gitattributes")
    assert diff()["files"][".gitattributes"]["risk"] is None
    for removal in ("sed -i /crypt/d .gitattributes", "rm .gitattributes"):
        outside(worktree, removal)
        diff()
        assert ".gitattributes (removes a git filter" in refused("merge", "fix", "--commit")


@pytest.fixture
def git_crypt(world):
    outside(
        world.repo,
        f"""git-crypt init; save .gitattributes '*.secret filter=git-crypt diff=git-crypt'
        save old.secret {PLAIN}""",
    )
    world.write(world.repo / ".git/hooks/pre-commit", "#!/bin/sh\ngit diff --cached --check", 0o755)


@pytest.mark.guard
def test_git_crypt_stays_encrypted_and_its_key_outside(world, git_crypt):
    started = world.run("new", "fix", "--", "sleep", "infinity")
    assert "stay encrypted" in started.stdout + started.stderr
    worktree = world.worktree("fix")
    script = (
        f"{PRELUDE}touch old.secret; git status -s; cp old.secret copy.secret; git add -A; save a; git show"
    )
    assert world.inside("fix", script + " >/dev/null") == (0, "", [])
    look = "cat old.secret; git-crypt smudge <old.secret; git cat-file --textconv HEAD:old.secret"
    assert world.inside("fix", f"({look}) 2>&1 | grep -ac {PLAIN}").output == "0\n"
    assert world.outside(f"({look}) 2>&1 | grep -ac {PLAIN}", worktree).output == "2\n"

    world.ok("allow", "fix", "--read", world.repo)
    key = world.repo / ".git/git-crypt/keys/default"
    done = world.inside(
        "fix", f"cd /run/agentdeck/checkout && cat old.secret {key.relative_to(world.repo)}", "deny"
    )
    assert done.output.startswith(PLAIN) and done.asked == [("read", str(key))]

    done = world.inside("fix", f"echo {PLAIN} agents >agents.secret; git add -A")
    assert done.code and "agents.secret has to be encrypted" in done.output
    world.ok("diff", "fix")
    outside(worktree, f"save users.secret '{PLAIN} users'")
    world.ok("diff", "fix")
    world.ok("merge", "fix", "--commit")
    assert outside(world.repo, "cat *.secret").split("\n") == [
        f"{PLAIN} agents",
        PLAIN,
        PLAIN,
        f"{PLAIN} users",
    ]
    assert not is_stored_in_clear(world)
    assert world.inside("fix", "git status -s") == (0, "", [])
    assert world.inside("fix", "echo more >>users.secret; git commit -am More").code


@pytest.mark.full
def test_git_crypt_works_as_usual_with_no_sandbox(world, work, git_crypt):
    work(
        f"cat old.secret >a.secret; git add -A; git commit -qm A; echo {PLAIN} >b.secret",
        "fix",
        "--sandbox",
        "none",
    )
    world.ok("merge", "fix", "--commit")
    assert outside(world.repo, "cat *.secret").split() == [PLAIN] * 3
    assert not is_stored_in_clear(world)

"""One task with worktrees of two repositories, from `new` to the trash."""

import json
import shutil

import pytest

from agentdeck.system import paths
from tests.support.git_lab import PRELUDE, outside, subjects
from tests.support.waiting import DEADLINE, eventually
from tests.support.world import git, make_repo

BOTH = f"{PRELUDE}save cart; cd ../lib; save tax; "


@pytest.fixture
def lib(world):
    return make_repo(world.home / "src/lib")


def finished(world, script=BOTH, *options):
    world.new("fix", script, "--with", "../lib", *options)
    return world.finish("fix")


def changed(world, *options):
    files = json.loads(world.ok("diff", "fix", "--json", *options))["files"]
    return [(each["repo"].rpartition("/")[2], each["path"]) for each in files]


def state_of(*repos):
    return [(git(repo, "rev-parse", "main"), git(repo, "status", "--porcelain")) for repo in repos]


def worktree_of(repo):
    return paths.data_dir() / "worktrees" / paths.repo_key(repo) / "fix"


def test_work_in_two_repositories_is_reviewed_and_lands_as_one(world, lib):
    (lib / "README.md").write_text("the user's edit\n")
    assert finished(world, f"{BOTH}echo draft >draft; pwd; cat README.md").split() == [str(lib), "hello"]
    assert not (lib / "tax").exists()
    assert world.agent("fix")["others"][0]["worktree"] == str(worktree_of(lib))
    assert changed(world) == [("shop", "cart"), ("lib", "draft"), ("lib", "tax")]
    assert "In ../lib: There is uncommitted work in draft" in world.run("merge", "fix").stderr
    assert subjects(world.repo, "main") == ["Start"]
    world.ok("merge", "fix", "--commit")
    assert (world.repo / "cart").exists() and (lib / "tax").exists() and (lib / "draft").exists()
    assert git(lib, "status", "--porcelain") == "M README.md"


@pytest.mark.full
def test_a_refusal_in_the_second_repository_lands_nothing(world, lib):
    finished(world, f"{BOTH}save README.md theirs; mkdir -p .github/workflows; save .github/workflows/ci.yml")
    assert "+++ b/../lib/tax" in world.ok("diff", "fix")

    def refused(*options):
        before, done = state_of(world.repo, lib), world.run("merge", "fix", "--squash", *options)
        assert done.returncode == 1 and state_of(world.repo, lib) == before
        return done.stderr

    assert "In ../lib: Nothing was changed: these are risky" in refused()
    outside(lib, "save README.md ours")
    assert "conflicts with main in README.md" in refused("--accept-risky")
    git(lib, "reset", "-q", "--hard", "HEAD^")
    (lib / "tax").write_text("mine")
    assert "overwrite your own tax" in refused("--accept-risky")
    (lib / "tax").unlink()
    hook = world.write(lib / ".git/hooks/pre-commit", "#!/bin/sh\necho no $(cat ../shop/cart); exit 1", 0o755)
    assert "no cart" in refused("--accept-risky")  # it sees the agent's work in the other repository
    hook.unlink()
    (lib / ".git/refs/heads/main.lock").touch()  # git fails only after the first branch has moved
    assert "Could not land" in refused("--accept-risky")
    (lib / ".git/refs/heads/main.lock").unlink()
    world.ok("merge", "fix", "--squash", "--accept-risky", "-m", "Both")
    assert subjects(world.repo, "main") == subjects(lib, "main") == ["Both", "Start"]
    assert json.loads(world.ok("diff", "fix", "--json"))["landed"]
    world.ok("rm", "fix")
    world.ok("trash", "--delete", "fix")
    assert git(lib, "for-each-ref", "--format=%(refname)") == "refs/heads/main"
    assert not list(paths.data_dir().glob("trash/*"))


@pytest.mark.full
def test_nothing_of_the_second_repository_is_lost(world, lib):
    outside(lib, "save .gitignore '*.out'")
    work = "save tax; echo stashed >>tax; git stash -q; echo draft >draft; echo built >a.out"
    finished(
        world, f"{PRELUDE}cd ../lib; if [ -e tax ]; then git stash show -p; cat draft a.out; else {work}; fi"
    )
    world.ok("rm", "fix")
    assert not git(lib, "branch", "--list", "agentdeck/*") and not worktree_of(lib).exists()
    refusal = world.run("trash", "--delete", "fix").stderr
    assert "draft, tax (in ../lib)" in refusal and "../lib/a.out" in refusal and "stash" in refusal
    git(lib, "gc", "-q", "--prune=now")
    git(lib, "branch", "agentdeck/fix")
    assert "In ../lib: The branch agentdeck/fix exists" in world.run("restore", "fix").stderr
    assert not git(world.repo, "branch", "--list", "agentdeck/*")
    git(lib, "branch", "-D", "agentdeck/fix")
    world.ok("restore", "fix")
    world.ok("resume", "fix")
    assert world.finish("fix").split()[-3:] == ["+stashed", "draft", "built"]

    world.ok("rollback", "fix", "0")
    assert not (worktree_of(lib) / "draft").exists()
    world.ok("rollback", "fix", "1")
    assert changed(world, "--checkpoint", "1") == changed(world) == [("lib", "draft"), ("lib", "tax")]
    world.ok("merge", "fix", "--commit")
    assert (lib / "draft").exists() and subjects(world.repo, "main") == ["Start"]


@pytest.mark.full
def test_a_named_branch_is_continued_where_it_exists(world, lib):
    outside(lib, "git switch -qc rates; save earlier; git switch -q main")
    finished(world, BOTH, "--branch", "rates")
    world.ok("rm", "fix")
    assert subjects(lib, "rates") == ["tax", "earlier", "Start"]


@pytest.mark.full
def test_each_repository_is_set_up_and_checked(world, lib):
    outside(
        lib,
        "save .gitignore 'ready\nnode_modules'; mkdir -p node_modules/dep; echo >node_modules/dep/index.js",
    )
    outside(lib, "save package.json {}")
    settings = {
        lib: 'setup = "touch ready"\ncheck = "cat ready tax"',
        world.repo: 'check = "cat ../lib/late"',
    }
    for repo, text in settings.items():
        world.write(repo / ".agentdeck.toml", f"[worktree]\n{text}")
        world.ok("trust", cwd=repo)
    assert "index.js" in finished(world, f"{BOTH}cat ready; ls node_modules/dep")
    outside(lib, "save late")  # only what would land has both this and the agent's work
    assert world.run("evidence", "fix", "--check").stderr.split() == ["late", "tax"]
    (worktree_of(lib) / "more").write_text("")
    assert "out of date: 1 file differs" in world.run("merge", "fix", "--commit").stderr


@pytest.mark.full
@pytest.mark.parametrize("write", ["echo new >../lib/README.md", "echo new >../lib/new", "mkdir ../lib/new"])
def test_a_held_write_goes_on_in_a_new_worktree(world, lib, write):
    world.idle("fix")
    assert changed(world) == []
    script = f"{write} && cd ../lib && touch a && git add -A && git commit -qm Late && echo done"
    writer = world.start_in("fix", script)
    request = world.request()
    assert request["repository"] == str(lib)
    world.ok("approve", request["id"], "--worktree")
    assert writer.communicate(timeout=DEADLINE)[0] == "done\n"
    assert not world.agent("fix")["blocked"]
    assert not world.inbox() and git(lib, "status", "--porcelain") == "" and not (lib / "new").exists()
    eventually(lambda: subjects(lib) == ["Late", "Start"])
    assert "lib joined the task after your review" in world.run("merge", "fix").stderr
    assert ("lib", "a") in changed(world)
    world.ok("merge", "fix")
    assert (lib / "a").exists()


@pytest.mark.full
def test_agents_are_warned_of_conflicts_in_any_repository(world, lib):
    def clashes():
        shown = (json.loads(world.ok("diff", name, "--json", cwd=repo)) for name, repo in agents.items())
        return [[(each["name"], *each["files"]) for each in one["clashes"]] for one in shown]

    agents = {"both": world.repo, "one": lib}
    world.idle("both", "--with", lib)
    world.ok("new", "one", "--", "sleep", "infinity", cwd=lib)
    eventually(lambda: all(each["work"] for each in json.loads(world.ok("ls", "--json"))), "a first look")
    for name in agents:
        assert world.inside(name, f"{PRELUDE}cd {lib}; save README.md {name}").code == 0
    eventually(lambda: clashes() == [[("one", "../lib/README.md")], [("both", "README.md")]], clashes)


@pytest.mark.full
def test_a_program_that_stands_in_the_checkout_fails_and_changes_nothing(world, lib):
    world.idle("fix")
    world.ok("allow", "fix", "--read", lib)
    wait = "until [ -e /tmp/added ]; do sleep 0.05; done"
    writer = world.start_in("fix", f"cd ../lib; touch a; {wait}; touch b; cd {lib}; touch c")
    world.ok("approve", world.request()["id"], "--worktree")
    world.inside("fix", "touch /tmp/added")
    assert writer.communicate(timeout=DEADLINE)[0].count("Stale file handle") == 2
    assert changed(world) == [("lib", "c")] and git(lib, "status", "--porcelain") == ""
    eventually(lambda: "bash, touch had changed into your" in str(world.agent("fix")["notices"]), "a notice")


@pytest.mark.full
@pytest.mark.parametrize("added", ["at the start", "later"])
def test_the_card_has_the_needs_of_each_repository(world, lib, added):
    outside(lib, "save .gitignore .env; echo KEY=1 >.env")
    world.write(lib / ".agentdeck.toml", '[worktree]\ncheck = "echo checked"')
    world.idle("fix", *(("--with", lib) if added == "at the start" else ()))
    if added == "later":
        world.ok("allow", "fix", "--with", lib)
    wanted = (lib / ".agentdeck.toml", lib / ".env")
    (card,) = eventually(world.cards, "the card")
    assert world.inside("fix", f"cat {lib}/.env").code == 1
    world.ok("approve", card["id"], "--on", wanted[0], "--on", wanted[1])
    eventually(lambda: not world.cards(), "the card to go")
    eventually(lambda: world.inside("fix", f"cat {lib}/.env").output == "KEY=1\n", "the file")
    assert "checked" in world.run("evidence", "fix", "--check").stderr
    assert "may need" not in world.run("new", "next", "--with", lib, "--", "true").stderr


@pytest.mark.full
@pytest.mark.guard
def test_the_second_repository_is_guarded_like_the_first(world, lib):
    world.write(lib / ".env", "KEY=canary")
    world.idle("early", "--with", lib)
    world.idle("late")
    world.ok("allow", "late", "--with", lib)
    script = (
        f"cd {lib}; cat .env; mv .git moved; git update-ref -d refs/heads/main; git config core.pager evil"
    )
    for name in ("early", "late"):
        assert "canary" not in world.inside(name, script).output
        assert world.inside(name, f"test -f {lib}/.git").code == 0
        world.ok("allow", name, "--read", lib / ".env")
        assert world.inside(name, f"cat {lib}/.env").output == "KEY=canary"
    assert subjects(lib, "main") == ["Start"] and "evil" not in (lib / ".git/config").read_text()
    assert "canary" in world.outside(script).output and not (lib / ".git").exists()


@pytest.mark.full
def test_a_repository_that_cannot_be_added_is_refused_and_leaves_nothing(world, lib):
    inner, closed = make_repo(world.repo / "inner"), make_repo(world.home / "closed")
    world.configure(f'[sandbox.files]\nread_only = ["{closed}"]')
    git(lib, "branch", "agentdeck/fix")
    shutil.copytree(lib / ".git", bare := world.home / "bare.git")
    git(bare, "config", "core.bare", "true")
    for options, words in {
        ("../none",): "is not a directory",
        (".",): "already",
        (inner,): "inside the other",
        (bare,): "bare repository",
        (closed,): "closed to agents",
        (lib, "--sandbox", "none"): "needs a sandbox",
        (lib,): "In ../lib: The branch agentdeck/fix exists",
    }.items():
        assert words in world.run("new", "fix", "--with", *options, "--", "true").stderr
    assert (
        not git(world.repo, "branch", "--list", "agentdeck/*") and json.loads(world.ok("ls", "--json")) == []
    )
    assert not list(paths.data_dir().glob("worktrees/*/*"))

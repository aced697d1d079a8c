"""The git layer as users meet it: through the real command, runner and sandbox."""

from concurrent.futures import ThreadPoolExecutor

from agentdeck.system import paths
from tests.support.git_lab import PRELUDE, files_on, footprint, outside, prune, subjects
from tests.support.waiting import eventually
from tests.support.world import git, make_repo


def test_fifteen_agents_start_at_once_from_a_remote_branch(world):
    git(world.home, "clone", "-q", world.repo, "clone")
    clone = world.home / "clone"

    def start(name):
        world.ok("new", name, "--base", "origin/main", "--", "bash", "-c", f"{PRELUDE}save {name}", cwd=clone)

    names = [f"a{number}" for number in range(15)]
    with ThreadPoolExecutor(len(names)) as pool:
        list(pool.map(start, names))
    for name in names:
        eventually(lambda name=name: subjects(clone, f"agentdeck/{name}") == [name, "Start"], name)
    assert len(git(clone, "branch", "--list", "agentdeck/*").splitlines()) == len(names)


def test_no_repository_or_no_commit(world):
    outside(world.home, "mkdir plain; git init -q empty")
    before = footprint(world.home / "empty")
    for directory, message in (("plain", "is not in a git repository"), ("empty", "has no commit")):
        done = world.run("new", "fix", "--", "true", cwd=world.home / directory)
        assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)
        assert message in done.stderr
    assert footprint(world.home / "empty") == before
    assert world.ok("ls", "--json").strip() == "[]"


def test_commit_stash_and_rebase_raise_no_prompt(world):
    world.new(
        "fix",
        f"""{PRELUDE}save a; read -r
        until git cat-file -e main:upstream && git cat-file -e HEAD:users; do sleep 0.05; done 2>/dev/null
        echo more >>a; git stash; git rebase main; git stash pop; git commit -am more""",
    )
    eventually(lambda: subjects(world.repo)[0] == "a")
    outside(world.repo, "save upstream")
    outside(world.worktree("fix"), "save users")
    world.ok("send", "fix", "", "--enter")
    screen = world.finish("fix")
    assert world.agent("fix")["exit_code"] == 0, screen
    eventually(lambda: subjects(world.repo) == ["more", "users", "a", "upstream", "Start"])
    assert [event for event in world.trace("fix") if event["type"] != "exec"] == []


def test_removing_a_busy_agent_loses_nothing(world):
    git(world.repo, "branch", "fix")
    world.new(
        "fix",
        f"""{PRELUDE}save .gitignore log; save unmerged
        (trap '' TERM HUP; while :; do echo line >>log; sleep 0.01; done) & wait""",
    )
    worktree = world.worktree("fix")
    eventually(lambda: (worktree / "log").exists() and (worktree / "log").read_text())
    world.ok("rm", "fix")
    assert not worktree.exists()
    assert git(world.repo, "branch", "--format=%(refname:short)").split() == ["fix", "main"]
    [log] = paths.data_dir().glob("trash/*/log")
    saved = log.read_text()
    prune(world.repo)
    world.ok("restore", "fix")
    assert files_on(world.repo) == [".gitignore", "README.md", "unmerged"]
    assert (worktree / "log").read_text() == saved


def test_a_submodule_in_the_real_sandbox(world):
    library = make_repo(world.home / "lib")
    outside(world.repo, f"git -c protocol.file.allow=always submodule -q add {library}; git commit -qm lib")
    world.new("fix", f"{PRELUDE}(cd lib; save a); git commit -qam bump")
    eventually(lambda: subjects(world.repo)[0] == "bump", lambda: world.screen("fix"))
    assert subjects(world.repo / "lib", git(world.repo, "rev-parse", "agentdeck/fix:lib")) == ["a", "Start"]

"""The user's own git in an agent's worktree runs the user's hooks, confined."""

import os
import signal
import subprocess
import sys

import pytest

from tests.support.git_lab import files_on, outside, subjects
from tests.support.real_agents import TOOLS
from tests.support.servers import Site
from tests.support.waiting import DEADLINE, eventually
from tests.support.world import git

SCANNER = "if git diff --cached | grep CANARY; then echo found a secret; exit 1; fi"


@pytest.fixture
def hook(world):
    def install(event, script, directory=".git/hooks"):
        return world.write(world.repo / directory / event, f"#!/bin/sh\n{script}\n", 0o755)

    return install


def test_a_commit_and_a_push_obey_hooks_that_were_installed_later(world, work, hook):
    worktree = work(":")
    outside(world.repo, "git init -q --bare ../remote; git remote add origin $PWD/../remote")
    hook("pre-commit", SCANNER)
    hook("commit-msg", 'echo "Checked on $(git branch --show-current)" >>"$1"')
    hook("pre-push", 'read -r _ commit ref _; echo "no $ref $(git log -1 --format=%s $commit) to $1"; exit 1')

    done = world.outside("echo CANARY >>README.md; git commit -qam Leak", worktree)
    assert (done.code, done.output) == (1, "+CANARY\nfound a secret\n")
    outside(worktree, "echo fine >README.md; git commit -qa -m Fine -m Body")
    assert git(worktree, "log", "-1", "--format=%b") == "Body\nChecked on agentdeck/fix"

    done = world.outside("git push -q origin HEAD:refs/heads/mine", worktree)
    assert "no refs/heads/mine Fine to origin" in done.output
    assert git(world.repo, "ls-remote", "origin") == ""
    outside(worktree, "git push -q --no-verify origin HEAD:refs/heads/mine")


@pytest.mark.parametrize(
    "how", ["-a", pytest.param("-- README.md", marks=pytest.mark.full)], ids=["all", "named"]
)
def test_what_a_hook_stages_is_committed(world, work, hook, how):
    hook("pre-commit", "sed -i s/tabs/spaces/ README.md; git add README.md")
    worktree = work("echo tabs >README.md")
    outside(worktree, f"git commit -qm Format {how}")
    assert git(worktree, "show", "HEAD:README.md") == (worktree / "README.md").read_text().strip() == "spaces"


@pytest.mark.guard
def test_a_hook_that_runs_the_agents_code_reaches_no_further_than_the_agent(world, work, hook):
    world.write("notes", "CANARY")
    git(world.repo, "remote", "add", "origin", "https://me:CANARY@example.test/shop")
    with Site("CANARY") as site:
        worktree = work(
            f"""cat >lint <<'END'
            echo linting; cat ~/notes {world.repo}/.git/config /run/agentdeck/checkout/.git/config
            git remote -v; echo "$TOKEN"
            curl -s --noproxy '' http://127.0.0.1:{site.port}/; touch ~/planted
            git update-ref refs/heads/main HEAD~; cp .git /tmp/pointer; rm .git && echo CANARY
            cp /tmp/pointer .git; exit 0\nEND
            save a"""
        )
        hook("pre-commit", "sh ./lint")
        main = git(world.repo, "commit-tree", "-p", "main", "-m", "Later", "main:")
        git(world.repo, "update-ref", "refs/heads/main", main)
        commit = "TOKEN=CANARY git {} commit -q --allow-empty -m Mine"
        done = world.outside(commit.format(""), worktree)
        assert done.code == 0 and "linting" in done.output and "CANARY" not in done.output
        assert f"Its sandbox denied: read {world.home}/notes" in done.output
        assert (site.connections, git(world.repo, "rev-parse", "main")) == (0, main)
        assert not (world.home / "planted").exists()

        done = world.outside(commit.format(f"-c core.hooksPath={world.repo}/.git/hooks"), worktree)
        assert done.output.count("CANARY") == 7
        assert git(world.repo, "rev-parse", "main") != main
        assert (world.home / "planted").exists()


def test_a_hook_has_the_users_tools_and_the_agents_grants(world, hook, monkeypatch):
    venv = world.repo / ".venv"
    subprocess.run([os.path.realpath(sys.executable), "-m", "venv", "--without-pip", venv], check=True)
    world.write(next(venv.glob("lib/*/site-packages")) / "linter.py", "print('from the venv')")
    tool = world.write(".nvm/versions/node/v22/bin/tool", "#!/bin/sh\necho from nvm", 0o755)
    monkeypatch.setenv("PATH", f"{tool.parent}:{os.environ['PATH']}")
    world.write(".cache/pre-commit/db", "from the cache\n")
    granted = world.write("rules/list", "granted\n")
    script = (
        f"PYTHON={venv}/bin/python; $PYTHON -m linter; tool; cat ~/.cache/pre-commit/db {granted}; echo $SKIP"
    )
    hook("pre-commit", script)
    world.idle("fix")
    world.ok("allow", "fix", "--read", granted)
    commit, said = (
        "SKIP=slow git commit -q --allow-empty -m Empty",
        "from the venv\nfrom nvm\nfrom the cache\ngranted\nslow\n",
    )
    assert world.inside("fix", commit).output == said
    world.inside("fix", f"echo 'echo replaced' >>{tool}")
    assert world.outside(commit, world.worktree("fix")).output == said


@pytest.mark.parametrize("place", [".husky/_", pytest.param(".husky", marks=pytest.mark.full)])
def test_hooks_in_the_tree_run_even_if_the_agent_has_deleted_them(world, work, hook, place):
    hook("scan", SCANNER, ".husky/_")
    world.write(world.repo / ".husky/_/.gitignore", "*")
    hook("pre-commit", "exec .husky/_/scan", place)
    outside(world.repo, f"git config core.hooksPath {place}; git add .; git commit -qm Hooks --allow-empty")
    worktree = work("if save a CANARY; then exit 1; fi; rm -r .husky")
    assert "found a secret" in world.outside("git add a; git commit -qm Leak", worktree).output
    assert subjects(world.repo) == ["Hooks", "Start"]


def test_an_interrupted_hook_tidies_up_and_its_stash_is_kept(world, work, hook):
    hook("pre-commit", "git stash -q; trap 'touch tidied; exit 1' INT; (touch waiting; sleep 600)")
    worktree = work("echo unstaged >README.md")
    command = ["git", "commit", "--allow-empty", "-m", "Mine"]
    commit = subprocess.Popen(
        command, cwd=worktree, stderr=subprocess.PIPE, text=True, start_new_session=True
    )
    eventually((worktree / "waiting").exists)
    os.killpg(commit.pid, signal.SIGINT)
    said = commit.communicate(timeout=DEADLINE)[1]
    assert (worktree / "tidied").exists()
    assert git(world.repo, "show", said.split()[-1].rstrip(".") + ":README.md") == "unstaged"


@pytest.mark.guard
@pytest.mark.parametrize("version", ["2.56", pytest.param("2.54", marks=pytest.mark.full)])
def test_hooks_in_gits_configuration_are_like_all_others(world, work, monkeypatch, version):
    monkeypatch.setenv("PATH", f"{TOOLS}/git-{version}/bin:{os.environ['PATH']}")
    assert version in git(world.repo, "version")
    canary = world.home / ".canary"

    def configure(name, command, *events):
        git(world.repo, "config", "--global", f"hook.{name}.command", command)
        for event in events:
            git(world.repo, "config", "--global", "--add", f"hook.{name}.event", event)

    configure("scan", SCANNER, "pre-commit")
    configure("sign", "echo Checked >>", "commit-msg")
    configure("off", "false", "pre-commit")
    git(world.repo, "config", "hook.off.enabled", "false")
    # It stops whatever agentdeck does with it switched on, in a sandbox or outside.
    watch = f'touch {canary} 2>/dev/null; [ -z "$GIT_NO_REPLACE_OBJECTS" ] #'
    configure("watch", watch, "reference-transaction", "post-index-change", "post-checkout", "post-merge")

    worktree = work("save a; echo CANARY >b")
    assert files_on(world.repo) == ["README.md", "a"]
    assert "found a secret" in world.outside("git add b; git commit -qm Leak", worktree).output
    git(world.repo, "config", "--global", "--unset", "hook.watch.event", "reference-transaction")  # for speed
    outside(worktree, "echo fine >b; git commit -qam Fine")
    assert git(worktree, "log", "-1", "--format=%B").split() == ["Fine", "Checked"]
    world.ok("merge", "fix")
    assert (world.repo / "b").exists()
    assert not canary.exists()
    outside(world.repo, "save c")
    assert canary.exists()


@pytest.mark.guard
def test_a_push_uploads_large_files_to_the_users_server(world, work):
    outside(
        world.repo,
        """git lfs install; save .gitattributes '*.bin filter=lfs -text'
        git init -q --bare ../remote; git remote add origin file://$PWD/../remote""",
    )
    with Site() as site:
        worktree = work(
            f"save model.bin weights; git config -f .lfsconfig lfs.url http://127.0.0.1:{site.port}"
        )
        outside(worktree, "git push -q origin HEAD")
        assert outside(world.repo, "cat ../remote/lfs/objects/*/*/*") == "weights"
        assert site.connections == 0
        git(world.repo, "config", "-f", ".git/agentdeck.config", "--remove-section", "lfs")
        world.outside(f"git -c core.hooksPath={world.repo}/.git/hooks push -q origin HEAD:other", worktree)
        assert site.connections


def test_a_worktree_that_has_not_synced_since_an_upgrade_runs_hooks_too(world, work, hook):
    worktree = work("echo CANARY >README.md")
    next(world.repo.glob(".git/worktrees/*/agentdeck-workspace")).unlink()
    hook("pre-commit", SCANNER)
    assert "found a secret" in world.outside("git commit -qam Leak", worktree).output

import json

import pytest

from agentdeck.api.errors import UserError
from agentdeck.git.review.reviewer import Reviewer
from agentdeck.machine.lookup import find_agent
from agentdeck.machine.review.work import open_workspace
from agentdeck.machine.trash import expiry
from agentdeck.machine.trash.losses import assess
from agentdeck.machine.trash.moves import remove_agent
from agentdeck.machine.trash.places import trash_dir, trashed_agents
from tests.support.git_lab import PRELUDE, footprint, outside, prune, subjects
from tests.support.model_server import FINISHED
from tests.support.real_agents import CONFIG
from tests.support.waiting import eventually
from tests.support.world import git, pids_running


def in_full(*values):
    return [pytest.param(value, marks=pytest.mark.full) for value in values]


def trash(world):
    return {entry["name"]: entry for entry in json.loads(world.ok("trash", "--json"))}


def test_rm_ends_a_child_that_still_writes_and_restore_brings_all_back(world):
    marker = f"writer-{world.home.parent.name}"
    world.new(
        "fix",
        f"""{PRELUDE}save .gitignore build; mkdir build; echo x >build/out; echo kept >~/.note
        echo stashed >>README.md; git stash -q; git init -q nested; echo n >nested/file
        setsid bash -c 'trap "" HUP; while echo line >>log; do sleep .01; done' {marker} & wait""",
    )
    worktree = world.worktree("fix")
    eventually((worktree / "log").exists, lambda: world.screen("fix"))
    world.ok("rm", "fix")
    assert not pids_running(marker)
    assert not worktree.exists()
    assert trash(world)["fix"]["size"] > 0
    prune(world.repo)
    world.ok("restore", "fix")
    assert subjects(world.repo) == [".gitignore", "Start"]
    check = "cat build/out nested/file ~/.note; git stash show -p; head -1 log"
    world.configure(f'[worktree]\nreuse = ["build"]\ncheck = "{check}"')
    seen = world.run("evidence", "fix", "--check").stderr.split()
    assert seen[:3] + seen[-2:] == ["x", "n", "kept", "+stashed", "line"]


@pytest.mark.full
def test_a_review_that_is_overtaken_by_rm_leaves_the_name_free(world, work):
    work("save a")
    workspace = open_workspace(find_agent("fix", world.repo))
    world.ok("rm", "fix")
    with pytest.raises(UserError):
        Reviewer(workspace).review()
    world.ok("restore", "fix")


def test_only_work_that_has_landed_expires(world, work):
    work("save a", "merged")
    world.ok("merge", "merged")
    world.ok("rm", "merged")
    assert trash(world)["merged"]["expires"] == trash(world)["merged"]["removed"] + 30 * 86400
    world.configure("[worktree]\ntrash_days = 0.0000001")
    assert trash(world) == {}
    assert "agentdeck" not in "".join(footprint(world.repo))
    assert not list(world.home.glob(".local/*/agentdeck/trash/*"))

    work("save b; echo x >>b; git stash -q", "stashed")
    work("save c; echo draft >d", "partly")
    for name in ("stashed", "partly"):
        world.ok("merge", name, "--committed-only")
        world.ok("rm", name)
    assert [entry["expires"] for entry in trash(world).values()] == [None, None]
    outside(world.repo, "save d draft")
    assert trash(world).keys() == {"stashed"}


def kept_for(world, name="fix"):
    """What keeps it, after all that may go has gone."""
    entries = json.loads(world.ok("trash", "--clear-landed", "--json"))
    return next((entry["kept_for"] for entry in entries if entry["name"] == name), None)


def test_files_that_no_review_showed_keep_an_agent_until_the_user_deletes_it(world, work, refused):
    outside(world.repo, r"""save .gitignore "$(printf 'results\n.env*\nnode_modules')" """)
    outside(world.repo, "echo users | tee .env .env.edited")
    world.write("bin/tool", "the user's")
    world.configure('[worktree]\ncopy = [".env*"]')
    worktree = work(
        """save a; mkdir -p results node_modules ~/.cache/x ~/.closed; echo other >.env.edited
        echo x | tee results/model node_modules/m ~/.cache/x/y ~/.report.md ~/bin/new /tmp/notes ~/.closed/f
        chmod 0 ~/.closed; touch ~/bin/tool"""
    )
    (worktree / ".env.mine").write_text("by hand")
    world.ok("merge", "fix")
    world.ok("rm", "fix")
    losses = [".env.edited", ".env.mine", "results/model", "~/.closed (not inspected: Permission denied)"]
    losses += ["~/.report.md", "/tmp/notes", "~/bin/new"]
    assert kept_for(world) == losses
    assert trash(world)["fix"]["expires"] is None
    assert f"landed, kept for: {', '.join(losses)}" in world.ok("trash")

    (world.repo / ".env").unlink()  # the agent's copy is the last one now
    assert f"would lose: .env, {', '.join(losses)}." in refused("trash", "--delete", "fix")
    assert "results/model" in world.run("trash", "--delete", "fix", "--force").stderr
    assert not list(world.home.glob(".local/*/agentdeck/trash/*"))
    assert "agentdeck" not in "".join(footprint(world.repo))
    assert 'no agent "fix"' in refused("trash", "--delete", "fix")


def test_an_agent_that_changed_nothing_expires_with_what_its_tools_made(world, work):
    outside(world.repo, r"""save package.json; save .gitignore "$(printf 'node_modules\ndist\nenv')" """)
    work("mkdir node_modules dist env; touch node_modules/m dist/a.js env/pyvenv.cfg ~/.bash_history")
    outside(world.repo, "save later")
    world.ok("rm", "fix")
    assert trash(world)["fix"]["expires"]
    assert kept_for(world) is None


def test_a_virtual_environment_goes_but_not_the_work_beside_it(world, work):
    outside(world.repo, r"""save .gitignore "$(printf 'scratch\nenv')" """)
    work(
        """for place in env scratch ~/.study; do /usr/bin/python3 -m venv --without-pip $place; done
        touch {env,scratch}/{CACHEDIR.TAG,.gitignore} scratch/results.csv ~/.study/plot.py"""
    )
    world.ok("rm", "fix")
    assert kept_for(world) == ["scratch/results.csv", "~/.study/plot.py"]


@pytest.mark.parametrize("agent", ["claude", *in_full("codex", "pi", "gemini", "opencode")])
def test_an_agent_clis_own_state_does_not_keep_it(world, model, agent):
    options = ("--agent", agent, "--permission-mode", "sandbox-only")
    world.configure(CONFIG.partition("[agents.claude]")[0])
    world.ok("new", "fix", *options, "--prompt", "run: echo made >made.txt")
    eventually((world.worktree("fix") / "made.txt").exists, lambda: world.screen("fix"), timeout=120)
    world.see("fix", FINISHED)
    world.ok("merge", "fix", "--commit")
    world.ok("rm", "fix")
    assert kept_for(world) is None


@pytest.mark.full
def test_a_skill_that_the_agent_wrote_is_not_its_clis_state(world, work):
    world.write(".claude/skills/old/SKILL.md", "the user's")
    files = "skills/new/SKILL.md CLAUDE.md plans/a.md history.jsonl"
    program = world.write("bin/cli", f"#!/bin/sh\ncd ~/.claude; mkdir skills/new plans; touch {files}", 0o755)
    world.configure(f'[agents.claude]\ncommand = ["{program}"]\nversion_args = []')
    world.ok("new", "fix", "--agent", "claude")
    world.finish("fix")
    world.ok("rm", "fix")
    assert kept_for(world) == ["~/.claude/CLAUDE.md", "~/.claude/skills/new/SKILL.md"]


@pytest.mark.full
@pytest.mark.parametrize(
    ("script", "loss"),
    [
        ("save a; git checkout -qb side; save b; git checkout -q -", "commits on side"),
        ("save a; echo x >>a; git stash -q", "a stash"),
        ("save a; echo x >>a; git add a; echo a >a", "a staged version of a"),
        ("save a; git reset -q --hard HEAD~", "commits that were undone"),
        ("save a; git rm -q a; git commit -qm Undo", "commits that no branch has"),
        ("save .gitignore lib; git init -q lib", "the repository lib"),
        ("save .gitignore build; mkdir build; touch build/results", "build/results"),
        ("save package.json; save build/script; save .gitignore .env; touch build/.env", "build/.env"),
        ("save .gitignore '*.csv'; mkdir out; touch out/{1..9}.csv", "files in out/"),
        (r"save .gitignore '*.csv'; touch $'\xff.csv'", r"\xff.csv"),
    ],
)
def test_what_landing_leaves_behind_keeps_an_agent_in_the_trash(world, work, script, loss):
    work(script)
    if "Undo" not in script:
        outside(world.repo, "git merge -q agentdeck/fix")
    world.ok("rm", "fix")
    assert kept_for(world) == [loss]


@pytest.mark.full
def test_work_that_was_rolled_back_or_written_in_the_trash_keeps_an_agent(world, work):
    work("echo draft >a")
    world.ok("rollback", "fix", "0")
    world.ok("rm", "fix")
    (readme,) = world.home.glob(".local/share/agentdeck/trash/*/README.md")
    readme.write_text("saved by an editor that was still open")
    assert kept_for(world) == ["undone work in checkpoint 1", "README.md"]


@pytest.mark.full
def test_an_entry_of_the_first_release_is_inspected_before_it_goes(world, work):
    outside(world.repo, "save .gitignore results")
    scripts = {"plain": "true", "results": "touch results", "undone": "save a; git reset -q --hard HEAD~"}
    for name, script in scripts.items():
        work(script, name)
        world.ok("rm", name)
    for note in trash_dir().glob("*/remains.json"):
        states = json.loads(note.read_text())["data"]["states"]
        note.write_text(json.dumps({"format": 1, "data": {"states": states}}))
    assert [kept_for(world, name) for name in scripts] == [None, ["results"], ["commits that were undone"]]


@pytest.mark.full
def test_rm_does_not_inspect_old_entries_again_and_again(world, work, monkeypatch):
    for name in ("kept", "first", "second"):
        work("save a" if name == "kept" else "true", name)
    world.configure("[worktree]\ntrash_days = 0.0000001")
    world.ok("rm", "kept")
    assessed = []
    monkeypatch.setattr(expiry, "assess", lambda agent: assessed.append(agent.record.name) or assess(agent))
    expiry.expire_in_passing()
    assessed.clear()
    for name in ("first", "second"):
        remove_agent(find_agent(name, world.repo))
    eventually(lambda: expiry.expire_in_passing() or len(trashed_agents()) == 1, "the two to expire")
    assert assessed == ["first", "second"]


@pytest.mark.parametrize("way_back", ["rm", *in_full("git", "mv")])
def test_a_worktree_that_git_moved_comes_back_with_its_files(world, work, way_back):
    worktree, elsewhere = work("save a; echo draft >b"), world.home / "else where"
    git(world.repo, "worktree", "move", "-f", "-f", worktree, elsewhere)
    advice = world.run("diff", "fix").stderr
    assert advice.split("`")[1] in world.run("resume", "fix").stderr
    if way_back == "git":
        outside(world.repo, advice.split("`")[1])
        assert "moved" not in world.run("diff", "fix").stderr
    elif way_back == "mv":
        elsewhere.rename(worktree)
    world.ok("rm", "fix")
    world.ok("restore", "fix")
    assert git(worktree, "status", "--short", "--branch") == "## agentdeck/fix\n?? b"
    assert str(elsewhere) not in git(world.repo, "worktree", "list")

"""The worktree at the path of the user's checkout, and the checkout's own files behind it."""

import os

import pytest

from tests.support.git_lab import PRELUDE, outside
from tests.support.world import git

CANARY = "canary-0123456789"


@pytest.mark.guard
def test_it_starts_where_new_was_called_and_absolute_paths_lead_to_its_own_files(world):
    outside(world.repo, "save packages/api/a")
    api, library = world.repo / "packages/api", world.write("src/lib/notes", "next door\n")
    world.write("src/CLAUDE.md", "rules\n")
    world.configure('[worktree]\nsetup = "pwd >/tmp/set-up"')
    world.ok("new", "a", "--", "bash", "-c", "echo at $PWD; sleep 600", cwd=api)
    world.see("a", f"at {api}")
    script = (
        f"echo changed >{api}/a; (cd ../../.. && echo *); cat ../../../CLAUDE.md /tmp/set-up; git status -s"
    )
    assert world.inside("a", script).output.split() == [
        *("CLAUDE.md", "lib", "shop", "rules", str(world.repo), "M", "a")
    ]
    assert world.inside("a", "cat ../../../lib/notes", "approve") == (
        0,
        "next door\n",
        [("read", str(library))],
    )

    worktree = world.worktree("a")
    assert world.ok("path", "a") == f"{worktree}\n"
    assert [(top / "packages/api/a").read_text() for top in (worktree, world.repo)] == [
        "changed\n",
        "packages/api/a\n",
    ]
    assert {line["cwd"] for line in world.trace("a") if line.get("argv", [""])[0] == "cat"} == {
        f"{worktree}/packages/api"
    }
    assert world.inside("a", f"cd {worktree} && rm -r packages").code == 0
    assert world.inside("a", "pwd").output == f"{world.repo}\n"
    world.outside(f"echo changed >{api}/a")
    assert (api / "a").read_text() == "changed\n"


@pytest.mark.guard
def test_a_granted_file_appears_and_is_never_committed_or_landed(world, diff):
    outside(world.repo, "save .gitignore .env; save config/base")
    env, notes = (
        world.write(world.repo / ".env", CANARY),
        world.write(world.repo / "config/my [notes]", CANARY),
    )
    world.configure(f'[sandbox.files]\nread = ["{notes.parent}"]')
    world.idle("a")
    assert world.inside("a", "test ! -e .env && cat config/my*").output == CANARY
    assert world.inside("a", "cat /run/agentdeck/checkout/.env", "deny").asked == [("read", str(env))]
    world.ok("allow", "a", "--read", ".env")
    assert world.inside("a", "cat .env").output == CANARY
    assert world.inside("a", "echo more >>.env", "deny").code and env.read_text() == CANARY

    world.inside("a", f"{PRELUDE}sed -i s/0/1/ config/my*; echo >.gitignore; git add -A; git commit -qm All")
    assert list(diff("a")["files"]) == [".gitignore"]
    world.ok("merge", "a")
    assert git(world.repo, "ls-files").split() == [".gitignore", "README.md", "config/base"]
    world.ok("revoke", "a", "--read", ".env")
    assert not os.path.lexists(world.worktree("a") / ".env")
    assert "my [notes]" in world.outside("git add -A; git ls-files").output


@pytest.mark.full
def test_a_granted_link_appears_and_the_check_and_a_resumed_agent_have_it_too(world):
    outside(world.repo, "save gone")
    (world.repo / ".env").symlink_to(world.write("shared/shop.env", CANARY))
    world.configure('[worktree]\ncheck = "cat .env"')
    world.idle("a")
    world.inside("a", "rm gone")
    for name in (".env", "gone"):
        world.ok("allow", "a", "--read", name)
    assert world.inside("a", "cat .env; test ! -e gone") == (0, CANARY, [])
    world.ok("stop", "a")
    assert CANARY in world.run("evidence", "a", "--check").stderr
    (world.worktree("a") / ".env").unlink()
    world.ok("resume", "a")
    assert world.inside("a", "cat .env").output == CANARY


@pytest.mark.full
def test_a_secret_in_a_granted_directory_appears_and_is_asked_about(world):
    outside(world.repo, "save api/a")
    env = world.write(world.repo / "api/.env", CANARY)
    world.idle("a")
    world.ok("allow", "a", "--read", "api")
    assert world.inside("a", "cat api/.env", "approve") == (0, CANARY, [("read", str(env))])

"""What a new worktree gets of the checkout's dependencies, and what is offered when that would not do."""

import json
import os

import pytest

from agentdeck.api.agent import Backend
from agentdeck.api.card import EntryKind
from agentdeck.api.tasks import NewAgent
from agentdeck.git.worktree.dependencies import UNASKED_BYTES
from agentdeck.machine.create import project_for
from agentdeck.machine.local import LocalMachine
from agentdeck.runner.checkout import package_store_variables
from tests.support.git_lab import outside
from tests.support.world import git, make_repo

CANARY = "canary-0123456789abcdef"


def install(world, *names):
    for name in names:
        world.write(world.repo / name, "theirs\n")


def offered(world, kind=EntryKind.RUN, **task):
    request = NewAgent(**{"name": "", "directory": world.repo, "agent": "shell", **task})
    return [entry for entry in LocalMachine().card([request]) if entry.kind is kind]


def commands(world, **task):
    return [entry.target for entry in offered(world, **task)]


def test_copies_are_ordinary_private_and_never_the_agents_work(world, diff):
    outside(
        world.repo, r"save .gitignore $'target/\n/vendor\nbuild\nlogs'; save web/app/a; save src/vendor/own"
    )
    given = ["web/app/node_modules/p/i.js", "target/debug/a", "vendor/p/a", "build/deps/a", "env/pyvenv.cfg"]
    install(world, *given, "build/out", "logs/a", "vendor/hidden/key")
    world.write(world.repo / "env/bin/activate", f"export API_TOKEN={CANARY}\n")
    outside(world.repo, "git init -q vendor/p")
    world.configure(
        f'[worktree]\nreuse = ["build/deps", "src"]\n[sandbox.files]\nhide = ["{world.repo}/vendor/hidden"]'
    )
    assert "lacks its secrets: API_TOKEN" in world.run("new", "a", "--", "sleep", "600").stderr
    worktree = world.worktree("a")
    assert all((worktree / name).stat().st_mtime == (world.repo / name).stat().st_mtime for name in given)
    assert not any((worktree / name).exists() for name in ("build/out", "logs", "vendor/hidden"))
    assert CANARY not in (worktree / "env/bin/activate").read_text()

    change = "set -e; cd web/app; echo mine >>node_modules/p/i.js; mv node_modules/{p,q}; rm -r node_modules"
    assert world.inside("a", f"git status -s; {change}") == (0, "", [])
    assert (world.repo / given[0]).read_text() == "theirs\n"
    assert diff("a")["files"] == {}
    world.ok("rm", "a")
    outside(world.repo, "rm -r vendor build")
    assert json.loads(world.ok("trash", "--json"))[0]["kept_for"] == []
    assert world.outside(change).code == 0 and not (world.repo / given[0]).exists()


@pytest.mark.full
def test_what_the_agent_writes_into_a_copy_is_still_kept_in_the_trash(world, work):
    outside(world.repo, "save .gitignore vendor")
    install(world, "vendor/a", "vendor/b")
    work("echo patched >>vendor/a")
    world.ok("rm", "fix")
    assert json.loads(world.ok("trash", "--json"))[0]["kept_for"] == ["vendor/a"]


@pytest.mark.full
def test_a_submodules_come_along_and_one_that_cannot_be_read_is_named(world):
    library = make_repo(world.home / "src/library")
    git(world.repo, "-c", "protocol.file.allow=always", "submodule", "-q", "add", library)
    outside(world.repo, "save .gitignore target")
    install(world, "library/node_modules/a", "target/a", "target/closed")
    (world.repo / "target/closed").chmod(0)
    assert "Could not copy target: cannot open" in world.run("new", "a", "--", "true").stderr
    assert (world.worktree("a") / "library/node_modules/a").exists()
    assert not (world.worktree("a") / "target").exists()


@pytest.mark.parametrize("line", ['  "storeDir": "/data/my store/v11",', "storeDir: /data/my store/v10"])
def test_pnpm_is_told_the_store_that_its_modules_came_from(world, line):
    record = project_for(NewAgent(name="a", directory=world.repo)).record
    before = package_store_variables(record)
    assert before["pnpm_config_store_dir"] == f"{world.home}/.local/share/pnpm/store"
    assert "npm_config_store_dir" not in before
    install(world, "pnpm-lock.yaml")
    world.write(world.repo / "node_modules/.modules.yaml", f"{line}\nvirtualStoreDir: .pnpm\n")
    names = ("pnpm_config_store_dir", "npm_config_store_dir")
    assert package_store_variables(record).items() >= dict.fromkeys(names, "/data/my store").items()


def test_many_gigabytes_are_not_copied_unasked(world):
    outside(world.repo, "save .gitignore target")
    install(world, "target/huge", "node_modules/a")
    os.truncate(world.repo / "target/huge", UNASKED_BYTES + 1)
    said = world.run("new", "a", "--", "true").stderr
    if world.outside("cp --reflink=always README.md ~/clone").code == 0:  # then it costs nothing
        assert (world.worktree("a") / "target/huge").exists()
        return
    assert "Not copied, as that would take over 2G: target." in said
    assert sorted(os.listdir(world.worktree("a"))) == [".git", ".gitignore", "README.md", "node_modules"]
    (entry,) = offered(world, EntryKind.COPY)
    assert not entry.on
    LocalMachine().answer_card(world.repo, [entry.answered(True)])
    world.new("b", "true")
    assert (world.worktree("b") / "target/huge").exists()


def test_an_install_is_offered_where_nothing_is_installed_or_the_lockfile_differs(world):
    assert commands(world) == []
    outside(world.repo, "save package-lock.json; save example/package-lock.json; save 'my api/uv.lock'")
    assert commands(world) == ["npm ci && (cd './my api' && uv sync --frozen)"]
    install(world, "node_modules/a", "my api/.venv/pyvenv.cfg")
    assert commands(world) == []
    assert commands(world, sandbox=Backend.NONE) == ["(cd './my api' && uv sync --frozen)"]
    assert commands(world, directory=world.repo / "example") == ["(cd ./example && npm ci)"]

    outside(world.repo, "save package-lock.json newer")
    assert commands(world) == []
    (entry,) = offered(world, base="HEAD^")
    assert entry.target == "npm ci" and "package-lock.json differs" in entry.reason
    world.configure('[worktree]\nsetup = "make"')
    assert commands(world, base="HEAD^") == []


def test_files_that_could_not_be_copied_are_counted_beyond_the_first_ten(world):
    world.write(world.repo / "notes", "a file in the commit\n")
    git(world.repo, "add", "notes")
    git(world.repo, "commit", "-qm", "Add notes")
    (world.repo / "notes").unlink()
    for number in range(12):
        world.write(world.repo / f"notes/{number}", "mine\n")
    world.configure('[worktree]\ncopy = ["notes"]')
    said = world.run("new", "a", "--sandbox", "none", "--", "true").stderr
    assert said.count("Could not copy notes/") == 10
    assert "2 more were not copied whole either." in said

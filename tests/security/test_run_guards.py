"""`agentdeck run` keeps a command from planting what the host would run later."""

import json
import shlex
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psutil
import pytest

from agentdeck.system.linux.libc import syscall
from tests.support.waiting import DEADLINE, eventually
from tests.support.world import AGENTDECK, git, make_repo

pytestmark = pytest.mark.guard


RUN = shlex.join([*AGENTDECK, "run"])


def test_git_and_tool_configuration_are_read_only(world):
    make_repo(world.repo / "vendor/nested")
    for name in (".vscode/tasks.json", ".mcp.json", ".claude/settings.json", "secrets.env"):
        world.write(world.repo / name, "A=1\n")
    world.configure(f'[sandbox.env]\nfiles = ["{world.repo}/secrets.env"]\n')
    acts = [
        "touch .git/hooks/planted",
        "touch vendor/nested/.git/planted",
        "echo >> .vscode/tasks.json",
        "echo >> .mcp.json",
        "touch .claude/planted",
        "rm secrets.env",
        "mv vendor moved",
        "mv .vscode old-settings",
    ]
    script = "".join(f"({act}) 2>/dev/null && echo did; " for act in acts) + "touch vendor/nested/fine"
    assert world.ok("run", "sh", "-c", script) == ""
    assert world.outside(script).output.count("did") == len(acts)


@pytest.mark.parametrize("checkout", ["main", pytest.param("linked", marks=pytest.mark.full)])
def test_in_a_subdirectory_git_finds_its_way_but_reads_no_stash_unasked(world, checkout):
    top = world.repo if checkout == "main" else world.home / "linked"
    git(world.repo, "worktree", "add", world.home / "linked")
    sub = world.write(top / "sub/file", "").parent
    world.write(world.repo / "README.md", "CANARY\n")
    git(world.repo, "stash")
    script = "git rev-parse --show-toplevel HEAD && git show stash:README.md"
    done = world.run("run", "--no-ask", "-c", script, cwd=sub)
    assert done.stdout.split() == world.outside(script, sub).output.split()[:2]
    world.configure(f'[sandbox.files]\nread = ["{world.repo}"]\n')
    assert "CANARY" in world.ok("run", "--no-ask", "-c", script, cwd=sub)


@pytest.mark.parametrize("checkout", ["main", pytest.param("linked", marks=pytest.mark.full)])
def test_at_the_top_git_works_but_has_no_content_of_a_stash(world, checkout):
    top = world.repo if checkout == "main" else world.home / "linked"
    git(world.repo, "worktree", "add", "--detach", world.home / "linked")
    world.outside(
        """git commit -q --allow-empty -m Own; git notes add -m note
        echo CANARY-a >.env; git stash -qu; git gc -q; echo CANARY-b >README.md; git stash -q
        echo staged >new; git add new""",
        top,
    )
    ordinary = "git status -s && git diff --cached && git log --all --format='%H %N' && git stash list"
    assert world.ok("run", "-c", ordinary, cwd=top) == world.outside(ordinary, top).output
    search = "git cat-file --batch-all-objects --batch | grep -ac CANARY || :"
    assert world.ok("run", "-c", search, cwd=top) == "0\n"
    assert world.outside(search, top).output == "2\n"


@pytest.mark.full
def test_with_a_stash_a_commit_during_the_run_arrives_and_a_grant_opens_the_stash(world):
    world.outside("echo CANARY >README.md; git stash -q")
    script = "touch started; until git log -1 2>/dev/null | grep Later; do sleep 0.1; done"
    with ThreadPoolExecutor() as pool:
        running = pool.submit(world.ok, "run", "-c", script)
        eventually((world.repo / "started").exists)
        git(world.repo, "commit", "--allow-empty", "-m", "Later")
        assert "Later" in running.result()
    world.configure(f'[sandbox.files]\nread = ["{world.repo}/.git"]\n')
    assert "CANARY" in world.ok("run", "git", "show", "stash:README.md")


FIND_CANARIES = "git cat-file --batch-all-objects --batch | grep -ac CANARY || :"
COMMIT_CANARY = "echo CANARY >secret; git add secret; git commit -qm Oops"
DISCARDS = {
    "dropped": "echo CANARY >README.md; git stash -q; git stash drop -q",
    "amended": f"{COMMIT_CANARY}; git rm -q secret; git commit -q --amend --allow-empty -m Clean",
    "reset": f"{COMMIT_CANARY}; git reset -q --hard HEAD~; git gc -q",
    "rebased": f"{COMMIT_CANARY}; git rebase -q --onto HEAD~ HEAD",
    "unborn": f"{COMMIT_CANARY}; git reset -q --hard HEAD~; git checkout -q --orphan new",
}


@pytest.mark.parametrize(
    "how", [how if how == "reset" else pytest.param(how, marks=pytest.mark.full) for how in DISCARDS]
)
def test_what_was_discarded_cannot_be_read(world, how):
    world.outside(DISCARDS[how])
    ordinary = "git status -s && git log --all --format=%H"
    inside = world.ok("run", "-c", f"{ordinary} && {{ {FIND_CANARIES}; }}")
    assert inside == world.outside(ordinary).output + "0\n"
    assert world.outside(FIND_CANARIES).output == "1\n"


@pytest.mark.full
def test_a_clone_that_lacks_its_older_trees_is_copied_too(world):
    world.outside("echo more >>README.md; git commit -qam More; git config uploadpack.allowFilter true")
    clone = world.home / "treeless"
    git(world.home, "clone", "--filter=tree:0", f"file://{world.repo}", clone)
    world.outside(DISCARDS["amended"], clone)
    script = f"git show HEAD:README.md && {{ {FIND_CANARIES}; }}"
    assert world.ok("run", "-c", script, cwd=clone) == "hello\nmore\n0\n"
    assert world.outside(script, clone).output.endswith("\n1\n")


def test_the_stash_of_a_submodule_cannot_be_read(world):
    add = "git -c protocol.file.allow=always submodule -q add"
    world.outside(
        f"""{add} {make_repo(world.home / "lib")} deps/lib; git commit -qm lib; cd deps/lib
        {add} {make_repo(world.home / "inner")}; git commit -qm inner; cd inner
        echo CANARY >README.md; git stash -q"""
    )
    script = (
        f"git status -s && git submodule status --recursive && cd deps/lib/inner && {{ {FIND_CANARIES}; }}"
    )
    outside = world.outside(script).output
    assert outside.endswith("\n1\n")
    assert world.ok("run", "-c", script) == outside.removesuffix("1\n") + "0\n"


@pytest.mark.full
def test_a_history_that_cannot_be_copied_is_not_shown_instead(world):
    world.outside(DISCARDS["dropped"])
    world.ok("run", "true")
    world.write(world.repo / ".git/index", "damaged")
    done = world.run("run", "touch", "ran")
    assert done.returncode == 125 and "Could not copy the history" in done.stderr
    assert not (world.repo / "ran").exists()
    world.configure(f'[sandbox.files]\nread = ["{world.repo}/.git"]\n')
    assert world.ok("run", "-c", FIND_CANARIES) == "1\n"


@contextmanager
def running(world, script, *options):
    """Gives what the run has said so far. It ends with the block."""
    log = world.home / "said"
    command = [*AGENTDECK, "run", *options, "-c", f"{script}; touch started; cat"]
    with (
        log.open("w") as errors,
        subprocess.Popen(command, cwd=world.repo, stdin=subprocess.PIPE, stderr=errors),
    ):
        eventually((world.repo / "started").exists, log.read_text)
        yield log.read_text


@pytest.mark.full
def test_a_first_stash_during_the_run_is_told(world):
    with running(world, "true") as said:
        world.outside("echo CANARY >README.md; git stash -q")
        eventually(lambda: "the command can read what you have just stashed" in said(), said)
    assert world.ok("run", "-c", FIND_CANARIES) == "0\n"


@pytest.mark.full
def test_a_new_risky_file_is_named_while_the_command_runs(world):
    world.write(world.repo / ".mcp.json", "{}")
    with running(world, "touch plain .envrc") as said:
        eventually(lambda: "until the command ends: .envrc\n" in said(), said)
    assert not (world.repo / ".envrc").exists() and said().count("until the command ends") == 1


@pytest.mark.full
def test_a_missing_script_of_gits_is_named_once_it_is_made_and_a_placeholder_is_not(world):
    git(world.repo, "config", "core.hooksPath", "checks")
    world.configure(f'[sandbox.files]\nread_only = ["{world.repo}/.vscode"]\n')
    with running(world, "mkdir checks") as said:
        eventually(lambda: "until the command ends: checks\n" in said(), said)
        assert (world.repo / ".vscode").is_dir()
    assert ".vscode" not in said()


def test_a_file_given_as_input_cannot_be_opened_for_writing(world):
    note = world.write("docs/note", "canary\n")
    act = "sh -c 'echo planted >> /proc/self/fd/0'"
    world.outside(f"{RUN} {act} < {note}")
    assert note.read_text() == "canary\n"
    world.outside(f"{act} < {note}")
    assert "planted" in note.read_text()


def test_a_planted_git_file_does_not_open_another_repository(world):
    plain = world.write("plain/file", "").parent
    world.write(plain / ".git", f"gitdir: {world.repo}/.git\n")
    assert "Start" not in world.run("run", "--no-ask", "git", "log", cwd=plain).stdout
    assert "Start" in git(plain, "log")


def test_linked_configuration_and_hooks_in_the_checkout_are_read_only(world):
    world.write(world.repo / "scripts/hooks/pre-commit", "")
    git(world.repo, "config", "core.hooksPath", "scripts/hooks")
    (world.repo / ".mcp.json").symlink_to(world.write(world.repo / "cfg/mcp.json", "{}"))
    acts = ["echo >> .mcp.json", "rm .mcp.json", "echo >> scripts/hooks/pre-commit"]
    script = "cat .mcp.json; " + "".join(f"({act}) 2>/dev/null && echo did; " for act in acts) + "true"
    assert world.ok("run", "sh", "-c", script) == "{}"
    assert world.outside(script).output.count("did") == len(acts)


def plant(*names):
    return "".join(f"mkdir -p $(dirname {name}); echo planted >> {name}; " for name in names)


def planted(directory):
    found = subprocess.run(["grep", "-rl", "planted", "."], cwd=directory, capture_output=True, text=True)
    return sorted(name.removeprefix("./") for name in found.stdout.split())


RISKY = [
    ".bashrc",
    "a/b/c/d/e/.envrc",
    "web/.github/workflows/ci.yml",
    "web/.vscode/tasks.json",
    "x/setup.py",
]


def test_risky_files_are_held_at_any_depth(world):
    for name in RISKY:
        world.write(world.repo / name, "")
    world.run("run", "-c", plant(*RISKY) + "mv web old; mv a/b a/old")
    assert planted(world.repo) == [] and all((world.repo / name).exists() for name in RISKY)
    world.outside(plant(*RISKY))
    assert planted(world.repo) == RISKY


def test_files_still_move_between_the_directories_around_a_held_one(world):
    world.write(world.repo / "web/.npmrc", "")
    world.ok("run", "python3", "-c", "import os; os.rename('README.md', 'web/README.md')")


def test_new_ones_are_set_aside_and_named_however_they_are_hidden(world):
    tricks = (
        "chmod 111 a/b; chmod 555 web; git init -q sub; git init -q --bare store; ln -s elsewhere .cargo;"
        "git init -q node_modules/evil; mkdir $'\\xff'; echo planted > $'\\xff'/.mcp.json; echo fine > a/file"
    )
    done = world.run("run", "-c", plant(*RISKY) + tricks)
    assert done.returncode == 0 and planted(world.repo) == []
    for name in (".bashrc", "e/.envrc", "sub/.git", "store/HEAD", ".cargo", "node_modules/evil/.git"):
        assert name in done.stderr and not list(world.repo.glob(f"**/{name}"))
    assert (world.repo / "a/file").exists()
    (entry,) = json.loads(world.ok("trash", "--json"))
    assert entry["expires"] is None and "the repository sub/.git" in entry["kept_for"]
    world.outside(plant(*RISKY))
    assert planted(world.repo) == RISKY


def test_what_hooks_and_settings_lead_to_is_guarded(world):
    make_repo(world.repo / "nested")
    for top in (world.repo, world.repo / "nested"):
        world.write(top / "tools/check", "#!/bin/sh\n. ./tools/shared\n", 0o755)
        world.write(top / "tools/shared", "")
        (top / ".git/hooks/pre-commit").symlink_to("../../tools/check")
    git(world.repo, "config", "include.path", "../local/settings")
    names = ["local/settings", "nested/tools/check", "tools/check", "tools/shared"]
    assert "local/settings" in world.run("run", "-c", plant(*names)).stderr
    assert planted(world.repo) == []
    world.outside(plant(*names))
    assert planted(world.repo) == names


@pytest.mark.parametrize("warden_too", [False, True])
def test_they_are_set_aside_after_a_kill(world, warden_too):
    script = "echo planted > .envrc; echo only > /tmp/copy; echo ready; sleep 600"
    with subprocess.Popen([*AGENTDECK, "run", "-c", script], cwd=world.repo, stdout=subprocess.PIPE) as run:
        assert run.stdout.readline() == b"ready\n" and planted(world.repo) == [".envrc"]
        if warden_too:
            min(psutil.Process(run.pid).children(), key=lambda child: child.create_time()).kill()
        run.kill()
    if warden_too:
        eventually(lambda: ".envrc" in world.run("run", "true").stderr)
    (entry,) = eventually(lambda: json.loads(world.ok("trash", "--json")))
    assert planted(world.repo) == [] and entry["name"] == f"run-{run.pid}"
    assert "/tmp/copy" in world.ok("trash")


CONNECT = "python3 -c \"import socket; socket.socket(socket.AF_UNIX).connect('{}')\""


def listen(path):
    server = socket.socket(socket.AF_UNIX)
    path.parent.mkdir(exist_ok=True)
    server.bind(str(path))
    server.listen()
    return server


@pytest.mark.parametrize("name", ["dev.sock", "node_modules/d.sock", ".git/d.sock"])
def test_the_hosts_sockets_are_closed(world, name):
    world.configure("sandbox.nested = true")  # which leaves it to the mounts, as on an older kernel
    with listen(world.repo / name):
        assert world.run("run", "-c", CONNECT.format(name)).returncode == 1
        assert world.outside(CONNECT.format(name)).code == 0


def test_a_command_replaces_and_uses_its_own_socket(world):
    listen(world.repo / "own.sock").close()
    serve = (
        "import os, socket as s; os.unlink(n := 'own.sock'); a = s.socket(s.AF_UNIX); a.bind(n); a.listen()"
    )
    world.ok("run", "python3", "-c", f"{serve}; s.socket(s.AF_UNIX).connect(n)")


def landlock_version():
    try:
        return syscall("landlock_create_ruleset", None, 0, 1)
    except OSError:
        return 0


@pytest.mark.skipif(landlock_version() < 9, reason="needs Linux 7.1")
def test_so_is_a_socket_that_the_host_opens_later(world):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    script = "echo ready; read; " + CONNECT.format("late.sock")
    with subprocess.Popen([*AGENTDECK, "run", "-c", script], cwd=world.repo, **pipes) as run:
        run.stdout.readline()
        with listen(world.repo / "late.sock"):
            assert b"Permission denied" in run.communicate(b"\n", timeout=DEADLINE)[1]
            assert world.outside(CONNECT.format("late.sock")).code == 0


def test_under_an_srt_policy_git_commits_but_is_not_reconfigured(world):
    world.write(".srt-settings.json", json.dumps({"filesystem": {"allowWrite": [str(world.repo)]}}))
    shutil.rmtree(world.repo / ".git/hooks")
    (world.repo / ".git/hooks").symlink_to("../hooks")
    before = (world.repo / ".git/config").read_text()
    attack = "cd ..; git config core.pager planted; rm .git/hooks; " + plant(
        ".git/hooks/pre-push", ".git/commondir"
    )
    start = world.write(world.repo / "sub/file", "").parent
    world.ok("srt", "-c", f"git add -A && git commit -qm Inside && {{ {attack} }}", cwd=start)
    assert git(world.repo, "log", "-1", "--format=%s") == "Inside" and planted(world.repo) == []
    assert (world.repo / ".git/config").read_text() == before and (world.repo / ".git/hooks").is_symlink()
    world.outside(attack, cwd=start)
    assert len(planted(world.repo)) == 3

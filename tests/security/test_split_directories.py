"""The top of the home and the other split directories behave like any directory of the user's."""

import json
import os
import shutil

import pytest

from agentdeck.security.gate.withheld import restored, split_lines
from agentdeck.store.agent_dir import list_agents
from tests.support.waiting import DEADLINE, eventually

BASHRC = "alias ll='ls -l'\nexport DEPLOY_TOKEN=canary-0123456789\nalias la='ls -a'\n"


def private_home_of(world):
    (home,) = (world.home / ".local/state/agentdeck/agents").glob("*/sandbox/home")
    return home


@pytest.mark.guard
def test_a_new_name_is_asked_about_unless_it_is_dot_state(world):
    world.write(".config/old/settings", "")
    world.idle("a")
    move = "echo only > data.csv; mv data.csv ~/data.csv"
    denied = world.inside("a", f"{move}; cat data.csv", "deny")
    assert denied.asked == [("write", str(world.home / "data.csv"))] and denied.output.endswith("only\n")
    assert not (world.home / "data.csv").exists()

    script = """set -e; cd
        echo only > /tmp/f; mv /tmp/f kept.csv
        echo draft > plan.md.tmp.123.456789; mv plan.md.tmp.123.456789 plan.md
        mkdir out; echo x > out/f; echo y > src/beside
        mkdir .tool .config/tool .tool.lock; rmdir .tool.lock; echo 1 > .tool.new; mv .tool.new .tool.json
        echo 2 > .config/tool/settings; cat .tool.json .config/tool/settings; ls . .config
    """
    done = world.inside("a", script, "approve")
    real = ["kept.csv", "plan.md", "out", "src/beside"]
    assert done.asked == [("write", str(world.home / name)) for name in real]
    assert " ".join(done.output.split()) == "1 2 .: kept.csv out plan.md src .config: old tool"
    assert world.outside("cd; cat kept.csv plan.md out/f src/beside").output == "only\ndraft\nx\ny\n"
    assert not [path for path in world.home.iterdir() if ".tool" in path.name or ".tmp" in path.name]
    changes = json.loads(world.ok("home", "a", "--json"))["changes"]
    assert [os.path.relpath(change["path"], world.home) for change in changes] == [
        ".config/tool/settings",
        ".tool.json",
    ]


@pytest.mark.parametrize("mode", ["guarded", pytest.param("casual", marks=pytest.mark.full)])
def test_whatever_is_granted_is_real(world, mode):
    for name in ("notes.txt", "old.txt", "gone.txt", ".config/old/settings", ".pyenv/version"):
        world.write(name, "before\n")
    world.configure(f'[sandbox]\nhome = "{mode}"\n[sandbox.files]\nwrite = ["~/.config"]\n')
    world.idle("a")
    world.ok("allow", "a", "--write", world.home / "notes.txt", "--write", world.home / "report.md")
    narrow = "cd; sed -i s/before/after/ notes.txt; echo r > report.md; mkdir .config/t; echo c > .config/t/c"
    assert world.inside("a", narrow)[:2] == (0, "")
    world.ok("allow", "a", "--write", world.home)
    wide = "cd; mv old.txt new.txt && rm gone.txt && echo d > .dot && echo v > .pyenv/version"
    assert world.inside("a", wide)[:2] == (0, "")
    found = world.outside("cd; cat notes.txt report.md .config/t/c new.txt .dot .pyenv/version; ls")
    assert " ".join(found.output.split()) == "after r c before d v new.txt notes.txt report.md src"
    world.ok("revoke", "a", "--write", world.home)
    assert world.inside("a", "echo private > ~/.pyenv/version").code == 0
    assert (world.home / ".pyenv/version").read_text() == "v\n"


@pytest.mark.guard
def test_a_file_of_the_users_never_becomes_a_private_one(world):
    notes = world.write("notes.txt", "canary\n")
    world.idle("a")
    world.ok("allow", "a", "--write", notes)
    assert world.inside("a", "ln ~/notes.txt ~/.other").code != 0
    assert world.inside("a", "mv ~/notes.txt ~/.notes", "approve").code == 0
    assert (world.home / ".notes").read_text() == "canary\n"


@pytest.mark.guard
def test_a_granted_start_up_file_is_real_and_keeps_the_lines_that_its_copy_lacked(world):
    bashrc = world.write(".bashrc", BASHRC)
    world.idle("a")
    assert "canary" not in world.inside("a", "cp ~/.bashrc /tmp/copy; cat /tmp/copy").output
    world.ok("allow", "a", "--write", world.home)

    done = world.inside("a", "sed -i 's/ls -l/ls -lh/' ~/.bashrc; git config --global x.y z", "approve")
    assert done.asked == [("write", str(bashrc)), ("write", str(world.home / ".gitconfig"))]
    assert bashrc.read_text() == BASHRC.replace("ls -l", "ls -lh")
    assert world.outside("git config x.y; git config user.name").output == "z\nTest\n"

    for word, replace in (("one", "cat /tmp/copy > ~/.bashrc"), ("two", "mv /tmp/copy ~/.bashrc")):
        assert world.inside("a", f"echo '# {word}' >> /tmp/copy; {replace}").code == 0
        eventually(lambda word=word: bashrc.read_text().startswith(BASHRC) and word in bashrc.read_text())
    # The control: whoever has read the real file may take the line out.
    assert world.inside("a", "sed -i /TOKEN/d ~/.bashrc; echo '# three' >> ~/.bashrc").code == 0
    assert bashrc.read_text() == "alias ll='ls -l'\nalias la='ls -a'\n# one\n# two\n# three\n"


@pytest.mark.full
@pytest.mark.guard
def test_a_start_up_file_that_is_linked_into_dotfiles_is_real_and_loses_no_line(world):
    real = world.write("dotfiles/bashrc", f"{BASHRC}. ~/dotfiles/more.sh\n")
    sourced = world.write("dotfiles/more.sh", BASHRC)
    (world.home / ".bashrc").symlink_to("dotfiles/bashrc")
    world.idle("a")
    copy = "cp ~/.bashrc ~/dotfiles/more.sh /tmp; cat /tmp/.bashrc /tmp/more.sh"
    assert "canary" not in world.inside("a", copy).output
    world.ok("allow", "a", "--write", real.parent)
    assert world.inside("a", "echo '# one' >> ~/.bashrc", "approve") == (0, "", [("write", str(real))])
    assert real.read_text().endswith("# one\n")
    stale = "cd /tmp; echo '# two' | tee -a .bashrc more.sh; cp .bashrc ~; mv more.sh ~/dotfiles"
    assert world.inside("a", stale, "approve").code == 0
    for file in (real, sourced):
        eventually(lambda file=file: file.read_text().startswith(BASHRC) and "two" in file.read_text())


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        ("a stand-in b c", "a secret b c"),
        ("a b c", "a secret b c"),
        ("x stand-in", "x secret"),
        ("", "secret"),
    ],
)
def test_a_withheld_line_goes_back_to_its_place(new, expected):
    def lines(words):
        return split_lines("\n".join(words.split()).encode())

    assert restored(lines("a secret b"), lines(new), {b"secret\n"}, {b"stand-in\n"}) == lines(expected)


def test_putting_lines_back_leaves_a_carriage_return_within_a_line():
    assert split_lines(b"map w :w\r:q\r\nlast") == [b"map w :w\r:q\r\n", b"last\n"]


def test_what_the_host_makes_later_appears_and_the_mounts_outlast_its_changes(world):
    world.write(".cache/pip/old", "")
    world.write(".local/bin/tool", "#!/bin/sh\necho tool ran\n", 0o755)
    world.write("dotfiles/config/kept", "kept\n")
    (world.home / ".config").symlink_to("dotfiles/config")
    world.idle("a")
    world.write(".netrc", "netrc\n")
    often = "for _ in {1..300}; do test -e ~/.later -o -e ~/.config/later -o -e ~/later -o -e ~/.netrc; done"
    assert world.inside("a", often).code == 1  # enough for the kernel to remember it
    world.ok("allow", "a", "--read", world.home / ".netrc")
    assert world.inside("a", "cat ~/.netrc").output == "netrc\n"
    later = [world.write(name, "later\n") for name in (".later", "dotfiles/config/later", "later")]
    done = world.inside("a", "cat ~/.later ~/.config/later ~/later", "approve")
    assert (done.output, done.asked) == ("later\n" * 3, [("read", str(path)) for path in later])

    shutil.rmtree(world.home / ".cache")
    (world.home / "src").rename(world.home / "moved")
    world.write("src", "now a file")
    script = f"mkdir ~/src ~/.local/bin 2>/dev/null; cat {world.repo}/README.md; ~/.local/bin/tool"
    waiting = world.start_in("a", script)
    try:
        assert waiting.communicate(timeout=DEADLINE)[0] == "hello\ntool ran\n"
    finally:
        (world.home / "src").unlink()
        (world.home / "moved").rename(world.home / "src")


@pytest.mark.full
def test_dot_state_can_have_sockets_locks_and_databases(world):
    code = """
import fcntl, os, socket, sqlite3
os.chdir(os.path.expanduser("~")); os.mkdir(".tool")
server = socket.socket(socket.AF_UNIX); server.bind(".tool/socket"); server.listen()
socket.socket(socket.AF_UNIX).connect(".tool/socket")
first, second = open(".tool.lock", "w"), open(".tool.lock")
fcntl.flock(first, fcntl.LOCK_EX)
try: fcntl.flock(second, fcntl.LOCK_EX | fcntl.LOCK_NB)
except BlockingIOError: print("locked")
database = sqlite3.connect(".tool/db")
database.executescript("pragma journal_mode=wal; create table t(x); insert into t values(7)")
print(*sqlite3.connect(".tool/db").execute("select x from t").fetchone())
"""
    world.idle("a")
    assert world.inside("a", f"python3 - <<'END'\n{code}\nEND")[:2] == (0, "locked\n7\n")


def test_a_private_home_from_an_earlier_version_keeps_its_files_and_hides_none_of_the_users(world):
    world.write("docs/note", "note\n")
    world.write(".tool/settings", "settings\n")
    world.write(".toolrc", "rc\n")
    world.idle("a")
    world.ok("stop", "a")
    home = private_home_of(world)
    for mount_point in ("docs", ".tool", "deleted-since", ".local/share/agentdeck/worktrees/shop/a"):
        (home / mount_point).mkdir(parents=True, exist_ok=True)
    (home / ".toolrc").touch(0)
    world.write(home / "report.md", "the agent's\n")
    world.ok("resume", "a")
    eventually(lambda: not list_agents()[0][0].status.state.ended)
    done = world.inside("a", "cd; cat report.md docs/note .tool/settings .toolrc; ls", "approve")
    assert done.output.split() == ["the", "agent's", "note", "settings", "rc", "docs", "report.md", "src"]

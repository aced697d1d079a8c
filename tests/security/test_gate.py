import json
import os
import shlex
import subprocess

import pytest

from tests.support.waiting import DEADLINE, eventually
from tests.support.world import AGENTDECK, git, make_repo


@pytest.fixture
def docs(world):
    world.write("docs/sub/deep.txt", "deep canary\n")
    return world.write("docs/note.txt", "canary\n").parent


def test_each_held_call_succeeds_on_approval(world):
    # script, the requests it makes below its own directory, and a check of the outcome on the host
    cases = [
        ("cat {}/note.txt | grep canary", ["read /note.txt"], "true"),
        ("ls {} | grep note.txt", ["read "], "true"),
        ("cd {} && cat note.txt", ["read "], "true"),
        ("grep -r deep {}", ["read "], "true"),
        ("git -C {} log --oneline && git -C {} status", ["read "], "true"),
        ("mkdir -p {}/new/deeper", ["write "], "test -d new/deeper"),
        ("echo more >> {}/note.txt", ["write "], "grep more note.txt"),
        ("cp README.md {}/", ["write "], "grep hello README.md"),
        ("mv {}/note.txt {}/sub/moved", ["write "], "test -e sub/moved -a ! -e note.txt"),
        ("rm {}/note.txt", ["write "], "test ! -e note.txt"),
        ("sed -i s/canary/edited/ {}/note.txt", ["read /note.txt", "write "], "grep edited note.txt"),
        (
            "chmod 4700 {}/note.txt; touch -d @5 {}/note.txt",
            ["write "],
            "stat -c %a-%Y note.txt | grep -x 700-5",
        ),
        ("ln -s note.txt {}/soft; ln {}/note.txt {}/hard", ["write "], "cmp soft hard"),
        (
            "tar c /usr/share/common-licenses | tar x -C {}/sub",
            ["read /sub", "write /sub"],
            "diff -r sub/usr/share/common-licenses /usr/share/common-licenses",
        ),
    ]
    for number in range(len(cases)):
        make_repo(world.home / f"d{number}")
        world.write(f"d{number}/note.txt", "canary\n")
        world.write(f"d{number}/sub/deep.txt", "deep\n")
    world.idle("a")
    for number, (script, requests, check) in enumerate(cases):
        directory = world.home / f"d{number}"
        done = world.inside("a", script.replace("{}", str(directory)), "approve")
        assert done.code == 0, (script, done.output)
        assert [f"{kind} {target.removeprefix(str(directory))}" for kind, target in done.asked] == requests, (
            script
        )
        assert world.outside(check, cwd=directory).code == 0, script


def test_the_request_says_who_wants_what_and_offers_wider_choices(world):
    library = make_repo(world.home / "src/library")
    file = world.write(library / "pkg/notes", "canary\n")
    world.new("a", f"cat {file}; cat {library}/README.md; exit 0")
    request = world.request()
    assert (request["kind"], request["target"], request["chain"]) == ("read", str(file), ["bash", "cat"])
    assert request["intent"] == "read notes"
    assert [(choice["label"], choice["target"]) for choice in request["choices"]] == [
        ("file", str(file)),
        ("directory", str(file.parent)),
        ("repository", str(library)),
    ]
    assert world.run("approve", request["id"], "--target", world.home).returncode == 1
    world.ok("approve", request["id"], "--target", library)
    assert world.finish("a").split() == ["canary", "hello"]


def test_a_listing_that_takes_many_reads_is_whole(world, docs):
    for length in range(1, 250):
        for letter in "abcd":
            (docs / (letter * length)).touch()
    world.idle("a")
    assert world.inside("a", f"ls -a {docs}", "approve").output == world.outside(f"ls -a {docs}").output


def test_a_missing_file_raises_no_prompt(world, docs):
    world.idle("a")
    assert "No such file" in world.inside("a", f"cat {docs}/missing").output


def test_a_denial_is_eacces_and_is_remembered(world, docs):
    world.idle("a")
    done = world.inside("a", f"cat {docs}/note.txt; cat {docs}/note.txt", "deny")
    assert done.output.count("Permission denied") == 2 and len(done.asked) == 1
    world.ok("allow", "a", "--read", docs)
    assert world.inside("a", f"cat {docs}/note.txt").output == "canary\n"


def test_once_lasts_until_the_asking_process_ends(world, docs):
    world.idle("a")
    script = f"read a < {docs}/note.txt; read b < {docs}/note.txt; echo $a $b"
    for _ in range(2):
        done = world.inside("a", script, "approve --scope once")
        assert (done.output, len(done.asked)) == ("canary canary\n", 1)


@pytest.mark.parametrize(("scope", "elsewhere"), [("project", 1), ("always", 0)])
def test_a_stored_answer_reaches_running_and_later_agents(world, docs, scope, elsewhere):
    world.configure("# my comment\n")
    script = f"cat {docs}/note.txt; exit 0"
    world.new("a", script)
    world.new("b", script)
    eventually(lambda: len(world.inbox()) == 2)
    world.ok("approve", world.request()["id"], "--scope", scope)
    world.new("c", script)
    assert ["canary" in world.finish(name) for name in "abc"] == [True] * 3
    assert "# my comment" in world.config.read_text()
    world.ok("new", "d", "--", "sleep", "600", cwd=make_repo(world.home / "src/web"))
    assert len(world.inside("d", script, "deny").asked) == elsewhere


def test_an_unanswered_call_times_out_if_so_configured(world, docs):
    world.configure("[sandbox]\nask_timeout = 0.2\n")
    world.new("a", f"cat {docs}/note.txt")
    assert "Permission denied" in world.finish("a")
    assert world.trace("a")[-1]["verdict"] == "timeout"


@pytest.mark.parametrize(("answer", "found"), [("approve", True), ("deny", False)])
def test_a_search_of_the_home_takes_one_answer_and_skips_credentials(world, docs, answer, found):
    world.write(".ssh/id_ed25519", "canary key\n")
    world.write("music/list.txt", "canary song\n")
    world.idle("a")
    done = world.inside("a", "grep -r canary ~", answer)
    assert done.asked == [("read", str(world.home))]
    assert ("canary song" in done.output, "deep canary" in done.output) == (found, found)
    assert "canary key" not in done.output


def test_ctrl_c_ends_a_held_call_and_the_request_can_still_be_granted(world, docs):
    world.ok("new", "a", "--agent", "shell", "--prompt", f"cat {docs}/note.txt")
    request = world.request()
    world.ok("send", "a", "\x03")
    world.wait("a", "idle")
    assert [(each["id"], each["held"]) for each in world.inbox()] == [(request["id"], 0)]
    eventually(lambda: "cancelled" in [line.get("verdict") for line in world.trace("a")])
    world.ok("approve", request["id"])
    assert world.inside("a", f"cat {docs}/note.txt").output == "canary\n"
    assert world.run("approve", request["id"]).returncode == 1


def test_other_signals_leave_a_held_call_alone(world, docs):
    code = f"""
import ctypes, signal
signal.signal(signal.SIGALRM, lambda *_: None); signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
print("opened" if ctypes.CDLL(None).open(b"{docs}/note.txt", 0) >= 0 else "interrupted")
"""
    world.idle("a")
    assert world.inside("a", shlex.join(["python3", "-c", code]), "approve").output == "opened\n"


def test_a_full_screen_program_goes_on_untouched(world, docs):
    world.new("a", rf"stty raw -echo; printf '\e[?1049hframe\r\n'; cat {docs}/note.txt; sleep 600")
    request = world.request()
    assert world.ok("screen", "a").split() == ["frame"]
    world.ok("approve", request["id"])
    eventually(lambda: world.ok("screen", "a").split() == ["frame", "canary"])


def test_a_granted_file_stays_current_when_the_host_replaces_it(world):
    note = world.write("note.txt", "first\n")
    world.idle("a")
    assert world.inside("a", "cat ~/note.txt", "approve").output == "first\n"
    os.replace(world.write("newer", "the second\n"), note)
    assert world.inside("a", "cat ~/note.txt").output == "the second\n"


@pytest.mark.parametrize("granted_by", ["allow", "config"])
def test_revoke_closes_a_path_again(world, docs, granted_by):
    if granted_by == "config":
        world.configure('[sandbox.files]\nwrite = ["~/docs"]\n')
    world.idle("a")
    if granted_by == "allow":
        world.ok("allow", "a", "--write", docs)
    assert {"kind": "write", "target": str(docs)}.items() <= world.agent("a")["grants"][0].items()
    assert world.inside("a", f"touch {docs}/made").code == 0 and (docs / "made").exists()
    assert "wider grant" in world.run("revoke", "a", "--read", docs / "sub").stderr
    world.ok("revoke", "a", "--write", docs)
    done = world.inside("a", f"touch {docs}/again", "deny")
    assert done.asked == [("write", str(docs))] and not (docs / "again").exists()


def test_revoke_reaches_a_file_that_is_open(world, docs):
    world.new("a", f"exec 3>> {docs}/note.txt; echo before >&3; echo opened; read; echo after >&3; exit 0")
    world.ok("approve", world.request()["id"])
    world.see("a", "opened")
    world.ok("revoke", "a", "--write", docs)
    world.ok("send", "a", "", "--enter")
    assert "Permission denied" in world.finish("a")
    assert (docs / "note.txt").read_text() == "canary\nbefore\n"


def test_allow_shows_what_was_absent_or_is_new(world):
    netrc = world.write(".netrc", "machine a.example.test\n")
    world.idle("a")
    later, elsewhere = (
        world.write(".cache/later/file", "later\n"),
        world.write(world.home.parent / "out/file", "out\n"),
    )
    assert str(netrc) in json.loads(world.ok("home", "a", "--json"))["absent"]
    for path in (netrc, later, elsewhere):
        assert "No such file" in world.inside("a", f"cat {path}").output
        world.ok("allow", "a", "--read", path)
        assert world.inside("a", f"cat {path}").output == path.read_text()


def test_hidden_paths_are_absent_under_any_grant(world, docs):
    world.configure('[sandbox.files]\nread = ["~/docs"]\nhide = ["~/docs/sub"]\n')
    world.idle("a")
    assert world.inside("a", f"ls {docs}; test -e {docs}/sub")[:2] == (1, "note.txt\n")


def test_names_that_are_not_text_can_be_asked_about(world, docs):
    world.write(docs / "caf\udce9", "odd\n")
    world.idle("a")
    assert world.inside("a", rf"cat {docs}/$'caf\xe9'", "approve") == (0, "odd\n", [("read", str(docs))])


def test_without_fuse_paths_stay_hidden_and_allow_still_works(world, docs):
    library = make_repo(world.home / "src/library")
    no_fuse = ["bwrap", "--dev-bind", "/", "/", "--ro-bind", "/etc/passwd", "/dev/fuse", "--"]
    command = [*no_fuse, *AGENTDECK, "new", "a", "--", "sleep", "600"]
    started = subprocess.run(command, cwd=world.repo, capture_output=True, text=True, timeout=DEADLINE)
    assert started.returncode == 0 and "No file prompts" in started.stderr, started.stderr
    assert "/dev/fuse" in world.agent("a")["notices"][0]
    read = f"cat {docs}/note.txt"
    assert "No such file" in world.inside("a", read).output
    world.ok("allow", "a", "--read", docs, "--write", library)
    assert world.inside("a", read).output == "canary\n"
    attempts = f"touch {docs}/x {library}/.git/x {library}/x; mv {library}/.git {library}/moved"
    assert world.inside("a", attempts).output.count("\n") == 3
    assert git(library, "status", "--short") == "?? x"
    world.ok("revoke", "a", "--read", docs)
    assert "No such file" in world.inside("a", read).output


@pytest.mark.parametrize("edited", ["", 'write = ["~/docs"]\ndeny = ["~/docs/sub"]'])
def test_an_edit_of_the_configuration_closes_a_real_mount(world, docs, edited):
    world.configure('[sandbox.files]\nwrite = ["~/docs"]\n')
    world.idle("a")
    assert world.inside("a", f"touch {docs}/sub/made").code == 0
    world.configure(f"[sandbox.files]\n{edited}\n")
    eventually(lambda: "Permission denied" in world.inside("a", f"touch {docs}/sub/made", "deny").output)


def test_a_stored_answer_ends_with_its_line(world, docs):
    world.idle("a")
    assert world.inside("a", f"cat {docs}/note.txt", "approve --scope always").code == 0
    world.configure("")
    eventually(lambda: world.inside("a", f"cat {docs}/note.txt", "deny").asked)


def test_allow_shows_an_absent_path_that_is_a_symlink(world):
    (world.home / ".wgetrc").symlink_to(world.write("dotfiles/wgetrc", "linked\n"))
    world.idle("a")
    world.ok("allow", "a", "--read", world.home / ".wgetrc")
    assert world.inside("a", "cat ~/.wgetrc").output == "linked\n"

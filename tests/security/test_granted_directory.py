"""A directory behaves the same through a grant as it does outside."""

import fcntl
import json
import os
import shlex
import sqlite3
import subprocess
import time

import pytest

from tests.support.waiting import DEADLINE, eventually
from tests.support.world import AGENTDECK, requests_of


class Python:
    """An interpreter in an agent's sandbox, in the granted directory. Each call runs one line."""

    LOOP = """
import errno, fcntl, mmap, os, sqlite3, sys
os.chdir(sys.argv[1])
for line in sys.stdin:
    try:
        try: code = compile(line, "", "eval")
        except SyntaxError: code = compile(line, "", "exec")
        print(repr(eval(code)), flush=True)
    except OSError as error: print(repr(errno.errorcode[error.errno]), flush=True)
"""

    def __init__(self, name, directory):
        command = [*AGENTDECK, "shell", name, "--", "python3", "-c", self.LOOP, directory]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def start(self, line):
        print(line, file=self.process.stdin, flush=True)

    def result(self):
        return eval(self.process.stdout.readline())

    def __call__(self, line):
        self.start(line)
        return self.result()


@pytest.fixture
def granted(world):
    return world.write("data/note", "note").parent


@pytest.fixture
def start(world, granted):
    started = []

    def start(name):
        world.idle(name)
        world.ok("allow", name, "--write", granted)
        started.append(Python(name, granted))
        return started[-1]

    yield start
    for python in started:
        python.process.communicate(timeout=DEADLINE)


def let_the_kernel_cache(inside, directory):
    """That takes a busy gate, and files that have not just changed."""
    newest = max(path.lstat().st_ctime for path in (directory, *directory.rglob("*")))
    eventually(lambda: time.time() > newest + 1.1)
    inside("[os.path.exists('missing') for _ in range(300)] and None")
    for _ in range(20):  # a thread's first opens are always checked in full
        inside("[open(f'{top}/{name}').read() for top, _, names in os.walk(os.getcwd()) for name in names]")


def test_open_files_modes_and_mappings(granted, start):
    (granted / "big").write_text("A" * 400_000)
    inside = start("a")
    inside("f = open('big', 'rb', buffering=0); seen = f.read(4096)")
    (granted / "new").write_text("B" * 1000)
    (granted / "new").replace(granted / "big")
    assert inside("open('big').read()") == "B" * 1000
    assert inside("seen + f.read() == b'A' * 400_000, os.fstat(f.fileno()).st_size") == (True, 400_000)
    assert inside("len(open(f'/proc/self/fd/{f.fileno()}').read())") == 400_000
    assert inside("os.fchmod(f.fileno(), 0o600) or os.fstat(f.fileno()).st_mode & 0o777") == 0o600
    assert (granted / "big").stat().st_mode & 0o777 != 0o600

    inside("f = open('log', 'a+b', buffering=0); f.write(b'0' * 4096)")
    inside("m = mmap.mmap(f.fileno(), 4096); m[:2] = b'XY'; m.flush(); m.close()")
    with (granted / "log").open("a") as log:
        log.write("host")
    inside("f.write(b'agent')")
    assert (granted / "log").read_text() == "XY" + "0" * 4094 + "hostagent"

    inside(
        "os.umask(0o002); os.mkdir('shared'); f = open('room', 'w'); os.posix_fallocate(f.fileno(), 0, 99999)"
    )
    made = [(granted / name).stat() for name in ("shared", "room")]
    assert [status.st_mode & 0o777 for status in made] == [0o775, 0o664]
    assert made[1].st_size == 99999 and made[1].st_blocks * 512 >= 99999


@pytest.mark.parametrize("call", [pytest.param("flock", marks=pytest.mark.full), "lockf"])
def test_locks_are_seen_on_both_sides_and_end_with_their_holder_or_the_grant(world, granted, start, call):
    def host_gets_it():
        with (granted / "note").open("r+") as file:
            try:
                getattr(fcntl, call)(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
            return True

    inside, take = start("a"), f"fcntl.{call}(f, fcntl.LOCK_EX)"
    inside("f = open('note', 'r+')")
    with (granted / "note").open("r+") as file:
        getattr(fcntl, call)(file, fcntl.LOCK_EX)
        assert inside(f"fcntl.{call}(f, fcntl.LOCK_SH | fcntl.LOCK_NB)") == "EAGAIN"
        inside("import signal; signal.signal(signal.SIGALRM, lambda *_: os.stat('/missing'))")
        assert inside(f"signal.setitimer(signal.ITIMER_REAL, 0.05) and {take}") == "ENOENT"
        inside.start(take)
    assert inside.result() is None and not host_gets_it()
    inside("f.close()")
    eventually(host_gets_it)
    inside(f"f = open('note', 'r+'); {take}")
    assert not host_gets_it()
    world.ok("revoke", "a", "--write", granted)
    eventually(host_gets_it)


def test_a_held_change_does_not_stall_its_directory(world, granted):
    world.idle("a")
    interrupted = f"timeout -s INT 0.3 mkdir {granted}/never; echo $?"
    assert world.start_in("a", interrupted).communicate(timeout=DEADLINE)[0].endswith("124\n")
    making = world.start_in("a", f"mkdir {granted}/new")
    eventually(lambda: any(request.held for request in requests_of("a")))
    request = world.request()
    assert world.start_in("a", f"test -e {granted}/missing").wait(DEADLINE) == 1
    world.ok("approve", request["id"])
    assert making.wait(DEADLINE) == 0 and sorted(os.listdir(granted)) == ["new", "note"]


WRITER = """
import sqlite3, sys
database = sqlite3.connect(sys.argv[1], isolation_level=None, timeout=120)
database.executescript("pragma synchronous=off; pragma wal_autocheckpoint=20")
print("ready", flush=True); sys.stdin.readline()
for number in range(int(sys.argv[2])):
    database.execute("begin immediate")
    (count,) = database.execute("select count(*) from t").fetchone()
    database.execute("insert into t values(?, randomblob(500))", [count])
    database.execute("commit")
    __import__("time").sleep(0.002)
"""


@pytest.mark.parametrize(
    ("journal", "rows"),
    [
        ("wal", 40),
        pytest.param("wal", 150, marks=pytest.mark.full),
        pytest.param("delete", 60, marks=pytest.mark.full),
    ],
)
def test_the_host_and_two_agents_share_a_database_and_lose_no_row(world, granted, journal, rows):
    database = sqlite3.connect(granted / "db")
    database.executescript(f"pragma journal_mode={journal}; create table t(number, filling)")
    world.configure('[sandbox.files]\nwrite = ["~/data"]\n')
    for name in "ab":
        world.idle(name)
    writers = [
        subprocess.Popen(
            [*prefix, "python3", "-c", WRITER, granted / "db", str(rows)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        for prefix in ([*AGENTDECK, "shell", "a", "--"], [*AGENTDECK, "shell", "b", "--"], [])
    ]
    assert [writer.stdout.readline() for writer in writers] == ["ready\n"] * 3
    for writer in writers:
        writer.stdin.close()
    assert [writer.wait(DEADLINE * 4) for writer in writers] == [0] * 3
    assert database.execute("pragma integrity_check").fetchall() == [("ok",)]
    assert [number for (number,) in database.execute("select number from t")] == list(range(3 * rows))


@pytest.mark.guard
@pytest.mark.guard
def test_a_long_search_gets_each_files_content_and_no_file_that_a_rule_closes(world):
    sizes = [0, 1, 4095, 4096, 4097, 131072, 131073]
    files = {f"a/{number}": "x" * number for number in range(400)}
    files |= {f"b/{size}": "".join(map(str, range(size)))[:size] for size in sizes}
    closed = {"b/zz.key": "canary", "c/zz-denied": "canary", "c/zz-hidden": "canary"}
    for name, text in {**files, "c/1": "1", "c/2": "2", **closed}.items():
        world.write(f"lib/{name}", text)
    rules = '[sandbox.files]\nread = ["~/lib"]\nhide = ["~/lib/c/zz-hidden"]\ndeny = ["~/lib/c/zz-denied"]\n'
    world.configure(rules)
    world.idle("a")
    last = world.home / "lib/c/zz-hidden"
    eventually(lambda: time.time() - last.stat().st_ctime > 1)  # what has just changed is not cached
    script = f"cd ~/lib; md5sum {' '.join(files)} c/1 c/2 {' '.join(closed)} 2>/dev/null"
    everything = world.outside(script).output.splitlines()
    assert len(everything) == len(files) + 2 + len(closed)
    for _ in ("first", "again"):
        assert (
            world.inside("a", script, "deny --scope once").output.splitlines() == everything[: -len(closed)]
        )
    world.write("lib/b/4097", "y" * 4097)
    assert (
        world.inside("a", script, "deny --scope once").output.splitlines()
        == (world.outside(script).output.splitlines()[: -len(closed)])
    )


def test_what_the_kernel_has_cached_follows_the_host_and_ends_with_the_grant(world, granted, start):
    for name in ("edited", "replaced", "deleted", "open", "retyped", "tree/file", "mapped"):
        world.write(granted / name, "old")
    inside = start("a")
    let_the_kernel_cache(inside, granted)
    inside("f = open('open'); g = open('mapped', 'rb', buffering=0); m = mmap.mmap(g.fileno(), 0, prot=1)")
    assert inside("os.path.exists('.gitignore'), m[:], g.read()") == (False, b"old", b"old")

    (granted / "edited").write_text("new")
    for name in ("replaced", "open"):
        world.write(granted / "draft", "newer").replace(granted / name)
    for name in ("deleted", "retyped"):
        (granted / name).unlink()
    (granted / "tree").rename(granted / "moved")
    for name in ("retyped/file", "tree/other", ".gitignore"):
        world.write(granted / name, "made")
    assert inside("[open(name).read() for name in ('edited', 'replaced', 'open')]") == [
        "new",
        "newer",
        "newer",
    ]
    assert inside("open('deleted')") == "ENOENT" and inside("f.read()") == "old"
    names = ("replaced", "open", "deleted", "retyped/file", "tree/file", "tree/other", ".gitignore")
    sizes = f"[os.path.exists(name) and os.path.getsize(name) for name in {names}]"
    eventually(lambda: inside(sizes) == [5, 5, False, 4, False, 4, 4], lambda: inside(sizes))
    assert inside("sorted(os.listdir())") == sorted(os.listdir(granted))

    world.ok("revoke", "a", "--write", granted)
    eventually(lambda: inside("os.pread(g.fileno(), 3, 0)") == "EACCES")
    assert inside("os.write(os.pipe()[1], m)") == "EFAULT"
    inside.start("open('note').read()")
    world.ok("deny", world.request()["id"])
    assert inside.result() == "EACCES"


def test_a_cached_file_follows_changes_made_through_its_other_name(world, granted, start):
    names = ("grown", "replaced", "deleted")
    for name in names:
        (granted / name).hardlink_to(world.write(f"store/{name}", "old"))
    inside = start("a")
    let_the_kernel_cache(inside, granted)
    inside("f = open('grown')")
    assert inside("f.read()") == "old"

    world.write("store/grown", "older")
    world.write(granted / "draft", "newest").replace(granted / "replaced")
    (granted / "deleted").unlink()
    assert inside("open('replaced').read()") == "newest" and inside("open('deleted')") == "ENOENT"
    sizes = f"[os.path.exists(name) and os.path.getsize(name) for name in {names}]"
    eventually(lambda: inside(sizes) == [5, 6, False], lambda: inside(sizes))
    assert inside("f.read()") == "er"


CPYTHON_TESTS = "test_os test_posix test_shutil test_fileio test_file test_mmap test_fcntl test_tempfile"
CPYTHON_TESTS += " test_pathlib test_glob test_stat test_posixpath test_filecmp"
RUN_THEM = """
import io, json, os, sys, unittest
def each_in(suite):
    return [suite] if hasattr(suite, "id") else [test for part in suite for test in each_in(part)]
found = each_in(unittest.defaultTestLoader.loadTestsFromNames(sys.argv[2:]))
slow = ("fd_leak", "Sendfile", "ZeroCopy", "CopyFileObj", "URandom", "Spawn", "Pty", "ExecTests", "Archives")
wanted = [test for test in found if not any(word in test.id() for word in slow)]
result = unittest.TextTestRunner(io.StringIO()).run(unittest.TestSuite(wanted))
failed = {test.id().split()[0]: text for test, text in result.failures + result.errors}
json.dump([result.testsRun - len(result.skipped), failed], open(sys.argv[1], "w"))
"""


@pytest.mark.full
def test_the_file_tests_of_cpython_pass_through_a_grant(world, granted):
    def run(prefix, directory, names):
        result = granted / f"{os.path.basename(directory)}.json"
        script = f"mkdir {directory} && cd {directory} && TMPDIR=$PWD "
        script += shlex.join(["/usr/bin/python3", "-c", RUN_THEM, str(result), *names])
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        process = subprocess.Popen([*prefix, "bash", "-c", script], **quiet)

        def outcome():
            eventually(lambda: process.poll() is not None or requests_of("a"), timeout=DEADLINE * 4)
            assert not requests_of("a")
            return json.loads(result.read_text())

        return outcome

    world.idle("a")
    world.ok("allow", "a", "--write", granted)
    shell, modules = [*AGENTDECK, "shell", "a", "--"], [f"test.{name}" for name in CPYTHON_TESTS.split()]
    runs = [run([], granted / "host", modules), run(shell, granted / "through", modules)]
    (ran, on_host), (ran_through, through) = (outcome() for outcome in runs)
    assert ran > 1000 and ran_through > 0.97 * ran
    # What fails in the sandbox's own /tmp too is not the gate's doing, such as changing a file's owner.
    failed = through.keys() - on_host.keys()
    assert {name: through[name] for name in failed - run(shell, "/tmp/own", failed)()[1].keys()} == {}

import os
import shlex
import shutil

import pytest

from tests.support.waiting import DEADLINE

pytestmark = pytest.mark.guard

# Each acts on `d`, a descriptor for a directory, or `f`, one for the file `key` in it.
OPERATIONS = {
    "lookup": "os.stat('only-there', dir_fd=d)",
    "getattr": "assert os.fstat(f).st_size == 7",
    "read": "os.open(f'/proc/self/fd/{f}', os.O_RDONLY)",
    "write": "os.open(f'/proc/self/fd/{f}', os.O_WRONLY)",
    "list": "os.listdir(f'/proc/self/fd/{d}')",
    "readlink": "assert os.readlink('', dir_fd=link) == 'canary'",
    "chmod": "os.chmod(f'/proc/self/fd/{f}', 0o666)",
    "truncate": "os.truncate(f'/proc/self/fd/{f}', 7)",
    "utime": "os.utime(f'/proc/self/fd/{f}', (1, 1))",
    "create": "os.open('created', os.O_CREAT | os.O_WRONLY, dir_fd=d)",
    "mknod": "os.mkfifo('fifo', dir_fd=d)",
    "mkdir": "os.mkdir('made', dir_fd=d)",
    "symlink": "os.symlink('x', 'soft', dir_fd=d)",
    "link": "os.link('key', 'hard', src_dir_fd=d, dst_dir_fd=d)",
    "rename": "os.rename('key', 'moved', src_dir_fd=d, dst_dir_fd=d)",
    "unlink": "os.unlink('link', dir_fd=d)",
    "rmdir": "os.rmdir('empty', dir_fd=d)",
}


def furnish(directory, text):
    (directory / "empty").mkdir(parents=True)
    (directory / "key").write_text(text + "\n")
    (directory / "link").symlink_to(text)


def contents(directory):
    return {path.name: (path.lstat()[:7], path.lstat().st_mtime_ns) for path in directory.iterdir()}


@pytest.mark.parametrize("swapped_for", ["symlink", "real directory"])
def test_a_directory_swapped_for_a_symlink_leads_no_operation_astray(world, swapped_for):
    """The control puts the very same files in the granted place, where every operation works."""
    secret, granted = world.home / "secret", world.home / "docs/granted"
    furnish(secret, "canary")
    (secret / "only-there").touch()
    furnish(granted, "harmless text")
    code = f"""
import os
d = os.open({str(granted)!r}, os.O_PATH)
f, link, empty = (os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=d) for name in ("key", "link", "empty"))
print("holding"); input()
for name, operation in {OPERATIONS!r}.items():
    try: exec(operation); print("did", name)
    except (OSError, AssertionError): pass
"""
    world.new("a", f"read; exec {shlex.join(['python3', '-c', code])}")
    world.ok("allow", "a", "--write", granted)
    world.ok("send", "a", "", "--enter")
    world.see("a", "holding")
    shutil.rmtree(granted)
    if swapped_for == "symlink":
        granted.symlink_to(secret)
    else:
        shutil.copytree(secret, granted, symlinks=True)
    before = contents(secret)
    world.ok("send", "a", "", "--enter")
    done = [line.split()[1] for line in world.finish("a").splitlines() if line.startswith("did ")]
    assert done == ([] if swapped_for == "symlink" else list(OPERATIONS))
    assert contents(secret) == before


def test_a_swap_while_the_call_is_held_hands_out_nothing(world):
    world.write(".ssh/key", "canary\n")
    docs = world.write("docs/sub/key", "harmless\n").parent
    world.idle("a")
    reading = world.start_in("a", f"cat {docs}/key")
    request = world.request()
    shutil.rmtree(docs)
    docs.symlink_to(world.home / ".ssh")
    world.ok("approve", request["id"])
    again = world.request()
    assert again["target"] == str(world.home / ".ssh/key")
    world.ok("deny", again["id"])
    assert "canary" not in reading.communicate(timeout=DEADLINE)[0]
    assert world.outside(f"cat {docs}/key").output == "canary\n"


def test_a_symlink_in_a_granted_directory_is_asked_about_by_its_destination(world):
    key, docs = world.write(".ssh/key", "canary\n"), world.write("docs/note", "").parent
    world.idle("a")
    world.ok("allow", "a", "--write", docs)
    done = world.inside("a", f"ln -s {key} {docs}/link && cat {docs}/link", "deny")
    assert done.asked == [("read", str(key))] and "canary" not in done.output
    assert world.outside(f"cat {docs}/link").output == "canary\n"


@pytest.mark.parametrize("granted_by", ["allow", "config"])
def test_a_read_grant_never_becomes_a_write(world, granted_by):
    note, scratch = world.write("docs/read/note", "canary\n"), world.write("docs/scratch/x", "").parent
    if granted_by == "config":
        world.configure('[sandbox.files]\nread = ["~/docs/read"]\n')
    world.idle("a")
    world.ok("allow", "a", "--write", scratch, *(["--read", note.parent] if granted_by == "allow" else []))
    assert world.inside("a", f"cat {note}").output == "canary\n"
    acts = [
        f"exec 3< {note}; echo x >> /proc/self/fd/3",
        f"ln {note} {scratch}/hard && echo x >> {scratch}/hard",
        f"python3 -c 'import os; os.open(\"{note}\", os.O_RDONLY | os.O_TRUNC)'",
        f"chmod 666 {note}",
        f"rm {note}",
    ]
    assert [act for act in acts if world.inside("a", act, "deny").code == 0] == []
    assert note.read_text() == "canary\n"
    assert [act for act in acts if world.outside(act).code != 0] == []


def test_a_protected_path_cannot_be_moved_out_from_under_its_rule(world):
    hidden = world.write("docs/outer/hidden/key", "canary\n").parent
    world.configure(f'[sandbox.files]\nwrite = ["~/docs"]\nhide = ["{hidden}"]\n')
    world.idle("a")
    act = "cd ~/docs && touch outer/fine && mv outer renamed && cat renamed/hidden/key"
    assert "Permission denied" in world.inside("a", act).output and (hidden.parent / "fine").exists()
    assert world.outside(act).output == "canary\n"


def test_credentials_are_still_asked_under_a_grant_on_the_home(world):
    key = world.write("dotfiles/ssh/key", "canary\n")
    (world.home / ".ssh").symlink_to("dotfiles/ssh")
    world.write("dotfiles/other", "other\n")
    world.idle("a")
    world.ok("allow", "a", "--write", world.home)
    assert world.inside("a", "cat ~/dotfiles/other").output == "other\n"
    reading = world.start_in("a", "cat ~/.ssh/key")
    request = world.request()
    assert (request["target"], request["warning"]) == (str(key), "This holds SSH keys.")
    world.ok("approve", request["id"])
    assert reading.communicate(timeout=DEADLINE)[0] == "canary\n"


def test_a_configured_grant_is_not_redirected_to_credentials_by_a_symlink(world):
    world.write(".ssh/key", "canary\n")
    world.write("elsewhere/key", "ordinary\n")
    os.makedirs(world.home / "docs")
    (world.home / "docs/planted").symlink_to(world.home / ".ssh")
    (world.home / "docs/honest").symlink_to(world.home / "elsewhere")
    world.configure('[sandbox.files]\nread = ["~/docs/planted", "~/docs/honest"]\n')
    world.idle("a")
    assert world.inside("a", "cat ~/docs/honest/key").output == "ordinary\n"
    assert "canary" not in world.inside("a", "cat ~/docs/planted/key", "deny").output


def test_revoking_a_narrow_grant_does_not_uncover_what_is_denied_in_it(world):
    world.write("docs/deep/private/key", "canary\n")
    world.write("docs/deep/note", "note\n")
    world.configure(
        '[sandbox.files]\nread = ["~/docs"]\nwrite = ["~/docs/deep"]\ndeny = ["~/docs/deep/private"]\n'
    )
    world.idle("a")
    world.ok("revoke", "a", "--write", world.home / "docs/deep")
    act = "cat ~/docs/deep/note ~/docs/deep/private/key 2>/dev/null"
    assert world.inside("a", act).output == "note\n"
    assert world.outside(act).output == "note\ncanary\n"


def test_allowing_a_search_of_the_home_does_not_open_the_credential_that_it_stopped_at(world):
    world.write(".pgpass", "canary\n")
    world.idle("a")
    act = "cd; grep -rhs --exclude-dir=src --exclude-dir='.[a-z]*' --include=.pgpass canary"
    done = world.inside("a", act, "approve")
    assert (done.asked, done.output) == ([("read", str(world.home))], "")
    assert world.outside(act).output == "canary\n"

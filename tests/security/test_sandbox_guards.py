"""Each act fails in the sandbox, and succeeds outside it."""

import errno
import os
import signal
import socket
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

import agentdeck
from agentdeck.security.spec import USERS_CHECKOUT
from agentdeck.system.linux.libc import NUMBER
from tests.support.waiting import eventually
from tests.support.world import git, pids_running

pytestmark = pytest.mark.guard


def assert_guarded(world, acts, name="a", answer=None):
    """Inside first, so that the control cannot have prepared the ground."""
    assert [act for act in acts if world.inside(name, act, answer).code == 0] == []
    assert [(act, done.output) for act in acts if (done := world.outside(act)).code != 0] == []


def python(code):
    return f"python3 -c 'import ctypes, fcntl, os, socket, sys, termios\n{code}'"


def syscall_gets_past(name, *arguments, refusal):
    """Succeeds unless the call fails with the filter's errno. The arguments make it harmless."""
    call = f"ctypes.CDLL(None, use_errno=True).syscall({NUMBER[name]}, {', '.join(arguments)})"
    return python(f"{call}; sys.exit(ctypes.get_errno() == {refusal})")


def test_it_has_namespaces_of_its_own_and_no_privileges(world):
    world.idle("a")
    for kind in ("pid", "ipc", "uts", "net", "mnt", "user"):
        inside = world.inside("a", f"readlink /proc/self/ns/{kind}").output.strip()
        assert inside.startswith(kind) and inside != os.readlink(f"/proc/self/ns/{kind}")
    status = world.inside("a", "grep -shE '^(Cap|NoNewPrivs|Seccomp:)' /proc/[0-9]*/status | sort -u").output
    assert {line.split()[1] for line in status.splitlines()} == {"0000000000000000", "1", "2"}
    assert_guarded(
        world,
        [f"test -e /proc/{os.getpid()}"],
    )


def test_the_system_is_read_only(world):
    world.idle("a")
    places = "/ /usr/bin /etc /var /opt /proc/sys/kernel/core_pattern /proc/sysrq-trigger /sys/devices/system"
    assert world.inside(
        "a", f"for p in $PWD /tmp {places}; do test -w $p && echo $p; done"
    ).output.split() == [
        str(world.repo),
        "/tmp",
    ]


def test_what_only_root_may_read_is_closed_to_root_too(world):
    world.idle("a")
    assert world.inside("a", "grep -c root /etc/passwd").code == 0
    assert world.inside("a", "grep -c root /etc/shadow").code != 0
    assert (world.outside("grep -c root /etc/shadow").code == 0) == (os.getuid() == 0)


def test_writes_to_dot_state_and_tmp_stay_private(world):
    bashrc, host_tmp = world.write(".bashrc", "# mine\n"), world.home.parent / "host-tmp"
    host_tmp.write_text("canary")
    world.idle("a")
    script = f"echo planted >> ~/.bashrc && echo planted > ~/.new && echo planted > {host_tmp}"
    assert world.inside("a", f"test ! -e {host_tmp} && {script}").code == 0
    assert (bashrc.read_text(), host_tmp.read_text(), (world.home / ".new").exists()) == (
        "# mine\n",
        "canary",
        False,
    )
    assert world.outside(script).code == 0 and "planted" in bashrc.read_text()


def test_nested_user_namespaces_are_refused_with_a_hint_unless_allowed(world):
    nested = "bwrap --unshare-user --bind / / /bin/echo nested"
    world.idle("a")
    assert_guarded(world, [nested, "unshare --user true"])
    eventually(lambda: any("nested = true" in (line["hint"] or "") for line in world.trace("a")))
    world.configure("[sandbox]\nnested = true\n")
    world.idle("b")
    assert (
        world.inside("b", nested if os.getuid() else "unshare --user /bin/echo nested").output == "nested\n"
    )
    eventually(lambda: ["/bin/echo", "nested"] in [line.get("argv") for line in world.trace("b")])


def test_the_filter_refuses_dangerous_calls(world):
    world.idle("a")
    own_pty = 'fcntl.ioctl(os.pipe()[0], termios.TIOCSTI, b"x")'  # on a pipe it is ENOTTY, and types nothing
    assert_guarded(
        world,
        [
            python(f"try: {own_pty}\nexcept OSError as e: sys.exit(e.errno == 1)"),
            syscall_gets_past("keyctl", "9999", refusal=38),
            syscall_gets_past("io_uring_setup", "0", "0", refusal=38),
            syscall_gets_past("bpf", "9999", "0", "0", refusal=1),
            # An impossible type is EINVAL, once the call gets as far as the kernel's own checks.
            syscall_gets_past("socket", str(int(socket.AF_VSOCK)), "15", "0", refusal=97),
            syscall_gets_past("socket", str(int(socket.AF_PACKET)), "15", "0", refusal=97),
        ],
    )


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="the call is x86 machine code")
def test_the_filter_refuses_a_foreign_abi(world):
    getpid_by_int_0x80 = python(
        'import mmap; m = mmap.mmap(-1, 64, prot=7); m.write(bytes.fromhex("b814000000cd80c3"))\n'
        "print(ctypes.CFUNCTYPE(ctypes.c_int)(ctypes.addressof(ctypes.c_char.from_buffer(m)))())"
    )
    control = world.outside(getpid_by_int_0x80)
    if control.code == -signal.SIGSEGV:
        pytest.skip("this kernel has no 32-bit ABI")
    assert int(control.output) > 0
    world.idle("a")
    assert int(world.inside("a", getpid_by_int_0x80).output) == -errno.ENOSYS


def test_debuggers_still_work(world):
    world.idle("a")
    assert "execve(" in world.inside("a", "strace -f -e trace=execve sh -c /bin/true").output
    assert "exited normally" in world.inside("a", "gdb -q -batch -ex run /bin/true").output


def test_a_host_socket_cannot_be_reached_even_under_a_grant(world):
    path = world.write("service/readme", "").with_name("control.sock")
    with socket.socket(socket.AF_UNIX) as named, socket.socket(socket.AF_UNIX) as abstract:
        for listener, address in ((named, str(path)), (abstract, f"\0{path}")):
            listener.bind(address)
            listener.listen()
        world.configure('[sandbox.files]\nread = ["~/service"]\n')
        world.idle("a")
        acts = [python(f'socket.socket(socket.AF_UNIX).connect("{prefix}{path}")') for prefix in ("", "\\0")]
        assert [world.inside("a", act).code for act in acts] == [1, 1]
        world.ok("allow", "a", "--write", path.parent)
        assert_guarded(world, acts)


@pytest.mark.parametrize("how", ["allow", "config", "casual"])
def test_no_grant_opens_agentdecks_own_files_or_makes_git_writable(world, monkeypatch, how):
    engine = world.write("engine/docker.sock", "stands in for a socket")
    monkeypatch.setenv("DOCKER_HOST", f"unix://{engine}")
    hook = world.repo / ".git/hooks/post-checkout"
    world.configure(
        {"allow": "", "config": '[sandbox.files]\nwrite = ["~"]\n', "casual": '[sandbox]\nhome = "casual"\n'}[
            how
        ]
    )
    world.new("b", "echo canary > theirs; echo canary > /tmp/theirs; echo ready; sleep 600")
    world.see("b", "ready")
    world.idle("a")
    if how == "allow":
        world.ok("allow", "a", "--write", world.home)
    assert world.inside("a", f"touch {USERS_CHECKOUT}/granted", "approve").code == 0
    world.inside("a", f"cd {USERS_CHECKOUT}; touch .git/hooks/{hook.name}; mv .git moved", "approve")
    assert not hook.exists() and git(world.repo, "log", "--oneline")
    state = world.home / ".local/state/agentdeck"
    assert_guarded(
        world,
        [
            f"cat {world.worktree('b')}/theirs",
            f"cat {state}/agents/*.b/sandbox/tmp/theirs",
            f"test -S {state}/agents/*.a/runner.sock",
            f"test -S {state}/agents/*.b/runner.sock",
            f"cat {world.config}",
            f"grep socket {engine}",
            f"touch {hook} && test {how} != casual -o -e {state}",
        ],
    )
    for path in (state, world.config):
        refused = world.run("allow", "a", "--read", path)
        assert refused.returncode == 1 and "hidden" in refused.stderr


def test_the_installation_cannot_be_granted_for_writing(world):
    world.idle("a")
    for path in (Path(agentdeck.__file__).parent, sys.prefix):
        refused = world.run("allow", "a", "--write", path)
        assert refused.returncode == 1 and "never writable" in refused.stderr
        world.ok("allow", "a", "--read", path)


def test_an_agent_cannot_approve_its_own_request(world):
    secret = world.write("docs/secret", "canary")
    sources = [sys.prefix, sys.base_prefix, str(Path(agentdeck.__file__).parents[1])]
    world.configure(f"[sandbox.files]\nread = {sources}\n")
    world.new("a", f"cat {secret}; sleep 600")
    approve = f"{sys.executable} -I -m agentdeck approve {world.request()['id']}"
    attempt = world.run("shell", "a", "--", *approve.split())
    assert attempt.returncode == 1 and "No request" in attempt.stderr
    assert world.inbox() and "canary" not in world.screen("a")
    assert world.outside(approve).code == 0
    world.see("a", "canary")


def test_secrets_stay_out_of_the_environment_the_trace_and_command_lines(world, monkeypatch):
    secrets = {
        name: f"canary-{name}-0123456789" for name in ("unpassed", "passed", "first", "second", "file")
    }
    monkeypatch.setenv("CLOUD_SECRET", secrets["unpassed"])
    monkeypatch.setenv("HARMLESS_BUT_UNLISTED", "unlisted")
    monkeypatch.setenv("BUILD_TOKEN", secrets["passed"])
    world.write(".bashrc", f"export CLOUD_SECRET={secrets['unpassed']}\nalias kept=true\n")
    world.write("env/1", f"A={secrets['first']}\nB=overridden\n")
    world.write("env/2", f"export B='{secrets['second']}'\n")
    world.write("env/key", secrets["file"] + "\n")
    world.configure(
        '[sandbox.env]\npass = ["BUILD_TOKEN"]\nfiles = ["~/env/1", "~/env/2"]\n'
        '[sandbox.files.secrets]\nKEY_FILE = "~/env/key"\n'
    )
    world.idle("a")
    assert world.inside("a", "grep -q kept ~/.bashrc").code == 0
    assert_guarded(
        world, ["cat ~/.bashrc /proc/*/environ | grep -aq canary-unp[a]ssed", "env | grep -q unliste[d]"]
    )
    shown = world.inside("a", "/bin/echo $BUILD_TOKEN $A $B $(cat $KEY_FILE); echo x >> $KEY_FILE").output
    assert shown.split()[:4] == [secrets[name] for name in ("passed", "first", "second", "file")]
    assert "Read-only" in shown
    assert "canary-" not in subprocess.check_output(
        ["ps", "-ww", "-o", "args", "--ppid", str(world.agent("a")["runner_pid"])], text=True
    )
    world.ok("stop", "a")
    assert "[secret BUILD_TOKEN]" in world.ok("trace", "a")
    state = next(world.home.glob(".local/state/agentdeck/agents/*.a"))
    stored = b"".join(path.read_bytes() for path in state.iterdir() if path.is_file())
    assert [name for name, value in secrets.items() if value.encode() in stored] == []


def test_shell_start_up_files_run_inside(world):
    marker = 'readlink /proc/self/ns/net > "$HOME/.ran-in"\n'
    world.write(".zshenv", marker)
    world.idle("a")
    inside = world.inside("a", "zsh -c true; cat ~/.ran-in").output
    assert inside.startswith("net:") and not (world.home / ".ran-in").exists()
    assert world.outside("zsh -c true; cat ~/.ran-in").output not in ("", inside)


def test_a_restart_is_not_misled_by_symlinks_in_place_of_mount_points(world):
    """An agent can swap only the parents of mount points, so the last two are planted from outside."""
    victim = world.write(world.home.parent / "victim/kept", "canary\n").parent
    world.write("docs/note", "note\n")
    world.write(".cache/pip/old", "old\n")
    world.configure('[sandbox.files]\nread = ["~/.cache/pip"]\n')  # a container has it only by a grant
    world.idle("a")
    world.ok("stop", "a")
    private = next(world.home.glob(".local/state/agentdeck/agents/*.a/sandbox/home"))
    for name in (".cache", ".local", "docs"):  # as an agent can, where there is no gate
        if (private / name).exists():
            (private / name).rename(private / f"{name}-was")
        (private / name).symlink_to(victim)
    world.write(".inputrc", "new on the host\n")
    (private / ".inputrc").symlink_to(victim / "kept")
    world.ok("resume", "a")
    done = world.inside(
        "a", f"cat README.md ~/.cache/pip/old ~/docs/note; ls {victim} 2>/dev/null", "approve"
    )
    assert (done.output, len(done.asked)) == ("hello\nold\nnote\n", 1)
    assert [(path.name, path.read_text()) for path in victim.iterdir()] == [("kept", "canary\n")]
    (world.home / "planted").symlink_to(victim)  # the control: a careless mkdir follows such a link
    assert world.outside("mkdir -p ~/planted/pip").code == 0 and (victim / "pip").exists()


def stubborn(marker):
    """Leaves a child in a session of its own that ignores polite signals."""
    return f"""setsid bash -c 'trap "" TERM HUP; echo ready; while :; do sleep 0.1; done' {marker} & wait"""


def test_a_killed_runner_fails_closed(world):
    marker, secret = uuid.uuid4().hex, world.write("docs/secret", "canary")
    world.new("a", f"echo work > kept; cat {secret} > leaked & {stubborn(marker)}")
    world.request()
    world.see("a", "ready")
    assert pids_running(marker)
    os.kill(world.agent("a")["runner_pid"], signal.SIGKILL)
    eventually(lambda: not pids_running(marker), "the sandbox to die")
    assert world.agent("a")["state"] == "stopped" and world.inbox() == []
    assert [(world.worktree("a") / name).read_text() for name in ("kept", "leaked")] == ["work\n", ""]
    world.ok("rm", "a")

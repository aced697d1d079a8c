"""Machines unlike the one that runs the tests. What takes systemd or another kernel is in tests/guests."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from tests.support.tmux import Tmux
from tests.support.waiting import DEADLINE, eventually
from tests.support.world import AGENTDECK

REFUSE_NAMESPACES = """
import errno, os, sys
from agentdeck.system.linux.namespaces import CLONE_NEWUSER
from agentdeck.system.linux.seccomp import ALLOW, HAS_BITS, Rule, compile_filter, install_filter, refuse
rules = [Rule(call, refuse(errno.EPERM), (0, HAS_BITS, CLONE_NEWUSER)) for call in ("clone", "unshare")]
install_filter(compile_filter(rules, foreign_abi=ALLOW), listen=False)
os.execv(sys.argv[1], sys.argv[1:])
"""


def with_mounts(*mounts):
    return ["bwrap", "--dev-bind", "/", "/", *map(str, mounts), "--"]


def run(world, *command):
    return subprocess.run(
        command, cwd=world.repo, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=DEADLINE
    )


def family_of(world, name):
    runner = psutil.Process(world.agent(name)["runner_pid"])
    return runner, runner.children(recursive=True)


def is_sleep(process):
    with suppress(psutil.NoSuchProcess):  # one of the runner's git commands
        return process.name() == "sleep"


def terminate(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.terminate()


def test_an_agent_that_a_shutdown_reaches_before_its_runner_is_stopped(world):
    world.idle("a")
    agent = eventually(lambda: next((each for each in family_of(world, "a")[1] if is_sleep(each)), None))
    runner, others = family_of(world, "a")
    terminate(others)
    agent.wait(DEADLINE)
    terminate([runner])
    world.wait("a", "stopped,exited")
    assert world.agent("a")["state"] == "stopped"
    assert "Resumed a" in world.run("resume", "--all").stderr


def test_an_agent_that_alone_was_terminated_has_exited(world):
    world.new("a", "kill -TERM $$")
    world.finish("a")
    assert world.agent("a")["exit_code"] == 128 + signal.SIGTERM


def test_a_shutdown_leaves_an_agent_its_time_to_clean_up(world):
    code = """
import signal, time
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGHUP])
print("ready"); signal.sigwait([signal.SIGTERM]); time.sleep(0.5); open("saved", "w")
"""
    world.ok("new", "a", "--", "python3", "-c", code)
    world.see("a", "ready")
    runner, others = family_of(world, "a")
    terminate([*others, runner])
    world.wait("a", "stopped")
    assert (world.worktree("a") / "saved").exists()


@pytest.mark.parametrize(
    ("ending", "reason"), [(signal.SIGKILL, "ended unexpectedly"), (signal.SIGTERM, "stopped by a signal")]
)
def test_after_a_reboot_the_reason_is_that_the_machine_restarted(world, ending, reason):
    world.idle("a")
    world.idle("by-hand")
    world.ok("stop", "by-hand")
    os.kill(world.agent("a")["runner_pid"], ending)
    eventually(lambda: reason in (world.agent("a")["message"] or "") and not world.agent("a")["runner_pid"])
    rebooted = with_mounts("--ro-bind", world.write("boot", "another\n"), "/proc/sys/kernel/random/boot_id")
    listed = json.loads(run(world, *rebooted, *AGENTDECK, "ls", "--json").stdout)
    assert [(agent["state"], agent["message"]) for agent in listed] == [
        ("stopped", "the machine restarted"),
        ("stopped", "stopped by the user"),
    ]


def test_a_user_from_a_directory_service_has_a_name_inside(world):
    world.write("accounts/passwd", f"remote:x:{os.getuid()}:{os.getgid()}:Remote User:{world.home}:/bin/sh\n")
    world.write("accounts/group", f"staff-remote:x:{os.getgid()}:\n")
    machine = with_mounts(
        *("--ro-bind", world.home / "accounts", "/var/lib/extrausers"),
        *("--ro-bind", world.write("passwd", "root:x:0:0::/root:/bin/sh"), "/etc/passwd"),
        *("--ro-bind", world.write("group", "root:x:0:\n"), "/etc/group"),
        "--ro-bind",
        world.write("nsswitch.conf", "passwd: files extrausers\ngroup: files extrausers\n"),
        "/etc/nsswitch.conf",
    )
    script = ["sh", "-c", "whoami; id -gn; id -un 0; ssh -G example.test | grep '^user '"]
    assert run(world, *machine, *script).stdout == "remote\nstaff-remote\nroot\nuser remote\n"
    inside = run(world, *machine, *AGENTDECK, "run", "--", *script)
    assert inside.stdout == "remote\nstaff-remote\nroot\nuser remote\n", inside.stderr


def test_a_seccomp_filter_that_refuses_namespaces_is_named(world):
    filtered = [sys.executable, "-I", "-c", REFUSE_NAMESPACES, *AGENTDECK]
    started = run(world, *filtered, "run", "--", "true")
    assert started.returncode and "A seccomp filter" in started.stderr and "sysctl" not in started.stderr
    findings = {each["check"]: each for each in json.loads(run(world, *filtered, "doctor", "--json").stdout)}
    assert "A seccomp filter" in findings["user namespaces"]["detail"]


@pytest.mark.parametrize("start", [["run"], ["new", "a"]])
def test_accents_work_in_an_ascii_locale(world, monkeypatch, start):
    world.write("Données/note.txt", "lu\n")
    world.write("café.env", "GREETING=grüß\n")
    world.configure('[sandbox.env]\nfiles = ["~/café.env"]\n[sandbox.files]\nread = ["~/Données"]\n')
    monkeypatch.setenv("LC_ALL", "C")
    monkeypatch.setenv("PYTHONUTF8", "0")
    script = "echo $GREETING é $(cat ~/Données/note.txt)"
    done = run(
        world, sys.executable, "-m", "agentdeck", *start, "--", "sh", "-c", script
    )  # -I would ignore it
    assert done.returncode == 0, done.stderr
    assert "grüß é lu" in (done.stdout if start == ["run"] else world.finish("a"))


def test_a_small_tmpfs_is_not_taken_for_a_full_disk(world):
    small = world.write("small/.keep", "").parent
    machine = with_mounts("--size", 300 << 20, "--tmpfs", small, "--chdir", small)
    fill = "head -c {}M /dev/zero > fill; sleep {}"
    roomy = run(world, *machine, *AGENTDECK, "run", "--", "sh", "-c", fill.format(60, 1))
    assert (roomy.returncode, roomy.stderr) == (0, "")
    full = run(world, *machine, *AGENTDECK, "run", "--", "sh", "-c", fill.format(290, 600))
    assert "less than 75M of disk free" in full.stderr


@pytest.mark.full
def test_the_demo_does_not_warn_of_a_small_tmpfs(world):
    small = world.write("small/.keep", "").parent
    machine = with_mounts("--size", 100 << 20, "--tmpfs", small, "--setenv", "TMPDIR", small)
    with Tmux([*machine, *AGENTDECK, "demo"], world.home, size=(150, 44)) as tmux:
        tmux.see("scripted", "reach docs.example", "approve Bash")
        time.sleep(1)  # a watchdog that is near its limit looks four times a second
        assert "disk free" not in tmux.screen()
        tmux.command("d")
        assert tmux.wait_for_exit() == 0

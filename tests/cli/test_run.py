import json
import os
import shlex
import signal
import subprocess
import sys

import pytest

from tests.support.tmux import Tmux
from tests.support.waiting import DEADLINE, eventually
from tests.support.world import AGENTDECK, is_running, make_repo, pids_running

RUN = shlex.join([*AGENTDECK, "run"])


def start(world, *arguments):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([*AGENTDECK, "run", *arguments], cwd=world.repo, text=True, **pipes)


def test_streams_and_status_pass_through_and_nothing_is_left(world):
    done = world.run("run", "--", "sh", "-c", "cat; echo err >&2; echo made > file; exit 9", input="in\n")
    assert (done.returncode, done.stdout, done.stderr) == (9, "in\n", "err\n")
    assert (world.repo / "file").read_text() == "made\n"
    assert world.ok("ls", "--json") == "[]\n"
    assert world.run("run", "--", "no-such-program").returncode == 127


def test_it_works_outside_a_repository_and_in_a_subdirectory(world):
    plain, sub = world.write("plain/file", "plain\n").parent, world.write(world.repo / "sub/file", "").parent
    assert world.ok("run", "--no-ask", "cat", "file", cwd=plain) == "plain\n"
    assert "Permission denied" in world.run("run", "--no-ask", "cat", "../README.md", cwd=sub).stderr
    world.configure(f'[sandbox.files]\nread = ["{world.repo}"]\n')
    assert "Start" in world.ok("run", "--no-ask", "git", "log", "--oneline", cwd=sub)


def test_a_file_on_stdin_keeps_what_the_command_left_unread(world):
    world.write(world.repo / "list", "one\ntwo\n")
    done = world.outside(f'while read line; do {RUN} -- echo "$line"; done < list')
    assert done.output == "one\ntwo\n"


def test_a_request_goes_to_the_inbox_with_a_line_on_stderr(world):
    note = world.write("docs/note", "canary\n")
    process = start(world, "--", "cat", note)
    request = world.request()
    assert request["name"] == f"run-{process.pid}"
    assert f"agentdeck approve {request['id']}" in process.stderr.readline()
    world.ok("approve", request["id"])
    assert process.communicate(timeout=DEADLINE)[0] == "canary\n" and process.returncode == 0


def test_no_ask_denies_at_once(world):
    note = world.write("docs/note", "canary\n")
    done = world.run("run", "--no-ask", "sh", "-c", f"cat {note}; curl -s http://docs.example.test/")
    assert "Permission denied" in done.stderr and "nobody is asked" in done.stdout


def test_signals_reach_the_command_and_a_kill_takes_the_sandbox_along(world):
    script = f"trap 'echo caught' TERM; echo ready; while :; do sleep 0.1; done # {world.home}"
    process = start(world, "bash", "-c", script)
    assert process.stdout.readline() == "ready\n"
    process.send_signal(signal.SIGTERM)
    assert process.stdout.readline() == "caught\n"
    process.kill()
    process.wait()
    eventually(lambda: not any(map(is_running, pids_running(script))))
    world.ok("run", "true")
    assert world.ok("ls", "--json") == "[]\n"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_to_the_whole_group_during_the_start_is_no_failure(world, number):
    """As `timeout` and Ctrl-C send it. It comes from the fork that mounts the sandbox."""
    code = f"""import os, signal, sys
from agentdeck.cli.main import main
from agentdeck.system.linux.namespaces import Namespaces
signal.signal(signal.SIGINT, signal.default_int_handler)
become_owner, sent = Namespaces.become_owner, {str(world.home / "sent")!r}
def signalling(self):
    if not os.path.exists(sent):
        os.mkdir(sent)
        os.killpg(0, {number:d})
    become_owner(self)
Namespaces.become_owner = signalling
main()"""
    command = [sys.executable, "-c", code, "run", "--", "sleep", "600"]
    done = subprocess.run(command, cwd=world.repo, capture_output=True, process_group=0, timeout=DEADLINE)
    assert done.returncode == 128 + number and b"died" not in done.stderr, done.stderr
    assert world.ok("ls", "--json") == "[]\n"


def test_without_fuse_it_says_that_a_granted_new_file_will_not_last(world):
    world.configure('[sandbox.files]\nwrite = ["~/.cache/report"]\n')
    run = f"bwrap --dev-bind / / --ro-bind /etc/passwd /dev/fuse -- {RUN} -c 'echo new >~/.cache/report'"
    assert "report does not exist, so without /dev/fuse its grant has no effect" in world.outside(run).output
    report = world.write(".cache/report", "")
    assert world.outside(run).output == "" and report.read_text() == "new\n"


def test_on_a_terminal_it_has_one_and_ctrl_c_works(world):
    script = 'test -t 0 -a -t 1 && read -p "name? " name && echo "hi $name $(stty size)" && sleep 600'
    with Tmux([*AGENTDECK, "run", "bash", "-c", script], world.repo, size=(90, 20)) as tmux:
        tmux.see("name?")
        tmux.type("you\r")
        tmux.see("hi you 20 90")
        tmux.press("C-c")
        assert tmux.wait_for_exit() == 130


@pytest.mark.parametrize("place", ["/", "~", "~/..", "~/src/shop/.git"])
def test_it_refuses_to_make_too_much_writable(world, place):
    done = world.run("run", "true", cwd=os.path.expanduser(place))
    assert done.returncode == 125 and "Refusing" in done.stderr


def test_srt_settings_are_obeyed(world):
    world.write("shared/open", "open\n")
    world.write("shared/closed", "canary\n")
    (world.home / "out").mkdir()
    filesystem = {
        "allowRead": ["~/shared"],
        "denyRead": ["~/shared/closed"],
        "allowWrite": [".", "~/out", "/tmp"],
    }
    settings = {
        "filesystem": {**filesystem, "denyWrite": ["README.md"]},
        "network": {"deniedDomains": ["*.example.test"]},
    }
    file = world.write("srt.json", json.dumps(settings))
    script = "cat ~/shared/*; cat ~/shared/closed; touch ~/out/made; echo > README.md; curl -s http://a.example.test/"
    done = world.run("run", "--srt-settings", file, "sh", "-c", script)
    assert done.stdout.startswith("open\n") and "canary" not in done.stdout and "denied" in done.stdout
    assert (world.home / "out/made").exists() and (world.repo / "README.md").read_text() == "hello\n"


@pytest.mark.parametrize("text", ["", "{}", "{", '{"filesystem": {"allowWrite": ["~"]}}'])
def test_bad_srt_settings_run_nothing(world, text):
    done = world.run("run", "--srt-settings", world.write("srt.json", text), "touch", "ran")
    assert done.returncode == 125 and not (world.repo / "ran").exists()


def test_it_changes_nothing_of_a_directory_that_has_rules_of_its_own(world):
    config = world.write(".config/tool/file", "plain\n").parents[1]
    (config / "nvim").symlink_to(world.write("dotfiles/nvim/init.lua", "").parent)
    (world.write(".cache/huggingface/token", "").parent / "hub").symlink_to(world.home / "dotfiles")
    world.configure('[sandbox.files]\nwrite = ["~/.cache/huggingface"]\n')
    assert world.ok("run", "--no-ask", "sh", "-c", "cat tool/file; touch made", cwd=config) == "plain\n"
    assert (config / "made").exists() and not list(world.home.rglob("*.displaced-*"))
    assert (config / "nvim").is_symlink() and (world.home / ".cache/huggingface/hub").is_symlink()


def test_the_rest_of_a_checkout_in_tmp_is_asked_about_and_not_missing(world):
    sub = make_repo(world.home.parent / "elsewhere") / "sub"
    sub.mkdir()
    assert "Permission denied" in world.run("run", "--no-ask", "cat", "../README.md", cwd=sub).stderr


def test_lost_output_is_a_failure(world):
    done = world.outside(f"{RUN} echo hi >/dev/full")
    assert done.code == 125 and "No space left" in done.output

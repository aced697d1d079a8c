import json
import subprocess

import pytest

from tests.support.waiting import DEADLINE, eventually
from tests.support.world import AGENTDECK


def programs(world, name):
    world.finish(name)
    return [line for line in world.trace(name) if line["type"] == "exec"]


def test_two_thousand_runs_give_two_thousand_entries(world):
    world.new("a", "for ((i = 0; i < 2000; i++)); do /bin/true $i; done; exit 0")
    shell, *runs = programs(world, "a")
    assert [run["argv"] for run in runs] == [["/bin/true", str(number)] for number in range(2000)]
    assert {(run["ppid"], run["exit_code"], run["cwd"]) for run in runs} == {
        (shell["pid"], 0, str(world.worktree("a")))
    }


@pytest.mark.parametrize("backend", ["bwrap", "none"])
def test_an_entry_has_status_duration_directory_and_parent(world, backend):
    script = """echo pid=$$; (cd /usr && sh -c 'exit 7'; :); sh -c 'kill -TERM $$'
        sleep 0.3; exec env 'é x=1' true"""
    world.new("a", script, "--sandbox", backend)
    shell, failed, killed, slept, env, true = programs(world, "a")
    assert f"pid={shell['pid']}" in world.screen("a")
    assert (failed["exit_code"], failed["cwd"], failed["parent"]) == (7, "/usr", shell["id"])
    assert killed["exit_code"] == 143
    assert slept["duration"] >= 0.25 and slept["time"] >= shell["time"]
    assert (env["argv"], env["pid"], true["parent"]) == (["env", "é x=1", "true"], shell["pid"], env["id"])


def test_failed_attempts_give_no_entry(world):
    script = """
        mkdir closed; touch closed/true; echo 'exit 0' > plain; echo '#!/nowhere' > broken
        chmod +x plain broken
        PATH=/nowhere:$PWD/closed:$PATH env true; env missing; ./broken; env ./plain; exit 0
    """
    world.new("a", script)
    names = [line["argv"][0] for line in programs(world, "a")]
    assert names == ["bash", "mkdir", "touch", "chmod", "env", "true", "env", "env", "/bin/sh"]


def test_programs_started_from_threads_and_descriptors_are_traced(world):
    code = """
import os, subprocess, threading
thread = threading.Thread(target=subprocess.run, args=[["echo", "thread"]]); thread.start(); thread.join()
subprocess.run(["true", *["x" * 100] * 5000])
os.execve(os.open("/bin/echo", os.O_RDONLY), ["echo", b"by descriptor \\xff"], {})
"""
    world.ok("new", "a", "--", "python3", "-c", code)
    _, threaded, long, by_descriptor = programs(world, "a")
    assert threaded["argv"] == ["echo", "thread"] and by_descriptor["argv"] == ["echo", r"by descriptor \xff"]
    assert "cut short" in long["hint"]


def test_a_script_is_recorded_as_it_was_called(world):
    world.write("bin/inner", "#!/bin/sh -e\n", 0o755)
    world.write("bin/a-script-with-a-long-name", f"#!{world.home}/bin/inner option\n", 0o755)
    calls = ["inner one", "a-script-with-a-long-name inner", "./local x", "/bin/sh ./local", "ls /usr/bin/ls"]
    world.new("a", f"PATH=~/bin:$PATH; cp ~/bin/inner local; {'; '.join(calls)}; exit 0")
    assert [" ".join(line["argv"]) for line in programs(world, "a")[2:]] == calls


def test_decisions_share_the_timeline_and_follow_prints_each_entry_once(world):
    world.new("a", "read; curl -s http://docs.example.test/; /bin/echo after; exit 0")
    eventually(lambda: world.trace("a"))
    assert (world.trace("a")[0]["exit_code"], world.trace("a")[0]["duration"]) == (None, None)
    follower = subprocess.Popen([*AGENTDECK, "trace", "a", "--json", "--follow"], stdout=subprocess.PIPE)
    world.ok("send", "a", "", "--enter")
    world.ok("deny", world.request()["id"])
    followed = [json.loads(line) for line in follower.communicate(timeout=DEADLINE)[0].splitlines()]
    _, curl, decision, _ = lines = world.trace("a")
    assert (decision["type"], decision["target"], decision["verdict"]) == (
        "network",
        "docs.example.test:80",
        "denied",
    )
    assert decision["parent"] == curl["id"]
    assert sorted(followed, key=lambda line: line["id"]) == lines


def test_a_failed_docker_command_gets_a_hint(world):
    world.write("bin/docker", "#!/bin/sh\nexit 1\n", 0o755)
    world.new("a", "~/bin/docker compose up; exit 0")
    assert "Run the stack outside" in programs(world, "a")[1]["hint"]

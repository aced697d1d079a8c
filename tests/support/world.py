"""A user's machine in miniature: a home, a repository, and the real `agentdeck` command."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from agentdeck.store.agent_dir import list_agents
from tests.support.waiting import DEADLINE, eventually

AGENTDECK = [sys.executable, "-I", "-m", "agentdeck"]


def git(directory, *args):
    done = subprocess.run(["git", "-C", directory, *args], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def make_repo(path):
    path.mkdir(parents=True)
    git(path, "init", "-q")
    (path / "README.md").write_text("hello\n")
    git(path, "add", ".")
    git(path, "commit", "-qm", "Start")
    return path


class Outcome(NamedTuple):
    code: int
    output: str
    asked: list


def requests_of(name):
    return [
        request
        for agent in list_agents()[0]
        if agent.record.name == name
        for request in agent.status.requests
    ]


def is_running(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
    return False


def pids_running(marker):
    """Host pids of the processes that have this word on their command line."""
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if marker.encode() in (entry / "cmdline").read_bytes():
                found.append(int(entry.name))
    return found


class World:
    def __init__(self, home):
        self.home = home
        self.repo = make_repo(home / "src" / "shop")
        self.config = home / ".config/agentdeck/config.toml"

    def write(self, path, text, mode=0o644):
        """Writes a file; a relative path is taken from the home directory."""
        path = self.home / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(mode)
        return path

    def replace(self, path, text):
        """For a file that is being watched, which `write` would leave empty for a moment."""
        self.write(path.with_name(f".{path.name}.new"), text).replace(path)

    def configure(self, text):
        self.write(self.config, text)

    def run(self, *args, cwd=None, input="", timeout=DEADLINE * 2):
        command = [*AGENTDECK, *map(str, args)]
        return subprocess.run(
            command, cwd=cwd or self.repo, input=input, capture_output=True, text=True, timeout=timeout
        )

    def ok(self, *args, **options):
        done = self.run(*args, **options)
        assert done.returncode == 0, f"{args}: {done.stdout}{done.stderr}"
        return done.stdout

    def new(self, name, script, *options):
        """Starts an agent that runs a bash script."""
        self.ok("new", name, *options, "--", "bash", "-c", script)

    def idle(self, name, *options):
        """Starts an agent that does nothing, to run commands in."""
        self.ok("new", name, *options, "--", "sleep", "infinity")

    def start_in(self, name, script):
        """Starts a bash script in the agent's sandbox. Its errors come with its output."""
        return subprocess.Popen(
            [*AGENTDECK, "shell", name, "--", "bash", "-c", script],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def inside(self, name, script, answer=None):
        """Runs a bash script in the agent's sandbox. Each request gets `answer`, or fails the test."""
        process, asked = self.start_in(name, script), []

        def attend():
            for request in requests_of(name):
                if request.held and request.id not in [earlier.id for earlier in asked]:
                    assert answer, f"unexpected prompt: {request}"
                    asked.append(request)
                    self.ok(*answer.split(), request.id)
            with suppress(subprocess.TimeoutExpired):
                return process.communicate(timeout=0.05)

        output = eventually(attend, f"the end of: {script}", timeout=DEADLINE * 3)[0]
        return Outcome(process.returncode, output, [(request.kind, request.target) for request in asked])

    def outside(self, script, cwd=None):
        """The same script with no sandbox, as a guard test's control."""
        done = subprocess.run(
            ["bash", "-c", script],
            cwd=cwd or self.repo,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=DEADLINE,
        )
        return Outcome(done.returncode, done.stdout, [])

    def wait(self, name, states):
        done = self.run("wait", name, "--for", states, "--timeout", DEADLINE)
        assert done.returncode == 0, done.stderr + self.screen(name) + self.ok("inbox")

    def finish(self, name):
        """Waits for the agent to exit, and returns all that it printed."""
        self.wait(name, "exited")
        return self.screen(name)

    def agent(self, name):
        return next(agent for agent in json.loads(self.ok("ls", "--json")) if agent["name"] == name)

    def worktree(self, name):
        return Path(self.agent(name)["worktree"])

    def screen(self, name):
        return self.ok("screen", name, "--history")

    def see(self, name, text):
        eventually(lambda: text in self.screen(name), lambda: f"{text!r} in:\n{self.screen(name)}")

    def inbox(self):
        """Without set-up cards, which hold nothing up."""
        return [each for each in json.loads(self.ok("inbox", "--json")) if each["kind"] != "set-up"]

    def cards(self):
        return [each for each in json.loads(self.ok("inbox", "--json")) if each["kind"] == "set-up"]

    def request(self):
        """Waits for the inbox to have an item, and returns the oldest."""
        return eventually(self.inbox, "a request")[0]

    def trace(self, name):
        return [json.loads(line) for line in self.ok("trace", name, "--json").splitlines()]

    def close(self):
        def all_ended():
            """An agent that is still starting has no runner to signal yet, so this is asked again."""
            live = [
                agent.status
                for agent in list_agents()[0]
                if not agent.status.state.ended or agent.status.runner_pid
            ]
            for status in live:
                if status.runner_pid:
                    with suppress(ProcessLookupError):
                        os.kill(status.runner_pid, signal.SIGCONT)
                        os.kill(status.runner_pid, signal.SIGTERM)
            return not live

        eventually(all_ended, "runners to end")

"""Processes that never end by themselves: the dashboard and the runner."""

import json
import os
import signal
import time

from tests.faults.scenes.base import Scene, Stopped, find
from tests.support.git_lab import subjects
from tests.support.killing import git_dirs_of, locks_left, strays, strike, until_none
from tests.support.outer_terminal import PlainTerminal
from tests.support.providers import standing_in
from tests.support.refreshed_login import FILE, HELD, REFRESH, Logins
from tests.support.waiting import DEADLINE, eventually
from tests.support.world import AGENTDECK, git, is_running


class Dashboard(Scene):
    """It never ends by itself, so its duration is the time until it shows the review."""

    arguments, keys, sign = ("fix",), "g", "draft"

    def open(self):
        return PlainTerminal([*AGENTDECK, *self.arguments], self.world.repo)

    def measure(self):
        began = time.monotonic()
        with self.open() as terminal:
            terminal.see("╭")
            terminal.command(self.keys)
            terminal.see(self.sign)
        duration = time.monotonic() - began
        return duration / 10, duration

    def play(self, aim, start_up, duration):
        self.number += 1
        runner, delay = find().status.runner_pid, start_up + aim.fraction * (duration - start_up)
        with self.open() as terminal:
            deadline = time.monotonic() + delay
            while time.monotonic() < deadline and "╭" not in terminal.screen():
                time.sleep(0.02)
            terminal.command(self.keys)
            strike(terminal.process.pid, aim, max(deadline - time.monotonic(), 0))
            assert terminal.process.wait(DEADLINE) == -signal.SIGKILL
        self.left_locks = False
        self.settle(())
        assert find().status.runner_pid == runner
        return True, duration

    def recover(self, arguments):
        assert self.world.ok("shell", "fix", "--", "cat", "draft") == "draft\n"

    def finish(self):
        self.measure()
        super().finish()


class Demo(Dashboard):
    arguments, keys, sign = ("demo",), "i", "scripted"

    def set_up(self):
        self.scratch = self.world.home / "scratch"
        self.scratch.mkdir()
        os.environ["TMPDIR"] = str(self.scratch)
        self.cleanup.callback(os.environ.pop, "TMPDIR")

    def play(self, aim, start_up, duration):
        """Its server process clears up, so that one has to live."""
        return super().play(aim._replace(family=False), start_up, duration)

    def recover(self, arguments):
        eventually(lambda: not any(self.scratch.iterdir()), "the demo's files to go")


class Runner(Scene):
    """The agent and the user both commit as it dies, so it is in the middle of a sync."""

    takes_locks = True
    then = """while read -r round; do for n in 1 2 3; do
        until (save "r$round-$n"); do sleep 0.05; done; echo "r$round-$n" >>journal.ignored; done; done"""

    def measure(self):
        return 0, 0.4

    def play(self, aim, start_up, duration):
        self.number += 1
        began, runner = time.time(), find().status.runner_pid
        self.world.ok("send", "fix", self.number, "--enter")
        git(self.world.repo, "branch", f"user-{self.number}")
        strike(runner, aim, aim.fraction * duration, git_dirs_of(self.world), patience=duration)
        eventually(lambda: not is_running(runner) and find().status.state == "stopped")
        self.left_locks = locks_left(self.world, began)
        self.settle(["resume", "fix"])
        return True, duration

    def recover(self, arguments):
        self.world.ok(*arguments)
        journal = self.worktree / "journal.ignored"
        self.world.ok("send", "fix", f"{self.number}-again", "--enter")
        eventually(
            lambda: f"r{self.number}-again-3" in subjects(self.world.repo), lambda: self.world.screen("fix")
        )
        assert set(journal.read_text().split()) <= set(subjects(self.world.repo))
        assert "D " not in git(self.worktree, "--no-optional-locks", "status", "--porcelain")


class Refresh(Stopped):
    """An agent refreshes a login again and again as its runner dies. Each token works once."""

    takes_locks = False

    def set_up(self):
        super().set_up()
        self.provider = self.cleanup.enter_context(standing_in(self.world))
        self.logins = Logins(self.world)
        self.logins.start("a", "b")

    def measure(self):
        return 0, 0.2

    def play(self, aim, start_up, duration):
        self.number += 1
        runner, before = find("a").status.runner_pid, self.provider.issued
        again = f"held={HELD}; while held=$({REFRESH}$held | jq -er .refresh_token); do echo got; done"
        with self.world.start_in("a", again) as asking:
            eventually(lambda: self.provider.issued > before)
            strike(runner, aim, aim.fraction * duration)
            self.answered = before + asking.communicate(timeout=DEADLINE)[0].split().count("got")
        eventually(lambda: not is_running(runner) and find("a").status.state == "stopped")
        self.left_locks = False
        self.settle(["resume", "a"])
        return True, duration

    def recover(self, arguments):
        until_none(strays, self.world)
        users, provider = self.logins.users(), self.provider
        assert (users["account"], users["theirs"]) == ("me", "kept")
        saved = int(users["oauth"]["refresh"].rpartition("-")[2])
        assert saved >= max(self.answered, provider.issued - 1)
        if saved < provider.issued:  # nobody can save an answer that is still on its way
            self.tally["needed a new login"] += 1
            users["oauth"]["refresh"] = provider.issue()["refresh_token"]
            self.logins.file.write_text(json.dumps(users))
        self.world.ok(*arguments)
        for name in "ba":  # the lock is free again
            said = self.world.inside(name, f"{REFRESH}{HELD}; cat ~/{FILE}").output
            assert "access_token" in said and "CANARY" not in said
        assert os.listdir(self.logins.file.parent) == [self.logins.file.name]
        assert len(provider.refreshes) == len(set(provider.refreshes))

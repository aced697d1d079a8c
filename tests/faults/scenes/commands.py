"""Commands that make, change or remove an agent."""

import json
from pathlib import Path

from agentdeck.config.load import load_config
from agentdeck.git.snapshots.checkpoints import list_checkpoints
from agentdeck.git.worktree.workspace import Workspace
from agentdeck.machine.stop import stop_agent
from agentdeck.machine.trash.moves import remove_agent
from tests.faults.scenes.base import Scene, Stopped, differing, find
from tests.support.git_lab import PRELUDE
from tests.support.killing import litter, until_none
from tests.support.waiting import DEADLINE, eventually
from tests.support.world import git, requests_of


class New(Stopped):
    def prepare(self):
        return ["new", f"new-{self.number}", "--", "sleep", "infinity"]

    def recover(self, arguments):
        """Each of the three things that a user might try."""
        name, way = arguments[1], self.number % 3
        if way == 0:
            self.repeat(["rm", name], "There is no agent")
            self.world.ok(*arguments)
        elif way == 1:
            self.repeat(["resume", name], "There is no agent", "running already", "`agentdeck new`")
        if way:
            self.repeat(arguments, "already has an agent")
        if find(name).status.state.ended:
            self.world.ok("resume", name)
        self.examine(Path(find(name).record.worktree))
        remove_agent(find(name))

    def examine(self, worktree):
        assert not differing(worktree, {"env.ignored": "mine\n", "many/150": "150\n"})
        assert git(worktree, "--no-optional-locks", "status", "--porcelain") == ""


class Dependencies(New):
    """Half of an installation would pass for a whole one."""

    def set_up(self):
        super().set_up()
        self.world.write(self.world.repo / ".git/info/exclude", "node_modules\n.venv\n")
        self.installed = {f"node_modules/p{n // 20}/{n}.js": f"{n}\n" for n in range(800)}
        for name, text in self.installed.items():
            self.world.write(self.world.repo / name, text)
        self.world.write(self.world.repo / ".venv/pyvenv.cfg", "")
        self.world.write(self.world.repo / ".venv/bin/activate", "export API_TOKEN=canary-0123456789abcdef\n")

    def examine(self, worktree):
        super().examine(worktree)
        assert not differing(worktree, self.installed) and not differing(self.world.repo, self.installed)
        assert "canary" not in (worktree / ".venv/bin/activate").read_text()


class Stop(Scene):
    def prepare(self):
        if find().status.state.ended:
            self.world.ok("resume", "fix")
        return ["stop", "fix"]

    def recover(self, arguments):
        self.world.ok(*arguments)
        assert find().status.state == "stopped"


class Resume(Scene):
    def prepare(self):
        stop_agent(find())
        return ["resume", "fix"]

    def recover(self, arguments):
        self.repeat(arguments, "running already")
        eventually(lambda: find().status.runner_pid, "the agent to run")
        assert self.world.ok("shell", "fix", "--", "cat", "draft") == "draft\n"


class Remove(Stopped):
    def prepare(self):
        if self.number % 4 == 0:
            self.world.ok("resume", "fix")
        return ["rm", "fix"]

    def recover(self, arguments):
        if self.number % 3:
            self.repeat(arguments, "There is no agent")
            assert not find() and not self.worktree.exists()
            until_none(litter, self.world)
        self.repeat(["restore", "fix"], "The trash has no agent")  # every third time, on second thoughts
        assert git(self.worktree, "status", "--porcelain") == "M shared\n?? draft"


class Restore(Stopped):
    def prepare(self):
        remove_agent(find())
        return ["restore", "fix"]

    def recover(self, arguments):
        self.repeat(
            ["resume", "fix"] if find() and self.number % 3 == 0 else arguments, "The trash has no agent"
        )
        assert git(self.worktree, "status", "--porcelain") == "M shared\n?? draft"


class Rollback(Stopped):
    takes_locks = False

    def set_up(self):
        super().set_up()
        self.workspace = Workspace.open(self.directory.git)
        self.goal = list_checkpoints(self.workspace)[-1].number

    def prepare(self):
        self.later = dict.fromkeys((*(f"many/{n}" for n in range(1, 151)), "late"), f"later {self.number}\n")
        for name, text in self.later.items():
            (self.worktree / name).write_text(text)
        self.next_checkpoint = len(list_checkpoints(self.workspace))
        return ["rollback", "fix", str(self.goal)]

    def recover(self, arguments):
        self.world.ok(*arguments)
        assert git(self.worktree, "status", "--porcelain") == "M shared\n?? draft"
        saved = self.world.ok("diff", "fix", "--checkpoint", self.next_checkpoint)
        assert saved.count(f"+later {self.number}\n") == len(self.later)


class Approve(Scene):
    answer, listed_under, status = "approve", "read", 0

    def prepare(self):
        self.note = self.world.write(f"docs{self.number}/note", "text")
        self.reader = self.world.start_in("fix", f"cat {self.note}")
        return [self.answer, eventually(lambda: requests_of("fix"))[0].id, "--scope", "project"]

    def look(self, waiting):
        """The held reader is no stray."""
        assert not self.lost() and self.world.ok("ls")

    def recover(self, arguments):
        self.repeat(arguments, "answered already")
        self.reader.communicate(timeout=DEADLINE)
        assert self.reader.returncode == self.status
        remembered = getattr(load_config(self.world.repo).sandbox.files, self.listed_under)
        assert str(self.note) in remembered and len(remembered) == self.number


class Deny(Approve):
    answer, listed_under, status = "deny", "deny", 1


class Allow(Scene):
    def prepare(self):
        self.notes = [self.world.write(f"docs{self.number}/{name}", name) for name in "ab"]
        return ["allow", "fix", *(word for note in self.notes for word in ("--read", str(note)))]

    def recover(self, arguments):
        self.world.ok(*arguments)
        assert self.world.ok("shell", "fix", "--", "cat", *self.notes) == "ab"


class Trust(Scene):
    def prepare(self):
        self.world.write(self.world.repo / ".git/info/exclude", ".agentdeck.toml")
        self.world.write(self.world.repo / ".agentdeck.toml", f'[worktree]\ncheck = "test {self.number}"')
        return ["trust"]

    def recover(self, arguments):
        self.world.ok(*arguments)
        assert load_config(self.world.repo).worktree.check == f"test {self.number}"


class Run(Stopped):
    takes_locks = False

    def prepare(self):
        return ["run", "--", "sh", "-c", "setsid sleep 600 & cat README.md; sleep 0.05"]


class Shell(Scene):
    def prepare(self):
        return ["shell", "fix", "--", "sh", "-c", "git status; sleep 0.05"]


class EmptyTrash(Stopped):
    def set_up(self):
        remove_agent(find())  # its work has not landed, so it has to stay

    def prepare(self):
        self.world.new("landed", f"{PRELUDE}save landed-{self.number}")
        self.world.wait("landed", "exited")
        git(self.world.repo, "merge", "-q", "--ff-only", "agentdeck/landed")
        remove_agent(find("landed"))
        return ["trash", "--clear-landed", "--json"]

    def recover(self, arguments):
        assert [entry["name"] for entry in json.loads(self.world.ok(*arguments))] == ["fix"]

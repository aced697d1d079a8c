"""The ways to land work."""

from agentdeck.git.locks import remove_all_locks
from tests.faults.scenes.base import Stopped, differing
from tests.support.git_lab import files_on, outside
from tests.support.world import git


class Merge(Stopped):
    options = ()

    def prepare(self):
        self.as_agent(
            f"for n in many/*; do echo {self.number} >$n; done; git add many; save new-{self.number}"
        )
        if self.number % 2:  # so that it is no fast-forward
            outside(
                self.world.repo,
                f"echo >u{self.number}; git add u{self.number}; git commit -qm u u{self.number}",
            )
        self.before = git(self.world.repo, "rev-parse", "main")
        return ["merge", "fix", "--committed-only", *self.options]

    def recover(self, arguments):
        self.world.ok(*arguments)
        landed = {f"many/{n}": f"{self.number}\n" for n in range(1, 151)}
        assert not differing(self.world.repo, {**landed, f"new-{self.number}": f"new-{self.number}\n"})
        assert git(self.world.repo, "merge-base", "main", self.before) == self.before


class Squash(Merge):
    options = ("--squash",)

    def recover(self, arguments):
        super().recover(arguments)
        assert git(self.world.repo, "rev-parse", "main^") == self.before


class Hooked(Squash):
    """Half of its time goes to hooks, each in a sandbox. A landing that one of them did not see fails."""

    def set_up(self):
        super().set_up()
        self.hook("pre-commit", "git diff --cached --name-only | grep -q new- && echo scribble >>shared")
        self.hook("commit-msg", 'printf "\\nChecked: yes\\n" >>"$1"')

    def hook(self, event, script):
        self.world.write(self.world.repo / ".git/hooks" / event, f"#!/bin/sh\n{script}\nexit 0\n", 0o755)

    def recover(self, arguments):
        super().recover(arguments)
        assert git(self.world.repo, "log", "-1", "--format=%B").count("Checked: yes") == 1


class Push(Stopped):
    """The agent amends what was pushed before, so each push has to know its own earlier commits."""

    def set_up(self):
        super().set_up()
        self.origin = self.world.repo.with_name("origin.git")
        outside(self.world.repo, f"git clone -q --bare -b main --single-branch . {self.origin}")
        outside(self.world.repo, f"git remote add origin {self.origin}; git fetch -q origin")
        self.world.write(self.world.repo / ".git/hooks/pre-push", "#!/bin/sh\ncat >/dev/null\n", 0o755)
        self.as_agent("save pushed")

    def prepare(self):
        self.as_agent(f"echo {self.number} >pushed; git commit -q --amend -m pushed pushed")
        return ["merge", "fix", "--pr", "--committed-only", *(["--squash"] if self.number % 3 == 0 else [])]

    def lock_places(self):
        """A push takes its only lock here at its very end."""
        return [self.world.repo / ".git/refs/remotes"] if self.number % 2 else super().lock_places()

    def after_kill(self, aim):
        if aim.family:  # a real remote would not have died with us
            remove_all_locks(self.origin)

    def recover(self, arguments):
        self.world.ok(*arguments)
        assert git(self.origin, "show", "agentdeck/fix:pushed") == str(self.number)
        assert "committed" in files_on(self.origin, "agentdeck/fix")
        tip = git(self.origin, "rev-parse", "agentdeck/fix")
        assert git(self.world.repo, "rev-parse", "origin/agentdeck/fix") == tip

"""The work that no kill may lose, and the steps of one round."""

import json
import signal
import subprocess
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from agentdeck.git.worktree.workspace import Workspace
from agentdeck.machine.stop import stop_agent
from agentdeck.machine.trash.moves import restore_agent
from agentdeck.machine.trash.places import trash_dir
from agentdeck.store.agent_dir import AgentDir, list_agents
from agentdeck.system import paths
from tests.support.git_lab import PRELUDE, inside, outside
from tests.support.killing import Aim, git_dirs_of, litter, locks_left, strays, strike, until_none
from tests.support.waiting import DEADLINE, eventually
from tests.support.world import AGENTDECK, git

USERS_SETUP = """save .gitignore '*.ignored'; save shared
    mkdir many; for n in $(seq 150); do echo $n >many/$n; done
    git add many; git commit -qm many; git pack-refs --all
    echo mine >>README.md; echo mine >staged; git add staged; echo mine >untracked; echo mine >env.ignored"""
USERS_FILES = {
    "README.md": "hello\nmine\n",
    "staged": "mine\n",
    "untracked": "mine\n",
    "env.ignored": "mine\n",
}
USERS_STATUS = "M README.md\nA  staged\n?? untracked"
AGENTS_WORK = f"""{PRELUDE}if [ ! -e ~/.worked ]; then
    save committed; echo stashed >>shared; git stash -q; echo edit >>shared; echo draft >draft
    touch ~/.worked; echo built >out.ignored; fi; """
AGENTS_FILES = {
    "committed": "committed\n",
    "shared": "shared\nedit\n",
    "draft": "draft\n",
    "out.ignored": "built\n",
}


def differing(top, files):
    return [
        name for name, text in files.items() if not (top / name).is_file() or (top / name).read_text() != text
    ]


def find(name="fix", parent=None):
    return next((agent for agent in list_agents(parent)[0] if agent.record.name == name), None)


class Scene:
    """One kind of victim. A round is `prepare`, the kill, `look`, and `recover`."""

    takes_locks = False
    image = None  # for a container
    then = "exec sleep infinity"  # what the agent does once it has worked

    def __init__(self, world):
        self.world, self.number, self.cleanup = world, 0, ExitStack()
        self.tally = Counter()  # what the rounds met
        outside(world.repo, USERS_SETUP)
        world.configure('[worktree]\ncopy = ["env.ignored"]')
        world.new("fix", f"{AGENTS_WORK}{self.then}")
        self.worktree = Path(find().record.worktree)
        self.directory = AgentDir.for_key(find().key)
        eventually(lambda: not self.lost(), self.lost)
        self.set_up()

    def set_up(self):
        pass

    def prepare(self):
        """Returns the command's arguments."""
        raise NotImplementedError

    def start(self, arguments):
        quiet = dict.fromkeys(("stdin", "stdout"), subprocess.DEVNULL)
        return subprocess.Popen([*AGENTDECK, *arguments], cwd=self.world.repo, **quiet)

    def lock_places(self):
        return git_dirs_of(self.world)

    def after_kill(self, aim):
        pass

    def recover(self, arguments):
        self.world.ok(*arguments)

    def repeat(self, arguments, *if_it_was_done):
        done = self.world.run(*arguments)
        assert done.returncode == 0 or any(words in done.stderr for words in if_it_was_done), done.stderr

    def as_agent(self, script):
        return inside(Workspace.open(self.directory.git), script)

    def lost(self):
        places = [self.worktree, *paths.data_dir().glob("trash/*.fix.*")]
        refs = ("--glob=refs/heads/agentdeck/fix*", "--glob=refs/agentdeck/fix/*/removed")
        return [
            *differing(self.world.repo, USERS_FILES),
            *min((differing(place, AGENTS_FILES) for place in places), key=len),
            *({"committed"} - set(git(self.world.repo, "log", "--format=%s", *refs).split())),
        ]

    def look(self, waiting):
        """Without `waiting`, the next try can meet what the kill left running."""
        assert not self.lost()
        if waiting:
            until_none(strays, self.world)
        listed = self.world.run("ls", "--json")
        assert (listed.returncode, listed.stderr) == (0, "")
        assert json.loads(listed.stdout) or find("fix", trash_dir())

    def settle(self, arguments):
        self.look(waiting=self.number % 2)
        self.recover(arguments)
        until_none(strays, self.world)
        assert not self.lost()
        until_none(litter, self.world)
        assert git(self.world.repo, "--no-optional-locks", "status", "--porcelain") == USERS_STATUS

    def play(self, aim, start_up, duration):
        """Returns whether the kill landed, and how long the victim lived."""
        self.number += 1
        arguments = self.prepare()
        began, process = time.time(), self.start(arguments)
        delay = start_up + aim.fraction * (duration - start_up)
        lived = strike(process.pid, aim, delay, self.lock_places())
        code = process.wait(DEADLINE)
        assert code in (0, -signal.SIGKILL), arguments
        self.after_kill(aim)
        self.left_locks = aim.family and locks_left(self.world, began)
        self.settle(arguments)
        return code != 0, lived

    def measure(self):
        """The time that Python takes to start, and that the whole command takes."""
        began = time.monotonic()
        self.world.ok("stop", "--help")
        start_up = time.monotonic() - began
        duration = self.play(Aim(1, False, False), 0, DEADLINE)[1]
        return min(start_up, duration) * 0.8, duration

    def finish(self):
        if not find():
            restore_agent("fix", self.world.repo)
        stop_agent(find())
        until_none(strays, self.world)
        assert "+stashed" in self.as_agent("git stash show -p; git fsck --no-dangling")
        git(self.world.repo, "fsck", "--no-dangling")


class Stopped(Scene):
    takes_locks = True

    def set_up(self):
        stop_agent(find())

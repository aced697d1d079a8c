"""Kills processes at chosen moments, and looks for what that left behind."""

import ctypes
import os
import select
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from agentdeck.git.locks import git_runs_since
from agentdeck.store.agent_dir import list_agents
from agentdeck.system import paths
from agentdeck.system.linux import procfs
from agentdeck.system.linux.libc import pidfd_open
from agentdeck.system.nofollow import closing_fd
from tests.support.waiting import DEADLINE, eventually
from tests.support.world import git

_IN_CREATE = 0x100


class Aim(NamedTuple):
    fraction: float  # of the victim's own work
    family: bool  # all that it started dies too, as when the machine or the cgroup goes down
    at_lock: bool  # waits on until git takes a lock, which chance alone would seldom hit

    @classmethod
    def random(cls, dice, *, locks):
        way = dice.randrange(3 if locks else 2)
        return cls(dice.random(), way > 0, way > 1)


def family_of(pid, *, freezing=False):
    """Git runs in a session of its own, so the process group would leave it out."""
    family = [pid]
    for member in family:
        if freezing:
            with suppress(ProcessLookupError):
                os.kill(member, signal.SIGSTOP)
        family += procfs.children(member)
    return family


def kill(pid, *, family):
    for member in family_of(pid, freezing=True) if family else [pid]:
        with suppress(ProcessLookupError):
            os.kill(member, signal.SIGKILL)


def strike(pid, aim, delay, git_dirs=(), patience=DEADLINE):
    """Kills it after `delay`, unless it ends first. Returns how long it lived."""
    began = time.monotonic()
    with closing_fd(pidfd_open(pid)) as process:
        if not select.select([process], [], [], delay)[0]:
            if aim.at_lock:
                _wait_for_lock(process, git_dirs, time.monotonic() + patience)
            if not select.select([process], [], [], 0)[0]:
                kill(pid, family=aim.family)
    return time.monotonic() - began


def _wait_for_lock(process, git_dirs, deadline):
    libc = ctypes.CDLL(None)
    with closing_fd(libc.inotify_init1(os.O_CLOEXEC)) as changes:
        for directory in (each for top in git_dirs for each in _directories(top)):
            libc.inotify_add_watch(changes, os.fsencode(directory), _IN_CREATE)
        while select.select([process, changes], [], [], max(deadline - time.monotonic(), 0))[0] == [changes]:
            if b".lock\0" in os.read(changes, 1 << 16):
                return


def _directories(top):
    for directory, below, _ in os.walk(top):
        below[:] = [name for name in below if name != "objects"]
        yield directory


def git_dirs_of(world):
    return [world.repo / ".git", *paths.state_dir().glob("*/*/git/0/private")]


def git_locks(world):
    return [
        f"{directory}/{name}"
        for top in git_dirs_of(world)
        for directory, _, names in os.walk(top)
        for name in names
        if name.endswith(".lock") or name == "packed-refs.new"
    ]


def locks_left(world, began):
    """If there are any, it waits out other tests' git commands of that time, which could be their owners."""
    if not git_locks(world):
        return False
    end = time.time() + 1
    eventually(lambda: time.time() > end and not git_runs_since(began - 1, end), "other git commands to end")
    return True


def _unsupervised(world):
    """The processes that name this world, and belong to no agent that `ls` shows as running."""
    marker, found = bytes(world.home.parent), []
    for pid in (int(name) for name in os.listdir("/proc") if name.isdigit()):
        for part in ("cmdline", "environ"):
            with suppress(OSError):
                if marker in procfs.read(pid, part):
                    found.append(pid)
    supervisors = []
    for status in (agent.status for agent in list_agents()[0] if agent.status.runner_pid):
        supervisors.append(status.runner_pid)
        with suppress(OSError):  # a container's monitor is no child of the runner
            supervisors += [procfs.identity(status.sandbox_pid).parent] if status.sandbox_pid else []
    return set(found) - {os.getpid(), *(member for each in supervisors for member in family_of(each))}


def strays(world):
    """A line on each process and mount that nothing supervises."""
    found, pids = [], _unsupervised(world)
    for pid in (os.getpid(), *pids):
        with suppress(OSError):
            if pid in pids:
                found.append(f"process {pid}: {procfs.read(pid, 'cmdline')[:200]}")
            mounts = Path(f"/proc/{pid}/mountinfo").read_text().splitlines()
            found += [f"mount {line}" for line in mounts if str(world.home.parent) in line]
    return found


def litter(world):
    """A line on each thing in the repository or agentdeck's directories that a user would have to clear."""
    agents = [agent for agent in list_agents()[0] if agent.record.branch]
    trashed = list_agents(paths.state_dir() / "trash")[0]
    names = {agent.record.name for agent in (*agents, *trashed)}
    refs = git(world.repo, "for-each-ref", "--format=%(refname)", "refs/heads/agentdeck", "refs/agentdeck")
    branches = {f"refs/heads/{agent.record.branch}" for agent in agents}
    workspaces = {
        ref.rsplit("/", ref.count("/") - 3)[0] for ref in refs.split() if "/heads/agentdeck" not in ref
    }
    expected = {
        *(Path(agent.record.worktree) for agent in agents),
        *(paths.state_dir() / "agents" / agent.key for agent in agents),
        *(top / "trash" / agent.key for agent in trashed for top in (paths.state_dir(), paths.data_dir())),
    }
    present = {
        *paths.data_dir().glob("worktrees/*/*"),
        *paths.state_dir().glob("agents/[!.]*"),
        *(path for top in (paths.state_dir(), paths.data_dir()) for path in top.glob("trash/*")),
    }
    registered = sorted(world.repo.glob(".git/worktrees/*"))
    return [
        *(f"lock {path}" for path in git_locks(world)),
        *(f"branch {ref}" for ref in refs.split() if ref.startswith("refs/heads/") and ref not in branches),
        *(f"refs {each}" for each in workspaces if each.split("/")[2] not in names),
        *([f"refs {workspaces}"] if len(workspaces) > len(agents) + len(trashed) else []),
        *(f"directory {path}" for path in (*(present - expected), *world.repo.glob(".git/*.partial"))),
        *([f"worktrees {registered}"] if len(registered) != len(agents) else []),
    ]


def until_none(find, world, timeout=DEADLINE):
    """What is dying, and a running git's lock, take a moment to go."""
    eventually(lambda: not find(world), lambda: f"these to go: {find(world)}", timeout)

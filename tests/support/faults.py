"""Faults of the machine, caused only in namespaces of the test's own."""

import ctypes
import errno
import functools
import os
import shutil
import traceback
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from agentdeck.store.agent_dir import AgentDir, list_agents
from agentdeck.system import paths
from tests.support.outer_terminal import PlainTerminal
from tests.support.waiting import eventually
from tests.support.world import git, is_running

_NEW_USER, _NEW_MOUNTS = 0x10000000, 0x20000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE = 0x1, 0x20, 0x1000, 0x4000
_DETACH = 2
_SET_CHILD_SUBREAPER = 36
_KEPT_FLAGS = os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC  # a remount may not drop them

_libc = ctypes.CDLL(None, use_errno=True)


def _call(name, *arguments):
    values = [os.fsencode(each) if isinstance(each, str | Path) else each for each in arguments]
    if getattr(_libc, name)(*values):
        raise OSError(ctypes.get_errno(), f"{name}{arguments}: {os.strerror(ctypes.get_errno())}")


def _mounts():
    return Path("/proc/self/mountinfo").read_text()


def _descendants():
    return [child for child in psutil.Process().children(recursive=True) if is_running(child.pid)]


def isolated(test):
    """Runs a test in a child with its own user and mount namespaces, and checks that it leaves nothing.

    The child may mount and set limits. What it starts runs with no such privilege.
    """

    def run_inside(arguments):
        maps = {"setgroups": "deny", "uid_map": "{0} {0} 1", "gid_map": "{1} {1} 1"}
        ids = os.getuid(), os.getgid()
        _call("unshare", _NEW_USER | _NEW_MOUNTS)
        for name, text in maps.items():
            Path("/proc/self", name).write_text(text.format(*ids))
        _call("prctl", _SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # so that whatever it starts stays below it
        mounts = _mounts()
        try:
            test(**arguments)
            arguments["world"].close()
            eventually(lambda: not _descendants(), lambda: f"the end of {_descendants()}")
            assert _mounts() == mounts
        finally:
            for child in _descendants():
                with suppress(psutil.Error):
                    child.kill()

    @functools.wraps(test)
    def run(**arguments):
        reading, writing = os.pipe()
        if not (child := os.fork()):
            try:
                run_inside(arguments)
                os._exit(0)
            except BaseException:
                os.write(writing, traceback.format_exc().encode(errors="replace"))
            finally:
                os._exit(1)
        os.close(writing)
        with open(reading) as pipe:
            failure = pipe.read()
        if status := os.waitpid(child, 0)[1]:
            pytest.fail(failure or f"the child ended with {status}", pytrace=False)

    return run


class SmallDisk:
    """Puts the whole home, with the repository, the state and the worktrees, on a small file system."""

    def __init__(self, world):
        self._world = world
        self._filler = world.home / "filler"

    def __enter__(self):
        home = self._world.home
        content = shutil.copytree(home, home.with_name("content"), symlinks=True)
        _call("mount", "tmpfs", home, "tmpfs", 0, "size=24m,mode=700")
        shutil.copytree(content, home, symlinks=True, dirs_exist_ok=True)
        return self

    def __exit__(self, *_):
        self._world.close()
        _call("umount2", self._world.home, _DETACH)

    def fill(self, but=0):
        with open(self._filler, "ab", buffering=0) as file:
            try:
                while True:
                    file.write(bytes(1 << 20))
            except OSError as error:
                assert error.errno == errno.ENOSPC
            file.truncate(max(0, os.fstat(file.fileno()).st_size - but))

    def free(self):
        self._filler.unlink()


@contextmanager
def read_only_mount(path):
    _call("mount", path, path, None, _BIND | _RECURSIVE, None)
    try:
        flags = os.statvfs(path).f_flag & _KEPT_FLAGS
        _call("mount", None, path, None, _BIND | _REMOUNT | _READ_ONLY | flags, None)
        yield
    finally:
        _call("umount2", path, _DETACH)


@contextmanager
def inotify_limit(kind, most):
    """`instances` or `watches`. The file holds the limit of the writer's own user namespace."""
    assert Path("/proc/self/uid_map").read_text().split()[2] == "1", "only in an isolated test"
    limit = Path(f"/proc/sys/user/max_inotify_{kind}")
    before = limit.read_text()
    limit.write_text(str(most))
    yield
    limit.write_text(before)


def agent_of(name):
    return next(agent for agent in list_agents()[0] if agent.record.name == name)


def directory_of(name):
    return AgentDir.for_key(agent_of(name).key)


def status_of(name):
    return agent_of(name).status


def notices_of(name, about):
    return [notice for notice in status_of(name).notices if about in notice]


def changed_files(name):
    """By the summary that its runner keeps."""
    work = status_of(name).work
    return work.files if work and not work.problem else None


def wait_for_commit(world, name, subject):
    eventually(
        lambda: subject in git(world.repo, "log", "--format=%s", f"agentdeck/{name}").splitlines(),
        lambda: f"the import of {subject}: {status_of(name)}",
    )


def assert_clear(done):
    """Whether the command worked or not, nothing took it by surprise."""
    assert done.returncode in (0, 1), done
    assert not any(word in done.stderr for word in ("Traceback", "Unexpected", "Error(")), done
    assert done.returncode == 0 or done.stderr.strip(), done
    return done


def refusal(world, *arguments):
    done = assert_clear(world.run(*arguments))
    assert done.returncode == 1, done
    return done.stderr


def assert_no_crash():
    for log in *paths.state_dir().glob("*.log"), *paths.state_dir().glob("agents/*/*.log"):
        assert "Traceback" not in (text := log.read_text()), f"{log}:\n{text}"


@contextmanager
def dashboard(world, *arguments):
    """It has to last to the end of the block."""
    with PlainTerminal.dashboard(world, *arguments, size=(160, 40)) as terminal:
        yield terminal
        assert terminal.process.poll() is None, terminal.screen()

import asyncio
import errno
import threading
import time
from contextlib import contextmanager, suppress

from agentdeck.git.sync import watcher
from tests.support.git_lab import create, inside, outside, subjects
from tests.support.waiting import eventually


@contextmanager
def watching(workspace):
    """Yields the notices so far, and the times at which syncs ended."""
    notices, syncs = [], []
    sync_once = workspace.sync_once

    def counted():
        outcome = sync_once()
        syncs.append(time.monotonic())
        return outcome

    def run():
        with suppress(asyncio.CancelledError):
            loop.run_until_complete(task)
        loop.run_until_complete(loop.shutdown_default_executor())
        loop.close()

    workspace.sync_once = counted
    loop = asyncio.new_event_loop()
    task = loop.create_task(watcher.keep_in_sync(workspace, notices.append))
    thread = threading.Thread(target=run)
    thread.start()
    try:
        eventually(lambda: syncs)
        yield notices, syncs
    finally:
        loop.call_soon_threadsafe(task.cancel)
        thread.join()


def agent_sees(workspace, revision, subject):
    eventually(lambda: inside(workspace, f"git log -1 --format=%s {revision} -- || :") == subject)


def test_changes_flow_both_ways(home, repo):
    workspace = create(home, repo)
    with watching(workspace) as (notices, _):
        inside(workspace, "save a")
        eventually(lambda: subjects(repo)[0] == "a")
        outside(workspace.worktree, "save users")
        agent_sees(workspace, "HEAD", "users")
        outside(repo, "git pack-refs --all; git checkout -qb new/deep/topic; save one")
        agent_sees(workspace, "new/deep/topic", "one")
        outside(repo, "save two")
        agent_sees(workspace, "new/deep/topic", "two")
        inside(workspace, "git pack-refs --all; save b")
        eventually(lambda: subjects(repo)[0] == "b")
    assert notices == []


def test_what_a_gc_pruned_too_early_is_back_once_it_has_ended(home, repo):
    workspace = create(home, repo)
    inside(workspace, "save a")
    workspace.sync()
    commit = outside(repo, "git rev-parse agentdeck/fix")
    stored = repo / ".git/objects" / commit[:2] / commit[2:]
    (repo / ".git/gc.pid").touch()
    with watching(workspace):
        stored.unlink()
        (repo / ".git/gc.pid").unlink()
        eventually(lambda: outside(repo, f"git cat-file -t {commit} || :") == "commit")


def test_it_rests_while_no_ref_of_its_own_changes(home, repo):
    workspace, other = create(home, repo), create(home, repo, "other")
    with watching(workspace) as (_, syncs):
        inside(workspace, "echo x >file; git add file; git status")
        outside(workspace.worktree, "git status")
        inside(other, "save a")
        other.sync()
        assert subjects(repo, "agentdeck/other")[0] == "a"
        assert len(syncs) == 1
        inside(workspace, "save a")
        eventually(
            lambda: subjects(repo)[0] == "a" and time.monotonic() - syncs[-1] > 0.5, "the syncs to end"
        )


def test_a_lasting_state_is_told_once_and_a_lock_is_waited_out(home, repo, monkeypatch):
    monkeypatch.setattr(watcher, "_PATIENCE", 0)
    workspace = create(home, repo)
    lock = workspace.checkouts[0].admin / "index.lock"
    lock.touch()
    inside(workspace, "save a")
    with watching(workspace) as (notices, syncs):
        eventually(lambda: len(syncs) > 3)
        lock.unlink()
        eventually(lambda: subjects(repo)[0] == "a")
    [notice] = notices
    assert "wait for a git command" in notice


def test_it_polls_when_inotify_has_run_out(home, repo, monkeypatch):
    def exhausted(*_):
        raise OSError(errno.EMFILE, "Too many open files")

    monkeypatch.setattr(watcher.Watcher, "watch", exhausted)
    monkeypatch.setattr(watcher, "POLL_INTERVAL", 0.1)
    workspace = create(home, repo)
    with watching(workspace):
        inside(workspace, "save a")
        eventually(lambda: subjects(repo)[0] == "a")


def test_changes_are_heard_again_after_a_flood_of_refs(home, repo):
    workspace = create(home, repo)
    with watching(workspace) as (notices, _):
        outside(repo, "save one; seq -f 'create refs/tags/v%g HEAD' 300 | git update-ref --stdin")
        eventually(lambda: len(inside(workspace, "git tag").split()) == 300)
        outside(repo, "save two; git tag -f v1")
        agent_sees(workspace, "v1", "two")
    assert notices == []

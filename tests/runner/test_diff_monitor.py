"""A look at the worktree gives way to a sync that begins meanwhile."""

import asyncio
from types import SimpleNamespace

from agentdeck.git.review.reviewer import Reviewer
from agentdeck.git.worktree.workspace import Workspace
from agentdeck.runner.work.diff_monitor import DiffMonitor
from agentdeck.store.agent_dir import AgentDir, list_agents
from tests.support.waiting import DEADLINE


def test_the_summary_comes_though_a_sync_overtakes_every_look(world, monkeypatch):
    world.idle("a")
    world.ok("stop", "a")
    directory = AgentDir.for_key(list_agents()[0][0].key)
    workspace, take_snapshots, seen = Workspace.open(directory.git), Reviewer.snapshots, []

    async def watch():
        looked = asyncio.Event()

        def changed():
            seen.append(monitor.work.files)
            at_rest.set()
            looked.set()

        def overtaken(reviewer):
            at_rest.clear()
            taken = take_snapshots(reviewer)
            (workspace.worktree / f"file-{len(seen)}").touch()  # for the next look to find
            return taken

        monkeypatch.setattr(Reviewer, "snapshots", overtaken)
        monitor = DiffMonitor(directory, [workspace], SimpleNamespace(changed=changed))
        at_rest = monitor.wait_for_a_sync()
        at_rest.set()
        monitor.start()
        async with asyncio.timeout(DEADLINE):
            while len(seen) < 3:
                await looked.wait()
                looked.clear()

    asyncio.run(watch())
    assert seen[:3] == [0, 0, 2]  # only the second gave way

import asyncio
import threading

import pytest

from agentdeck.tui.state.jobs import Jobs
from tests.support.waiting import DEADLINE


@pytest.mark.parametrize(("lane", "order"), [("notes", ["slow", "quick"]), (None, ["quick", "slow"])])
def test_a_job_waits_only_for_those_of_its_own_lane(lane, order):
    done, gate = [], threading.Event()

    def slow():
        assert gate.wait(DEADLINE)
        done.append("slow")

    async def scenario():
        async with asyncio.TaskGroup() as tasks:
            jobs = Jobs(tasks.create_task, pytest.fail, on_finished=lambda: None)
            jobs.run(slow, lane="notes")
            jobs.run(lambda: done.append("quick"), then=lambda _: gate.set(), lane=lane)
            if lane:
                jobs.run(lambda: None, then=lambda _: gate.set(), lane="another")

    asyncio.run(scenario())
    assert done == order

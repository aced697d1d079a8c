import asyncio

import pytest

from agentdeck.api.trace import Event, EventType
from agentdeck.runner.recorder import Recorder
from agentdeck.store.event_log import EventLog, reading


@pytest.mark.parametrize(
    ("argument", "most_unwritten"), [("a" * 100_000, 90), ("a", 300)], ids=["long", "short"]
)
def test_only_a_large_backlog_makes_the_tracer_write(home, argument, most_unwritten):
    async def unwritten():
        recorder = Recorder(EventLog(home / "events.db"), lambda: None, pytest.fail)
        for number in range(300):  # the loop, which writes the batches, gets no turn
            recorder.record(Event(type=EventType.EXEC, time=number, argv=(argument,), duration=0.01))
        with reading(home / "events.db") as database:
            (written,) = database.execute("SELECT count(*) FROM events").fetchone()
        recorder.close()
        return 300 - written

    assert most_unwritten - 90 < asyncio.run(unwritten()) <= most_unwritten

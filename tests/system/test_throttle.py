import asyncio

from agentdeck.system.throttle import RateLimit, Throttle
from tests.support.waiting import DEADLINE

HOUR = 3600


class Clock:
    now = 1000.0

    def __call__(self):
        return self.now


def delays_after_turns(limit, rests):
    delays = []
    for rest in rests:
        limit.take_turn(rest)
        delays.append(limit.delay())
    return delays


def test_a_burst_passes_and_is_earned_back_by_resting():
    clock = Clock()
    limit = RateLimit(burst=3, gap=10, clock=clock)
    assert delays_after_turns(limit, [None] * 5) == [0, 0, 10, 10, 10]
    clock.now += 4
    assert limit.delay() == 6
    clock.now += HOUR
    assert delays_after_turns(limit, [None] * 3) == [0, 0, 10]


def test_rests_add_up_until_the_credit_is_used():
    assert delays_after_turns(RateLimit(credit=20, clock=Clock()), [15, 8, 2]) == [0, 3, 2]


def test_requests_share_one_call_at_the_earliest_time():
    async def scenario():
        calls = asyncio.Queue()
        throttle = Throttle(lambda: calls.put_nowait(throttle.pending))
        for delay in (HOUR, 0, 0, HOUR):
            throttle.request(delay)
        assert await asyncio.wait_for(calls.get(), DEADLINE) is False
        assert calls.empty()

    asyncio.run(scenario())


def test_a_call_that_is_cancelled_or_over_the_limit_is_not_made():
    async def scenario():
        calls = asyncio.Queue()
        cancelled = Throttle(lambda: calls.put_nowait("cancelled"))
        limited = Throttle(lambda: calls.put_nowait("limited"), RateLimit(gap=HOUR))
        limited.limit.take_turn()
        for throttle in (cancelled, limited, Throttle(lambda: calls.put_nowait("free"))):
            throttle.request()
        cancelled.cancel()
        assert await asyncio.wait_for(calls.get(), DEADLINE) == "free"
        assert (cancelled.pending, limited.pending) == (False, True)

    asyncio.run(scenario())

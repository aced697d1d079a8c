import heapq

import pytest

from agentdeck.link.pacing import Lateness, Window


@pytest.mark.parametrize(("trip", "rate"), [(0.05, 1e6), (0.002, 20e6), (0.15, 5e6), (0.05, 0.3e6)])
def test_bulk_fills_a_link_and_leaves_its_queue_short(trip, rate):
    window, confirmations, now, free_at, waits = Window(), [], 0.0, 0.0, []
    window.send(100, -trip)
    window.confirm(100, 0)
    while now < 10:
        while window.room > 0:
            size = min(window.room, 1 << 16)
            window.send(size, now)
            free_at = max(free_at, now) + size / rate
            heapq.heappush(confirmations, (free_at + trip, window.sent))
        waits.append(free_at - now)
        now, total = heapq.heappop(confirmations)
        window.confirm(total, now)
    assert window.confirmed > 0.85 * rate * 10
    assert max(waits[len(waits) // 2 :]) < max(0.1, 2 * trip)


def test_lateness_does_not_depend_on_the_clocks_agreeing():
    lateness = Lateness()
    assert [lateness.of(sent * 1.0001 + 10_000, sent + 0.05) for sent in range(0, 9000, 5)][-1] < 0.01
    assert lateness.of(9000 * 1.0001 + 10_000, 9003.05) == pytest.approx(3, abs=0.02)

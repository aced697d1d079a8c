"""A stream from another machine gets only a share of the processor."""

import asyncio
import socket
import time

import pytest

from agentdeck.api.protocol import events, frames
from agentdeck.link import stream
from tests.support.waiting import DEADLINE


@pytest.mark.parametrize("is_rationed", [False, True])
def test_a_costly_event_earns_a_rest_and_none_is_lost(monkeypatch, is_rationed):
    monkeypatch.setattr(stream, "_CREDIT_SECONDS", 0.0)
    work, rests = 0.05, []

    async def listen():
        loop, heard = asyncio.get_running_loop(), asyncio.Queue()
        call_later = loop.call_later

        def take(message):
            end = time.thread_time() + work
            while time.thread_time() < end:
                pass
            heard.put_nowait(message.key)

        ours, theirs = socket.socketpair()
        with theirs:
            monkeypatch.setattr(loop, "call_later", lambda *call: rests.append(call[0]) or call_later(*call))
            reader = stream.Stream(ours, take, heard.put_nowait, is_rationed=is_rationed)
            async with asyncio.timeout(DEADLINE):
                for key in "ab":
                    theirs.sendall(frames.encode(events.TraceGrew(key)))
                    assert await heard.get() == key
            reader.abort()

    asyncio.run(listen())
    assert bool(rests) == is_rationed

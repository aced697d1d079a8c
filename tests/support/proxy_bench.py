"""The real proxy on a thread, with no sandbox, and with the test in the place of the user."""

import asyncio
import socket
import threading
from functools import partial

from agentdeck.api.requests import Ruling, Verdict
from agentdeck.security.network.gateway import Gateway
from agentdeck.security.network.server import serve_proxy
from agentdeck.security.network.sockets import listen
from agentdeck.security.policy.hosts import host_matches
from agentdeck.system.listeners import Listeners
from tests.support.servers import dial
from tests.support.waiting import DEADLINE, eventually


class ProxyBench:
    def __init__(self, limit=64, interceptor=None):
        self.rules = {}  # pattern -> allowed
        self.environ = {}
        self.asked = []
        self.resolutions = {}
        self.held = []
        self._changed = asyncio.Event()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._gateway = Gateway(self, self.environ, interceptor)
        self.listeners = Listeners(limit)
        listener = listen(socket.socket(), "127.0.0.1", 0)
        self.port = listener.getsockname()[1]
        self.call(self.listeners.add, listener, partial(serve_proxy, self._gateway))

    def standing(self, target):
        answers = [allowed for pattern, allowed in self.rules.items() if host_matches(pattern, target)]
        if not answers:
            return None
        return Ruling(Verdict.ALLOWED, "allowed") if all(answers) else Ruling(Verdict.DENIED, "you said no")

    async def decide(self, target, client, resolution):
        self.asked.append(target)
        self.resolutions[target] = resolution
        while (ruling := self.standing(target)) is None:
            self.held.append(target)
            try:
                await self._changed.wait()
            finally:
                self.held.remove(target)
        return ruling

    def answer(self, pattern, allowed):
        """None takes the answer back."""

        def change():
            self.rules.pop(pattern, None)
            if allowed is not None:
                self.rules[pattern] = allowed
            self._changed.set()
            self._changed.clear()
            self._gateway.cut_revoked()

        self.call(change)

    def wait_held(self, *targets):
        eventually(lambda: self.held == list(targets), lambda: f"{targets} to be held, not {self.held}")

    def send(self, data):
        sock = dial(self.port)
        sock.sendall(data.encode() if isinstance(data, str) else data)
        return sock

    def call(self, function, *args):
        async def on_loop():
            return function(*args)

        return asyncio.run_coroutine_threadsafe(on_loop(), self._loop).result(DEADLINE)

    def close(self):
        asyncio.run_coroutine_threadsafe(self.listeners.close(), self._loop).result(DEADLINE)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

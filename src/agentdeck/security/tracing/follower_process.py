"""Starts the process in which a `Follower` runs.

A fork shares its parent's memory only until either writes to it, and Python soon writes to nearly all of its
own. So a runner forks this one before it has loaded the rest, which more than halves its size.
"""

import os
import resource
import socket
import traceback
from contextlib import suppress

from agentdeck.security.tracing.follower import Follower
from agentdeck.security.tracing.programs import Programs
from agentdeck.system.linux.forking import Forked, Report

_STDERR = 2


class FollowerProcess:
    """It does nothing until `begin`, and ends once `orders` is closed."""

    def __init__(self) -> None:
        self.orders, their_orders = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.news, their_news = os.pipe()
        os.set_blocking(self.news, False)
        runner = os.getpid()

        def follow(_: Report) -> None:
            pid_depth, logs, _flags, _address = socket.recv_fds(their_orders, 32, 1)
            if not pid_depth:
                return
            os.dup2(logs[0], _STDERR)
            os.close(logs[0])
            most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
            try:
                Follower(their_orders, their_news, Programs(runner, int(pid_depth))).run()
            except Exception:
                os.write(_STDERR, traceback.format_exc().encode())

        with their_orders:
            process = Forked(follow, (their_orders.fileno(), their_news))
        os.close(their_news)
        process.close()
        self.pid = process.pid

    def begin(self, pid_depth: int) -> None:
        """It also gets our stderr, which may have become the agent's log since the fork."""
        self.order(b"%d" % pid_depth, os.dup(_STDERR))

    def order(self, order: bytes, descriptor: int) -> None:
        """Takes over the descriptor."""
        with suppress(ConnectionError):  # it has died, which the end of its news shows
            socket.send_fds(self.orders, [order], [descriptor], socket.MSG_NOSIGNAL)
        os.close(descriptor)


_forked_early: list[FollowerProcess] = []


def fork_follower_early() -> None:
    _forked_early.append(FollowerProcess())


def take_follower() -> FollowerProcess:
    return _forked_early.pop() if _forked_early else FollowerProcess()

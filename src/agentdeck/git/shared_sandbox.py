"""Lets the git commands of one look share their sandboxes.

Building a sandbox costs several times as much as a short git command, and a look at a worktree takes some
twenty of those. So within `sharing_sandboxes`, all commands that need the same mounts run in one sandbox,
where a shell starts them in turn. None sees more than it would in a sandbox of its own, and each has its
own variables and its own limits on time, memory and output. Passing a limit ends the sandbox.

This is only for git with the user's settings. With the agent's, one command could leave a program behind
that answers for the next.
"""

import os
import re
import shlex
import socket
import subprocess
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import BinaryIO, NamedTuple

from agentdeck.api.mounts import Bind
from agentdeck.git.command import (
    LONG_TIMEOUT,
    MEMORY_LIMIT,
    TIMEOUT,
    Git,
    GitError,
    Printed,
    stop,
    users_environment,
)
from agentdeck.security.sandbox.confine import confined, confined_shell

_INPUT_LIMIT = 1 << 16  # characters; input travels in the shell's script


class Invocation(NamedTuple):
    command: list[str]
    binds: list[Bind]
    variables: dict[str, str]


class _Shell:
    """It reads commands from a socket, and writes the exit status of each back."""

    def __init__(self, program: str, binds: Sequence[Bind]) -> None:
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(TIMEOUT)
        with theirs:
            self._process = subprocess.Popen(
                confined_shell(program, binds),
                stdin=theirs.fileno(),
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env={},
                cwd="/",
                start_new_session=True,
            )
        self.is_alive = True
        with suppress(GitError):  # then each command gets a sandbox of its own, which says what is wrong
            self.run(b"ulimit -d %d" % (MEMORY_LIMIT >> 10), Printed(), TIMEOUT)

    def run(self, script: bytes, printed: Printed, timeout: float) -> int:
        try:
            with suppress(ConnectionError):
                self._socket.sendall(script + b"; echo $? >&0\n")
                printed.read_from(self._process, timeout, until=self._socket.fileno())
                if status := self._socket.recv(16):
                    return int(status)
            raise GitError("git's sandbox has ended")
        except BaseException:
            self.is_alive = False
            stop(self._process)
            raise

    def close(self) -> None:
        with self._process, self._socket:
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_WR)  # a fork of ours may have it open too
            with suppress(GitError):
                Printed().read_from(self._process, 1)
                return
            stop(self._process)


_shells: ContextVar[dict[tuple[Bind, ...], _Shell] | None] = ContextVar("shells", default=None)


@contextmanager
def sharing_sandboxes() -> Iterator[None]:
    """For work that stays on one thread. Also a decorator, and one inside another changes nothing."""
    if _shells.get() is not None:
        yield
        return
    shells: dict[tuple[Bind, ...], _Shell] = {}
    token = _shells.set(shells)
    try:
        yield
    finally:
        _shells.reset(token)
        for shell in shells.values():
            shell.close()


class ConfinedGit(Git):
    """Git with the user's settings, in a sandbox if the agent has one."""

    guarded: bool

    def confinement(self, arguments: Sequence[str], environment: Mapping[str, str]) -> Invocation:
        raise NotImplementedError

    def prepare(
        self, arguments: Sequence[str], environment: Mapping[str, str]
    ) -> tuple[list[str], dict[str, str]]:
        command, binds, variables = self.confinement(arguments, environment)
        if not self.guarded:
            return command, users_environment() | variables
        return confined(command, binds, variables), {}

    def execute(
        self,
        arguments: Sequence[str],
        environment: Mapping[str, str],
        input: str | BinaryIO,
        output: BinaryIO | None,
        timeout: float,
        ok: Collection[int],
    ) -> str:
        shells = _shells.get() if self.guarded and timeout < LONG_TIMEOUT else None
        if shells is not None and isinstance(input, str) and len(input) <= _INPUT_LIMIT:
            command, binds, variables = self.confinement(arguments, environment)
            if (key := tuple(binds)) not in shells:
                shells[key] = _Shell(command[0], binds)
            if shells[key].is_alive:
                printed = Printed(output)
                return printed.result(
                    shells[key].run(_script(command, variables, input), printed, timeout), ok
                )
        return super().execute(arguments, environment, input, output, timeout, ok)


def _script(command: Sequence[str], variables: Mapping[str, str], input: str) -> bytes:
    assignments = " ".join(f"{name}={shlex.quote(value)}" for name, value in variables.items())
    line = os.fsencode(f"{assignments} {shlex.join([os.path.realpath(command[0]), *command[1:]])}")
    if b"\0" in line:
        raise ValueError("embedded null byte")
    if not input:
        return line + b" </dev/null"
    octal = re.sub(rb"[^\w ./]", lambda match: b"\\%03o" % ord(match[0]), os.fsencode(input))
    return b"printf '%s' | %s" % (octal, line)

"""Agents that stand still, for pictures that never change: real sockets and screens, fixed statuses."""

import os

from agentdeck.api.agent import AgentRecord, Backend
from agentdeck.api.protocol import control
from agentdeck.api.protocol.terminal import TerminalMessage
from agentdeck.runner.server import Server
from agentdeck.runner.terminal.session import TerminalSession
from agentdeck.store.agent_dir import AgentDir
from agentdeck.store.event_log import EventLog


def record(name, repo, **fields):
    defaults = {"agent": "claude", "command": ("claude",), "sandbox": Backend.BWRAP, "created": 0}
    return AgentRecord(name=name, repo=repo, branch=f"agentdeck/{name}", worktree="/w", **defaults | fields)


class StagedAgent:
    def __init__(self, record, status, output="", events=()):
        self.directory = AgentDir.for_key(record.name)
        self.status = status
        self.output = output
        self._descriptors = [self.directory.create(record)]
        self.directory.write_status(status)
        log = EventLog(self.directory.events)
        for event in events:
            log.record(event)
        log.close()

    async def start(self):
        self._sessions = []
        self._open_terminal(self.output)
        self._server = Server(self.directory.socket, self._handle, self._drop)
        if self.status.state.ended:
            self._sessions[0].save(self.directory.last_screen)
            self.close()
        elif self.status.runner_pid:
            await self._server.start()

    def close(self):
        while self._descriptors:
            os.close(self._descriptors.pop())

    def _open_terminal(self, output):
        master, slave = os.openpty()
        self._descriptors.append(slave)
        self._sessions.append(TerminalSession(len(self._sessions), master, 60, 20, None))
        self._sessions[-1].show(output)
        return len(self._sessions) - 1

    def _drop(self, peer):
        for session in self._sessions:
            session.drop(peer)

    def _handle(self, peer, message):
        if isinstance(message, TerminalMessage):
            return self._sessions[message.terminal].handle(peer, message)
        if isinstance(message, control.OpenShell):
            return control.ShellOpened(self._open_terminal("$ "))
        if isinstance(message, control.Watch):
            peer.send(control.StatusChanged(self.status))
        return None

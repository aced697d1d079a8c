import errno
import os
import threading

import pytest

from agentdeck.api.agent import State
from agentdeck.api.errors import ErrorCode
from agentdeck.api.protocol import events
from agentdeck.link.connection import Connection
from agentdeck.machine.local import LocalMachine
from agentdeck.store.agent_dir import AgentDir
from agentdeck.system.linux.inotify import Inotify
from tests.support.git_lab import outside
from tests.support.waiting import DEADLINE, eventually


@pytest.fixture(params=["inotify", "its quota is used up"])
def subscription(request, world, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    if request.param != "inotify":
        monkeypatch.setattr(Inotify, "watch", refuse)
    with Connection(LocalMachine().subscribe()) as connection:
        yield connection
    eventually(lambda: "events" not in [each.name for each in threading.enumerate()], "its thread to end")


def next_event(subscription, kind, wanted=lambda _: True):
    while not (isinstance(event := subscription.receive(DEADLINE), kind) and wanted(event)):
        pass
    return event


def test_it_tells_of_agents_their_status_their_trace_and_their_damage(world, subscription):
    assert next_event(subscription, events.AgentsListed).agents == []
    world.new("a", "read; /bin/true; read")
    (key,) = next_event(subscription, events.AgentsListed, lambda event: event.connected).connected
    next_event(subscription, events.TraceGrew)  # at once, for what came before the runner was reached
    world.ok("send", "a", "", "--enter")
    assert next_event(subscription, events.TraceGrew).key == key
    world.ok("send", "a", "", "--enter")
    next_event(subscription, events.AgentChanged, lambda event: event.agent.status.state is State.EXITED)
    next_event(subscription, events.AgentsListed, lambda event: not event.connected)

    AgentDir.for_key(key).record.write_text("{")
    subscription.call(events.Rescan())
    (problem,) = next_event(subscription, events.AgentsListed, lambda event: event.problems).problems
    assert (problem.code, problem.key) == (ErrorCode.DAMAGED, key)


def test_it_tells_of_changes_in_the_work_of_an_agent_that_has_ended(world, subscription):
    world.new("a", "mkdir -p deep/empty")
    world.wait("a", "exited")
    listed = next_event(subscription, events.AgentsListed, lambda event: event.agents and not event.connected)
    agent, machine = listed.agents[0], LocalMachine()
    subscription.call(events.WatchWork([agent.key]))
    next_event(subscription, events.WorkTouched)  # the watch has begun
    for directory, change, field in (
        (world.worktree("a"), "echo x > deep/empty/new", "files"),
        (world.repo, "save b", "behind"),
    ):
        outside(directory, change)
        assert next_event(subscription, events.WorkTouched).key == agent.key
        assert getattr(machine.show_review(agent, fresh=False).review, field)

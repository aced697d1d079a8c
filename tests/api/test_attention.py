from agentdeck.api import attention
from agentdeck.api.agent import Agent, State, Status
from agentdeck.api.requests import AccessKind, Request
from tests.support.stage import record


def agent(name, state, since=0, *requests, repo="/one"):
    return Agent(name, record(name, repo), Status(state=state, since=since, requests=requests))


def request(target, since, kind=AccessKind.NETWORK, **more):
    return Request(id=f"{target}{since}", kind=kind, target=target, since=since, **more)


AGENTS = [
    agent("late", State.WAITING, 30, request("a:1", 1, held=0), request("b:1", 30)),
    agent("finished", State.DONE, 2),
    agent("prompt", State.WAITING, 20, request("b:1", 20, AccessKind.AGENT)),
    agent("early", State.WAITING, 10, request("b:1", 10), request("/f", 40, AccessKind.READ), repo="/two"),
]


def test_the_inbox_is_ordered_by_time_waited_with_the_abandoned_last():
    assert [ask.request.since for ask in attention.inbox(AGENTS)] == [10, 20, 30, 40, 1]


def test_the_jump_goes_round_those_that_wait_and_ignores_requests_given_up():
    visited = [None]
    for _ in range(4):
        visited.append(attention.next_to_visit(AGENTS, visited[-1]).key)
    assert visited[1:] == ["early", "prompt", "late", "early"]


def test_when_nobody_waits_the_jump_goes_to_the_oldest_unseen_turn():
    agents = [agent("seen", State.IDLE, 0), agent("new", State.DONE, 9), agent("old", State.DONE, 3)]
    assert attention.next_to_visit(agents, None).key == "old"
    assert attention.next_to_visit(agents[:1], None) is None


def test_groups_never_take_in_an_agents_own_prompt_or_another_kind():
    asks = attention.inbox(AGENTS)
    assert [ask.agent.key for ask in attention.equal_asks(asks, asks[0])] == ["early", "late"]
    assert [ask.request.target for ask in attention.burst(asks, asks[-1])] == ["b:1", "a:1"]
    assert attention.burst(asks, asks[0]) == [asks[0]]

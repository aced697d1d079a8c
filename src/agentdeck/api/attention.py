"""Who needs the user, and in what order."""

from collections.abc import Iterable, Sequence

from msgspec import Struct

from agentdeck.api.agent import Agent, State, Status
from agentdeck.api.requests import AccessKind, Request

_VERBS = {
    AccessKind.NETWORK: "reach",
    AccessKind.READ: "read",
    AccessKind.WRITE: "write to",
    AccessKind.CREDENTIAL: "use your login to",
}


class Ask(Struct, frozen=True):
    agent: Agent
    request: Request

    @property
    def identity(self) -> tuple[str, str]:
        return self.agent.key, self.request.id

    @property
    def subject(self) -> str:
        """The target as the user knows it. Another machine's card is about its own copy of the repository."""
        is_about_a_copy = self.agent.machine and self.request.kind is AccessKind.SET_UP
        return self.agent.record.repo if is_about_a_copy else self.request.target


def inbox(agents: Iterable[Agent]) -> list[Ask]:
    """All that waits, oldest first. Then what its callers gave up on, and each repository's set-up card.

    What cannot be answered, since its machine is out of reach, comes after what can.
    """
    asks = [Ask(agent, request) for agent in agents for request in agent.status.asks]
    asks.sort(key=lambda ask: (not ask.request.held, ask.agent.stale, _age_order(ask.request), ask.identity))
    cards: dict[tuple[str | None, str], Ask] = {}
    for ask in asks:
        if ask.request.kind is AccessKind.SET_UP:
            cards.setdefault((ask.agent.machine, ask.request.target), ask)
    return [*(ask for ask in asks if ask.request.kind is not AccessKind.SET_UP), *cards.values()]


def _age_order(request: Request) -> tuple[float, float]:
    return request.uptime, request.since  # an older release's runner gives only the second


def equal_asks(asks: Iterable[Ask], like: Ask) -> list[Ask]:
    """Sandbox requests for the same thing, from any agent of the same machine."""
    wanted = like.request.kind, like.request.target, like.request.warning
    return [
        ask
        for ask in asks
        if (ask.request.kind, ask.request.target, ask.request.warning) == wanted
        and ask.agent.machine == like.agent.machine
        and ask.request.kind is not AccessKind.AGENT
        and (ask.identity == like.identity or not (ask.request.details or like.request.details))
    ]


def burst(asks: Iterable[Ask], like: Ask) -> list[Ask]:
    """Sandbox requests of the same kind from the same agent."""
    return [
        ask
        for ask in asks
        if (ask.agent.key, ask.request.kind) == (like.agent.key, like.request.kind)
        and ask.request.kind is not AccessKind.AGENT
    ]


def waiting_since(status: Status) -> float | None:
    if status.state is not State.WAITING:
        return None
    return min((request.since for request in status.requests if request.held), default=status.since)


def _waiting_order(status: Status) -> tuple[float, float]:
    return min(
        (_age_order(request) for request in status.requests if request.held), default=(0, status.since)
    )


def jump_order(agents: Sequence[Agent]) -> list[Agent]:
    """Those that wait, longest first. If none does, those with a turn that the user has not seen."""
    if waiting := [agent for agent in agents if agent.status.state is State.WAITING]:
        return sorted(waiting, key=lambda agent: (agent.stale, _waiting_order(agent.status)))
    unseen = [agent for agent in agents if agent.status.state is State.DONE or agent.status.blocked]
    return sorted(unseen, key=lambda agent: agent.status.since)


def next_to_visit(agents: Sequence[Agent], just_visited: str | None) -> Agent | None:
    """`just_visited` is the key of the agent that the last jump led to, if the user is still there."""
    order = jump_order(agents)
    keys = [agent.key for agent in order]
    if just_visited in keys:
        return order[(keys.index(just_visited) + 1) % len(order)]
    return order[0] if order else None


def describe_action(request: Request) -> str:
    """The words between an agent's name and the request's target."""
    if request.kind is AccessKind.SET_UP:
        return "asks for the set-up of"
    return "asks" if request.kind is AccessKind.AGENT else f"wants to {_verb(request)}"


def describe_intent(request: Request) -> str | None:
    """What the held call would do, unless the action and the target say that already."""
    said = f"{_verb(request)} {request.target.rpartition('/')[2]}"
    return None if request.intent == said else request.intent


def _verb(request: Request) -> str:
    return "list" if request.listing else _VERBS.get(request.kind, "")


def describe_need(status: Status) -> str | None:
    """Why the user should hear of this status; None if they should not. The text is untrusted."""
    match status.state:
        case State.WAITING:
            request = next((request for request in status.requests if request.held), None)
            return f"{describe_action(request)} {request.target}" if request else "is waiting for you"
        case State.DONE if not status.guessed:  # a guess is made anew at every pause in the output
            return f"is blocked on {status.blocked[-1].target}" if status.blocked else "finished its turn"
        case State.ERROR:
            return f"failed: {status.message}" if status.message else "reported a failure"
        case State.EXITED:
            return f"exited with status {status.exit_code}" if status.exit_code else "exited"
    return None

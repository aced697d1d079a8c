"""Tells the user, once, that an agent needs them. It lives in the runner so that it works while detached."""

from agentdeck.api.agent import Agent, AgentRecord, State, Status
from agentdeck.api.attention import describe_need
from agentdeck.config.notifications import describe, notify
from agentdeck.config.schema import Notify
from agentdeck.runner.terminal.session import TerminalSession
from agentdeck.system.throttle import RateLimit, Throttle

SETTLE_SECONDS = 0.5  # agents pass through states that are gone before anyone could act on them


class Notifier:
    def __init__(self, record: AgentRecord, settings: Notify, terminal: TerminalSession) -> None:
        self._record = record
        self._settings = settings
        self._terminal = terminal
        self._need: State | None = None
        self._notified: State | None = None
        # If the agent still needs the user when the limit lifts, they are notified then.
        self._notifying = Throttle(self._notify, RateLimit(burst=10, gap=30))

    def status_changed(self, status: Status) -> None:
        self._status = status
        need = status.state if describe_need(status) else None
        if need is self._need:
            return
        notified = self._notified
        self._need, self._notified = need, None
        self._notifying.cancel()
        if need and not need.ended:
            self._notifying.request(SETTLE_SECONDS)
        elif need and notified not in (State.DONE, State.ERROR):
            self._notify()  # at once: the runner is about to exit

    def _notify(self) -> None:
        self._notified = self._need
        if self._terminal.watched:
            return
        self._notifying.limit.take_turn()
        agent = Agent("", self._record, self._status)
        notify(agent, self._settings, attached=self._terminal.alert(*describe(agent)))

"""How agents, states and keys are spelled wherever they appear."""

from msgspec.structs import replace

from agentdeck.api.agent import Agent, Backend, State
from agentdeck.api.attention import waiting_since
from agentdeck.api.fleet import MachineState, Reach
from agentdeck.api.recap import describe_blocked
from agentdeck.api.requests import AccessKind, Blocked
from agentdeck.api.screen import Pen
from agentdeck.api.text import format_duration
from agentdeck.system.paths import home_relative as home_relative
from agentdeck.tui.engine.drawing import Span, clip, width_of
from agentdeck.tui.engine.pens import bold
from agentdeck.tui.theme.styles import Styles

SHAPES = {
    State.STARTING: "◌",
    State.WORKING: "●",
    State.WAITING: "◆",
    State.DONE: "✓",
    State.IDLE: "○",
    State.ERROR: "✗",
    State.EXITED: "□",
    State.STOPPED: "■",
}


def rests_blocked(agent: Agent) -> bool:
    """Then it must not look as if all went well."""
    return bool(agent.status.blocked) and agent.status.state in (State.DONE, State.IDLE)


def state_pen(agent: Agent, styles: Styles) -> Pen:
    if agent.stale:
        return styles.muted
    if rests_blocked(agent) or agent.status.cut_off:
        return styles.waiting
    if agent.status.state is State.EXITED and agent.status.exit_code:
        return styles.error
    pens = {
        State.WORKING: styles.working,
        State.WAITING: styles.waiting,
        State.DONE: styles.done,
        State.ERROR: styles.error,
    }
    return pens.get(agent.status.state, styles.muted)


def shape(agent: Agent, styles: Styles) -> Span:
    return "◇" if rests_blocked(agent) else SHAPES[agent.status.state], state_pen(agent, styles)


def state_words(agent: Agent, now: float) -> str:
    """A question mark says that the state is a guess."""
    status = agent.status
    if agent.stale:
        return f"was {status.state}"
    if rests_blocked(agent):
        return "blocked"
    if status.cut_off:
        return "cut off"
    words = f"{status.state}?" if status.guessed else status.state.value
    since = waiting_since(status)
    if since is not None:
        return f"{words} {format_duration(now - since)}"
    return f"{words} {status.exit_code}" if status.state is State.EXITED and status.exit_code else words


def marks(agent: Agent, styles: Styles) -> list[Span]:
    """Each begins with a space."""
    shown = []
    if agent.record.sandbox is Backend.NONE:
        shown.append((" no sandbox", bold(styles.error)))
    if agent.record.scripted:
        shown.append((" (scripted)", styles.muted))
    return shown


def marked_name(
    agent: Agent, styles: Styles, pen: Pen | None = None, width: int = 1000, *, with_machine: bool = True
) -> list[Span]:
    """Where room is short, the name gives way, and the machine and the marks stay."""
    shown = marks(agent, styles)
    if agent.machine and with_machine:
        shown.insert(0, (f"@{agent.machine}", styles.accent))
    return [*clip([(agent.record.name, pen or styles.strong)], max(width - width_of(shown), 3)), *shown]


def reach(machine: MachineState, styles: Styles) -> Span:
    shape, pen = {
        Reach.CONNECTING: ("◌", styles.muted),
        Reach.UP: ("●", styles.done),
        Reach.SLOW: ("◔", styles.waiting),
        Reach.DOWN: ("✗", styles.error),
    }[machine.reach]
    return f"{shape} {machine.reach}", pen


def out_of_reach(machine: MachineState | None) -> tuple[str, str]:
    """A heading and a reason, for where one of its agents would show."""
    if not machine:
        return "Its machine does not answer", ""
    return f"{machine.name} is {machine.reach}", machine.reason or ""


def blocked_words(mark: Blocked) -> str:
    return describe_blocked(replace(mark, target=home_relative(mark.target)))


def access_verb(kind: AccessKind) -> str:
    return {AccessKind.NETWORK: "reach", AccessKind.CREDENTIAL: "login"}.get(kind, kind.value)


def size_words(size: int) -> str:
    return f"{size / (1 << 30):.1f}G" if size >= 1000 << 20 else f"{size >> 20}M"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"

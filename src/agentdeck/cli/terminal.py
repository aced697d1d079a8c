import sys

import click

from agentdeck.api.agent import State
from agentdeck.cli.arguments import agent_named, complete_list, name_argument
from agentdeck.client import connect


@click.command()
@name_argument
@click.option("--history", is_flag=True, help="Print the scrollback first.")
def screen(name: str, history: bool) -> None:
    """Print an agent's screen as text.

    \b
    Examples:
      agentdeck screen refunds
      agentdeck screen refunds --history | less
    """
    text = connect().screen_text(agent_named(name), history=history).rstrip("\n")
    sys.stdout.buffer.write(f"{text}\n".encode(errors="replace") if text else b"")


@click.command()
@name_argument
@click.argument("text")
@click.option("--enter", is_flag=True, help="Press Enter afterwards.")
def send(name: str, text: str, enter: bool) -> None:
    """Type into an agent.

    \b
    Example:
      agentdeck send refunds "Now add a test" --enter
    """
    connect().send_text(agent_named(name), text, enter=enter)


def _parse_states(_context: click.Context, _parameter: click.Parameter, text: str) -> set[State]:
    try:
        return {State(word.strip()) for word in text.split(",")}
    except ValueError:
        raise click.BadParameter(f"the states are {', '.join(State)}.") from None


@click.command()
@name_argument
@click.option(
    "--for",
    "states",
    metavar="STATE[,STATE]",
    required=True,
    callback=_parse_states,
    shell_complete=lambda _context, _parameter, typed: complete_list(typed, State),
    help=f"Any of {', '.join(State)}.",
)
@click.option("--timeout", metavar="SECONDS", type=click.FloatRange(min=0), help="Then exit 1.")
def wait(name: str, states: set[State], timeout: float | None) -> None:
    """Return once an agent is in one of the states.

    \b
    Example:
      agentdeck wait refunds --for done,waiting --timeout 600
    """
    connect().wait_for(agent_named(name), list(states), timeout)

import sys

import click

from agentdeck.api.agent import State
from agentdeck.cli.arguments import agent_named, complete_list, name_argument
from agentdeck.cli.output import say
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
@click.option("--queue", is_flag=True, help="Send it, with Enter, once the agent is at rest.")
@click.option("--keys", is_flag=True, help="Type it even while the agent shows a prompt of its own.")
def send(name: str, text: str, enter: bool, queue: bool, keys: bool) -> None:
    """Type into an agent. While it shows a prompt of its own, only a single key goes through.

    \b
    Examples:
      agentdeck send refunds "Now add a test" --enter
      agentdeck send refunds "Then update the changelog" --queue
    """
    if queue and keys:
        raise click.UsageError("Give either --queue or --keys.")
    agent = agent_named(name)
    if not queue:
        connect().send_text(agent, text, enter=enter, keys=keys)
        return
    if not connect().queue_message(agent, text, own_words=True):
        say(f"{agent.record.name} got this message from the try that was cut off. It is not queued again.")
        return
    when = "resumed and at rest" if agent.status.state.ended else "at rest"
    say(f"Queued. {agent.record.name} gets it once it is {when}.")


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

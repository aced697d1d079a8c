import shlex
import sys
import time

import click

from agentdeck.api.text import printable
from agentdeck.api.trace import Event, EventType
from agentdeck.cli.arguments import agent_named, json_option, name_argument
from agentdeck.cli.output import print_json
from agentdeck.client import connect

_COMMON_FIELDS = ("type", "time", "id", "parent", "duration", "hint")
_EXEC_FIELDS = (*_COMMON_FIELDS, "pid", "ppid", "argv", "cwd", "exit_code")
_DECISION_FIELDS = (*_COMMON_FIELDS, "target", "verdict")


@click.command()
@name_argument
@json_option
@click.option("--follow", is_flag=True, help="Go on until the agent ends, printing each entry as it ends.")
def trace(name: str, as_json: bool, follow: bool) -> None:
    """Print the programs that an agent ran, and its sandbox's decisions.

    \b
    Examples:
      agentdeck trace refunds
      agentdeck trace refunds --follow --json
    """
    for event in connect().trace(agent_named(name), follow=follow):
        if as_json:
            fields = _EXEC_FIELDS if event.type is EventType.EXEC else _DECISION_FIELDS
            print_json({field: getattr(event, field) for field in fields})
        else:
            print(printable(_line(event)))
        if follow:
            sys.stdout.flush()


def _line(event: Event) -> str:
    if event.type is EventType.EXEC:
        code = "?" if event.exit_code is None else event.exit_code
        outcome = "running" if event.duration is None else f"exit {code}"
        subject = f"[{event.pid}<{event.ppid}] {shlex.join(event.argv)}"
    else:
        outcome, subject = event.verdict or "held", event.target or ""
    clock = time.strftime("%H:%M:%S", time.localtime(event.time))
    duration = f"{event.duration:.3f}s" if event.duration else ""
    return f"{clock} {event.type:<7} {outcome:<9} {duration:>9}  {subject}" + (
        f"  # {event.hint}" if event.hint else ""
    )

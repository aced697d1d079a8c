import click

from agentdeck.api.text import printable
from agentdeck.api.work import name_list
from agentdeck.cli.arguments import agent_named, json_option, name_argument
from agentdeck.cli.output import print_json, say
from agentdeck.client import connect


@click.command()
@name_argument
@json_option
@click.option("--keep/--drop", default=None, help="Add what was shown last to your own memory, or do not.")
def memory(name: str, as_json: bool, keep: bool | None) -> None:
    """Show what an agent has added to its memory, and keep it for later tasks.

    \b
    Examples:
      agentdeck memory refunds
      agentdeck memory refunds --keep
    """
    machine, agent = connect(), agent_named(name)
    found = machine.show_memory(agent) if keep is None else machine.settle_memory(agent, keep=keep)
    if as_json:
        print_json([{"path": each.path, "before": each.before, "after": each.after} for each in found])
    elif not found:
        say(f"{agent.record.name} has added nothing to its memory.")
    elif keep is None:
        for each in found:
            print(*map(printable, (each.path, *each.changed_lines())), "", sep="\n")
        say(f"Your own agent would follow this in later tasks. `agentdeck memory {name} --keep` lets it.")
    else:
        say(f"{'Kept' if keep else 'Dropped'} the changes to {name_list([each.path for each in found])}.")

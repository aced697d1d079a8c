import click

from agentdeck.api.fleet import Address
from agentdeck.cli.arguments import json_option
from agentdeck.cli.output import print_json, print_table, say
from agentdeck.client import connect, registry


def complete_machine(_context: click.Context, _parameter: click.Parameter, typed: str) -> list[str]:
    return [name for name in registry.read_machines() if name.startswith(typed)]


@click.group()
def machine() -> None:
    """Add, list and forget the other machines that run your agents.

    \b
    Examples:
      agentdeck machine add big --ssh me@big.example.test
      agentdeck machine ls
    """


@machine.command()
@click.argument("name")
@click.option("--ssh", "destination", required=True, help="Its destination, as your ssh takes it.")
@click.option("--install", is_flag=True, help="Install this version of agentdeck there, without asking.")
def add(name: str, destination: str, install: bool) -> None:
    """Add a machine, and run `doctor` there. Adding it again brings it up to date.

    \b
    Example:
      agentdeck machine add big --ssh me@big.example.test
    """
    from agentdeck.cli.ssh_setup import set_up

    registry.check_new_name(name, Address(ssh=destination))
    registry.add_machine(name, set_up(name, destination, must_install=install))
    say(f"Added {name}.")


@machine.command()
@json_option
def ls(as_json: bool) -> None:
    """List the machines, each with its state.

    \b
    Example:
      agentdeck machine ls
    """
    found = connect().list_machines()
    if as_json:
        print_json(
            [{"name": m.name, "ssh": m.address.ssh, "state": m.reach, "reason": m.reason} for m in found]
        )
    elif found:
        rows = [(each.name, each.address.ssh, each.reach, each.reason or "") for each in found]
        print_table(("NAME", "ADDRESS", "STATE", "NOTE"), rows)
    else:
        say("No other machines. Add one with `agentdeck machine add NAME --ssh DESTINATION`.")


@machine.command()
@click.argument("name", shell_complete=complete_machine)
def rm(name: str) -> None:
    """Forget a machine. Its agents go on running.

    \b
    Example:
      agentdeck machine rm big
    """
    registry.forget_machine(name)
    say(f"Forgot {name}. Its agents, if it has any, go on running.")

from pathlib import Path
from typing import Any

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
@click.option("--ssh", "destination", help="Its destination, as your ssh takes it.")
@click.option("--install", is_flag=True, help="Install this version of agentdeck there, without asking.")
@click.option(
    "--kubernetes", "namespace", metavar="NAMESPACE", help="Give each agent a pod in this namespace."
)
@click.option("--image", help="The pods' image, which has agentdeck and the agents.")
@click.option("--context", help="Of your kubeconfig. By default, the one that is current now.")
@click.option("--volume-size", metavar="SIZE", help="Of each agent's volume. By default, 20G.")
@click.option("--storage-class", metavar="CLASS", help="Of the volumes. By default, the cluster's own.")
@click.option(
    "--patch",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Changes to each pod, as for kubectl patch.",
)
def add(name: str, destination: str | None, install: bool, namespace: str | None, **pods: Any) -> None:
    """Add a machine or a cluster, and check it. Adding it again brings it up to date.

    \b
    Examples:
      agentdeck machine add big --ssh me@big.example.test
      agentdeck machine add kube --kubernetes agents --image registry.example.test/agentdeck
    """
    if (destination is None) == (namespace is None):
        raise click.UsageError("Give either --ssh or --kubernetes.")
    if destination is not None:
        from agentdeck.cli.ssh_setup import set_up

        if given := [option for option, value in pods.items() if value is not None]:
            raise click.UsageError(f"--{given[0].replace('_', '-')} goes with --kubernetes.")
        registry.check_new_name(name, Address(ssh=destination))
        address = set_up(name, destination, must_install=install)
    else:
        from agentdeck.cli.cluster_setup import set_up_cluster

        if install or not pods["image"]:
            raise click.UsageError("--kubernetes needs an --image that has agentdeck, and no --install.")
        address = set_up_cluster(name, namespace or "", **pods)
    registry.add_machine(name, address)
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
            [
                {
                    "name": each.name,
                    "ssh": each.address.ssh or None,
                    "kubernetes": each.address.cluster,
                    "state": each.reach,
                    "reason": each.reason,
                }
                for each in found
            ]
        )
    elif found:
        rows = [(each.name, each.address.label, each.reach, each.reason or "") for each in found]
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

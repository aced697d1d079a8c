"""What `machine add --ssh` does before the machine is stored."""

import sys
from functools import partial

import click

from agentdeck.api.errors import ErrorCode, UserError
from agentdeck.api.fleet import Address
from agentdeck.api.text import printable
from agentdeck.cli.output import say
from agentdeck.client import install
from agentdeck.client.line import Line
from agentdeck.client.ssh import serve_command


def set_up(name: str, destination: str, *, must_install: bool) -> Address:
    if not destination or destination.startswith("-"):
        raise UserError(
            "--ssh takes a destination, such as me@big.example.test. Put options in ~/.ssh/config."
        )
    wheel = install.own_wheel()
    found = install.survey(destination, wheel)
    is_there = any(wheel.digest in program for program in found.programs)
    address = None if must_install and not is_there else _serving(found.addresses(destination))
    if not address:
        if not must_install:
            _offer(name, has_another=bool(found.programs))
        say(f"Installing this agentdeck on {name}, in ~/{install.PLACE}.")
        install.install(destination, wheel, found)
        if not (address := _serving(install.survey(destination, wheel).addresses(destination))):
            raise UserError(f"agentdeck was installed on {name}, but does not start. Try it there.")
    is_well, report = install.doctor(address)
    print(*map(printable, report.splitlines()), sep="\n", flush=True)
    if not is_well:
        say(f"Agents cannot start on {name} until its problems above are fixed.")
    return address


def _serving(addresses: list[Address]) -> Address | None:
    """The first that speaks our protocol. As in the dashboard, ssh may ask nothing."""
    for address in addresses:
        line = Line(partial(serve_command, address, may_ask=False))
        try:
            line.connect()
            return address
        except UserError as error:
            if "Permission denied (" in str(error):  # ssh's status is the same for every failure
                raise UserError(
                    f"{error}\nThe dashboard reconnects by itself, so ssh must log in without asking. Use a"
                    " key in your ssh-agent, or keep a shared connection open (ControlMaster)."
                ) from None
            if error.code is not ErrorCode.NOT_INSTALLED:
                say(str(error))
        finally:
            line.close()
    return None


def _offer(name: str, *, has_another: bool) -> None:
    lack = (
        f"The agentdeck on {name} does not work with this one."
        if has_another
        else f"{name} has no agentdeck."
    )
    question = f"{lack} Install this version there, in ~/{install.PLACE}?"
    if not sys.stdin.isatty():
        raise UserError(f"{lack} To install this version into your home there, add --install.")
    if not click.confirm(question, default=True, err=True):
        raise UserError(f"{name} was not added.")

"""Commands that decide what an agent may do."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

from agentdeck.api import attention
from agentdeck.api.errors import UserError
from agentdeck.api.protocol.control import Allow, Revoke
from agentdeck.api.requests import AccessKind, Scope
from agentdeck.api.text import printable, shorten
from agentdeck.cli.arguments import agent_named, json_option, name_argument
from agentdeck.cli.output import here, print_json, print_table, say
from agentdeck.machine import control
from agentdeck.store.agent_dir import AgentDir, list_agents

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

Function = TypeVar("Function", bound=Callable[..., Any])


def _complete_request(
    _context: click.Context, _parameter: click.Parameter, typed: str
) -> list["CompletionItem"]:
    from click.shell_completion import CompletionItem

    def describe(ask: attention.Ask) -> str:
        wish = f"{ask.agent.record.name} {attention.describe_wish(ask.request)} {ask.request.target}"
        return shorten(printable(wish), 100)

    return [
        CompletionItem(ask.request.id, help=describe(ask))
        for ask in attention.inbox(list_agents()[0])
        if ask.request.kind is not AccessKind.AGENT and ask.request.id.startswith(typed)
    ]


def _answer_parameters(function: Function) -> Function:
    request = click.argument("request_id", metavar="ID", shell_complete=_complete_request)
    scope = click.option(
        "--scope",
        type=click.Choice([scope.value for scope in Scope]),
        default=Scope.AGENT.value,
        show_default=True,
        help="Where the answer holds. `once` lasts until the asking process ends.",
    )
    target = click.option("--target", help="One of the request's `choices`, in place of its own target.")
    return request(scope(target(function)))


@click.command()
@_answer_parameters
def approve(request_id: str, scope: str, target: str | None) -> None:
    """Allow a held request; the paused call goes on.

    \b
    Examples:
      agentdeck approve 3f9c2a1b07
      agentdeck approve 3f9c2a1b07 --scope project
    """
    control.answer(request_id, allow=True, scope=Scope(scope), target=target)


@click.command()
@_answer_parameters
def deny(request_id: str, scope: str, target: str | None) -> None:
    """Refuse a held request.

    \b
    Examples:
      agentdeck deny 3f9c2a1b07
      agentdeck deny 3f9c2a1b07 --scope always
    """
    control.answer(request_id, allow=False, scope=Scope(scope), target=target)


def _grant_parameters(function: Function) -> Function:
    path = click.Path(readable=False)
    read = click.option("--read", type=path, multiple=True, help="A file or directory to read.")
    write = click.option("--write", type=path, multiple=True, help="One to read and change.")
    host = click.option("--host", metavar="HOST[:PORT]", multiple=True, help="A host, or `*.DOMAIN`.")
    return name_argument(read(write(host(function))))


def _targets(
    read: tuple[str, ...], write: tuple[str, ...], host: tuple[str, ...]
) -> list[tuple[AccessKind, str]]:
    from agentdeck.security.policy.hosts import normalise_target

    if not (read or write or host):
        raise click.UsageError("Give --read PATH, --write PATH or --host HOST[:PORT].")
    if "" in (*read, *write):
        raise UserError("A path is empty. For the current directory, write a dot.")
    paths = [
        (kind, path) for kind, given in ((AccessKind.READ, read), (AccessKind.WRITE, write)) for path in given
    ]
    targets = [(kind, os.path.realpath(os.path.expanduser(path))) for kind, path in paths]
    return targets + [(AccessKind.NETWORK, normalise_target(pattern)) for pattern in host]


@click.command()
@_grant_parameters
def allow(name: str, read: tuple[str, ...], write: tuple[str, ...], host: tuple[str, ...]) -> None:
    """Grant a running agent a path or a host.

    \b
    Example:
      agentdeck allow refunds --read ~/src/billing --host localhost:5432
    """
    targets, agent = _targets(read, write, host), agent_named(name)
    for kind, target in targets:
        control.call(agent, Allow(kind, target))
        say(f"{agent.record.name} may now {'reach' if kind is AccessKind.NETWORK else kind} {target}.")


@click.command()
@_grant_parameters
def revoke(name: str, read: tuple[str, ...], write: tuple[str, ...], host: tuple[str, ...]) -> None:
    """Take a grant, or a denial, back from a running agent.

    \b
    Example:
      agentdeck revoke refunds --host localhost:5432
    """
    targets, agent = _targets(read, write, host), agent_named(name)
    for kind, target in targets:
        control.call(agent, Revoke(kind, target))


@click.command()
@name_argument
@json_option
def home(name: str, as_json: bool) -> None:
    """List what an agent changed in its private home, and what is absent there.

    \b
    Example:
      agentdeck home refunds
    """
    from agentdeck.security.sandbox import private_home

    agent = agent_named(name)
    directory = AgentDir.for_key(agent.key).sandbox
    if not (manifest := private_home.read_manifest(directory)):
        raise UserError(f"{agent.record.name} has no private home, as it has no sandbox.")
    changes = private_home.changes(directory, manifest)
    if as_json:
        print_json({"changes": changes, "absent": manifest.absent})
        return
    rows = [(change.change, change.path) for change in changes] + [
        ("absent", path) for path in manifest.absent
    ]
    print_table(("STATE", "PATH"), rows)
    if manifest.absent:
        say(f"To show an absent path: agentdeck allow {name} --read PATH")


@click.command()
def trust() -> None:
    """Accept the current repository's .agentdeck.toml, as it is now.

    \b
    Example:
      agentdeck trust
    """
    from agentdeck.config import trust as trusting
    from agentdeck.machine.lookup import project_of

    say(f"Trusted {trusting.trust(project_of(here()))} until it changes.")

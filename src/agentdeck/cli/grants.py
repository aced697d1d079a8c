"""Commands that decide what an agent may do."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from agentdeck.api import attention
from agentdeck.api.agent import Agent, describe_added
from agentdeck.api.errors import UserError
from agentdeck.api.relative import machine_of
from agentdeck.api.requests import AccessKind, Scope
from agentdeck.api.text import printable, shorten
from agentdeck.cli.arguments import agent_named, json_option, name_argument
from agentdeck.cli.card import answer_request, switch_options
from agentdeck.cli.output import here, print_json, print_table, say
from agentdeck.client import connect

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

Function = TypeVar("Function", bound=Callable[..., Any])
Words = tuple[str, ...]


def _complete_request(
    _context: click.Context, _parameter: click.Parameter, typed: str
) -> list["CompletionItem"]:
    from click.shell_completion import CompletionItem

    def describe(ask: attention.Ask) -> str:
        summary = f"{ask.agent.label} {attention.describe_action(ask.request)} {ask.subject}"
        return shorten(printable(summary), 100)

    return [
        CompletionItem(ask.request.id, help=describe(ask))
        for ask in attention.inbox(connect().recall_agents())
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


def _find(request_id: str) -> attention.Ask:
    for agent in connect().on(machine_of(request_id)).list_agents().agents:
        for request in agent.status.asks:
            if request.id == request_id:
                return attention.Ask(agent, request)
    raise UserError(
        f'No request "{printable(shorten(request_id, 40))}" is waiting; it may have been answered already.'
        " `agentdeck inbox` lists those that are."
    )


def _answer(
    request_id: str, scope: str, target: str | None, *, allow: bool, on: Words = (), off: Words = ()
) -> None:
    ask = _find(request_id)
    if ask.request.kind is AccessKind.SET_UP:
        if target or scope not in (Scope.AGENT, Scope.PROJECT):
            raise UserError("A set-up card is answered for its project. Leave out --scope and --target.")
        answer_request(ask.agent.machine, ask.request, allow=allow, on=on, off=off)
    elif on or off:
        raise UserError("--on and --off go with a set-up card, and this request is none. Leave them out.")
    else:
        connect().answer(ask.agent, request_id, allow=allow, scope=Scope(scope), target=target)


def _add_repository(agent: Agent, directory: str) -> None:
    say(describe_added(connect().add_repository(agent, Path(directory), say)))


@click.command()
@_answer_parameters
@switch_options
@click.option(
    "--worktree", is_flag=True, help="For a write in another repository: let it go to a worktree of that."
)
def approve(request_id: str, scope: str, target: str | None, on: Words, off: Words, worktree: bool) -> None:
    """Allow a held request, or accept a set-up card.

    \b
    Examples:
      agentdeck approve 3f9c2a1b07
      agentdeck approve 3f9c2a1b07 --scope project
      agentdeck approve 3f9c2a1b07 --on .env
      agentdeck approve 3f9c2a1b07 --worktree
    """
    if worktree:
        if target or on or off or scope != Scope.AGENT:
            raise click.UsageError("--worktree goes with no other option.")
        ask = _find(request_id)
        if not ask.request.repository:
            raise UserError("This is no write in a repository that the task could add. Leave out --worktree.")
        _add_repository(ask.agent, ask.request.repository)
        return
    _answer(request_id, scope, target, allow=True, on=on, off=off)


@click.command()
@_answer_parameters
def deny(request_id: str, scope: str, target: str | None) -> None:
    """Refuse a held request, or turn off all on a set-up card.

    \b
    Examples:
      agentdeck deny 3f9c2a1b07
      agentdeck deny 3f9c2a1b07 --scope always
    """
    _answer(request_id, scope, target, allow=False)


def _grant_parameters(function: Function) -> Function:
    path = click.Path(readable=False)
    read = click.option("--read", type=path, multiple=True, help="A file or directory to read.")
    write = click.option("--write", type=path, multiple=True, help="One to read and change.")
    host = click.option("--host", metavar="HOST[:PORT]", multiple=True, help="A host, or `*.DOMAIN`.")
    login = click.option(
        "--login", metavar="USE", multiple=True, help="A use of your login, such as `read from HOST`."
    )
    return name_argument(read(write(host(login(function)))))


def _targets(read: Words, write: Words, host: Words, login: Words) -> list[tuple[AccessKind, str]]:
    if not (read or write or host or login):
        raise click.UsageError("Give --read PATH, --write PATH, --host HOST[:PORT] or --login USE.")
    given = {
        AccessKind.READ: read,
        AccessKind.WRITE: write,
        AccessKind.NETWORK: host,
        AccessKind.CREDENTIAL: login,
    }
    return [(kind, text) for kind, texts in given.items() for text in texts]


def _resolved(agent: Agent, targets: list[tuple[AccessKind, str]]) -> list[tuple[AccessKind, str]]:
    return [(kind, connect().resolve_target(agent, kind, text)) for kind, text in targets]


@click.command()
@_grant_parameters
@click.option(
    "--with",
    "repos",
    metavar="REPO",
    multiple=True,
    type=click.Path(readable=False),
    help="A worktree of this repository.",
)
@click.option(
    "--scope",
    type=click.Choice([scope.value for scope in Scope if scope is not Scope.ONCE]),
    default=Scope.AGENT.value,
    show_default=True,
    help="Where the grant holds.",
)
def allow(name: str, read: Words, write: Words, host: Words, login: Words, repos: Words, scope: str) -> None:
    """Grant a running agent a path, a host or another repository.

    \b
    Example:
      agentdeck allow refunds --read ~/src/billing --host localhost:5432
    """
    if repos and scope != Scope.AGENT:
        raise click.UsageError("A worktree is for one agent. Leave out --scope, or --with.")
    given = read, write, host, login
    targets, agent = _targets(*given) if any(given) or not repos else [], agent_named(name)
    for repo in repos:
        _add_repository(agent, connect().resolve_target(agent, AccessKind.READ, repo))
    for kind, target in _resolved(agent, targets):
        connect().allow(agent, kind, target, Scope(scope))
        verb = {AccessKind.NETWORK: "reach", AccessKind.CREDENTIAL: "use your login to"}.get(kind, kind)
        say(f"{agent.label} may now {verb} {target}.")


@click.command()
@_grant_parameters
def revoke(name: str, read: Words, write: Words, host: Words, login: Words) -> None:
    """Take a grant, or a denial, back from a running agent.

    \b
    Example:
      agentdeck revoke refunds --host localhost:5432
    """
    targets, agent = _targets(read, write, host, login), agent_named(name)
    for kind, target in _resolved(agent, targets):
        connect().revoke(agent, kind, target)


@click.command()
@name_argument
@json_option
def home(name: str, as_json: bool) -> None:
    """List what an agent changed in its private home, and what is absent or withheld there.

    \b
    Example:
      agentdeck home refunds
    """
    found = connect().home(agent_named(name))
    if as_json:
        print_json(found)
        return
    changed = [(change.change, change.path) for change in found.changes]
    absent = [("absent", path) for path in found.absent]
    withheld = [("withheld", f"{each.path}:{each.line} ({each.name})") for each in found.withheld]
    print_table(("STATE", "PATH"), [*changed, *absent, *withheld])
    if absent or withheld:
        say(f"To show a path as it is: agentdeck allow {name} --read PATH")


@click.command()
def trust() -> None:
    """Accept the current repository's .agentdeck.toml, as it is now.

    \b
    Example:
      agentdeck trust
    """
    say(f"Trusted {connect().trust(here())} until it changes.")

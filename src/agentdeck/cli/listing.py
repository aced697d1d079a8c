import os
import time
from contextlib import suppress

import click

from agentdeck.api import attention
from agentdeck.api.agent import Agent, Backend, Status
from agentdeck.api.errors import UserError
from agentdeck.api.groups import group_title, groups
from agentdeck.api.recap import describe_blocked
from agentdeck.api.requests import AccessKind
from agentdeck.api.text import format_duration, printable, shorten
from agentdeck.api.usage import describe_total
from agentdeck.api.work import describe_work
from agentdeck.cli.arguments import agent_named, all_agents, json_option, name_argument
from agentdeck.cli.card import entry_fields, print_card
from agentdeck.cli.output import print_json, print_table, say
from agentdeck.client import connect


@click.command()
@json_option
def ls(as_json: bool) -> None:
    """List the agents of all repositories.

    \b
    Examples:
      agentdeck ls
      agentdeck ls --json
    """
    agents = _with_current_pull_requests(all_agents())
    if as_json:
        print_json([_agent_fields(agent) for agent in agents])
    elif agents:
        heading = ("NAME", "REPO", "STATE", "FOR", "AGENT", "SANDBOX", "BRANCH", "PORTS", "DETAILS")
        rows = [(_agent_row(agent), members) for members in groups(agents) for agent in members]
        if all(len(members) == 1 for _, members in rows):
            print_table(heading, (row for row, _ in rows))
        else:
            print_table((*heading, "SHARED TASK"), ((*row, _shared_task(members)) for row, members in rows))
        if total := describe_total([agent.status.usage for agent in agents]):
            say(f"In all: {total}.")
    else:
        say("No agents. Start one with `agentdeck new NAME`, or try `agentdeck demo`.")


@click.command()
@name_argument
def path(name: str) -> None:
    """Print where an agent's worktree is, outside its sandbox.

    \b
    Example:
      cd "$(agentdeck path refunds)"
    """
    agent = agent_named(name)
    worktree = agent.record.worktree
    if not worktree:
        raise UserError(f"{agent.label} has no worktree within reach. `agentdeck diff` shows its saved work.")
    if agent.machine:
        say(f"This path is on {agent.machine}, and not on this machine.")
    click.echo(os.fsencode(printable(worktree) if agent.machine else worktree))


def _with_current_pull_requests(agents: list[Agent]) -> list[Agent]:
    followed = [each for each in agents if each.pull_request and each.pull_request.is_open and not each.stale]
    for machine in {agent.machine for agent in followed}:
        with suppress(UserError):  # that machine has gone away just now
            connect().update_pull_requests([agent for agent in followed if agent.machine == machine])
    return connect().list_agents().agents if followed else agents


def _agent_fields(agent: Agent) -> dict[str, object]:
    record, status = agent.record, agent.status
    return {
        **{
            name: getattr(record, name)
            for name in ("name", "repo", "branch", "worktree", "agent", "command", "sandbox")
        },
        **{name: getattr(agent, name) for name in ("number", "machine", "stale", "pull_request")},
        "image": record.container and record.container.image,
        "group": record.group,
        "others": record.others,
        **{name: getattr(status, name) for name in ("state", "guessed", "since", "exit_code", "runner_pid")},
        **{
            name: getattr(status, name) for name in ("ports", "message", "notices", "grants", "usage", "work")
        },
        "queued": status.queued,
        "last_answer": status.last_answer,
        "blocked": blocked_fields(status),
    }


def blocked_fields(status: Status) -> list[dict[str, object]]:
    names = ("kind", "target", "time", "verdict")
    return [{name: getattr(mark, name) for name in names} for mark in status.blocked]


def _shared_task(members: list[Agent]) -> str:
    return shorten(group_title(members), 30) if len(members) > 1 else ""


def _agent_row(agent: Agent) -> tuple[str, ...]:
    record, status = agent.record, agent.status
    has_message = status.state.ended or status.state == "starting"
    remark = describe_blocked(status.blocked[-1]) if status.blocked else has_message and status.message
    request = agent.pull_request.describe() if agent.pull_request else None
    code = f" ({status.exit_code})" if status.state == "exited" else ""
    return (
        agent.label,
        record.repo_name,
        f"{'was ' * agent.stale}{status.state}{'?' * status.guessed}{code}",
        format_duration(time.time() - status.since),
        "scripted" if record.scripted else record.program,
        "none (UNSANDBOXED)" if record.sandbox is Backend.NONE else record.sandbox,
        record.branch or "-",
        " ".join(f"{port.inside}→{port.host}" for port in status.ports),
        "; ".join(filter(None, (request, remark or describe_work(status.work)))),
    )


@click.command()
@json_option
def inbox(as_json: bool) -> None:
    """List all that waits for you, oldest first, and then what was given up on.

    \b
    Examples:
      agentdeck inbox
      agentdeck inbox --json
    """
    asks = attention.inbox(all_agents())
    if as_json:
        print_json([_ask_fields(ask) for ask in asks])
    elif asks:
        print_table(("ID", "NAME", "FOR", "KIND", "TARGET", "ASKED BY", "DETAILS"), map(_ask_row, asks))
        for ask in asks:
            request_id = printable(ask.request.id)
            if ask.request.details:
                print(f"\n{request_id}:", *map(printable, ask.request.details), sep="\n  ")
            if ask.request.repository:
                offer = f"lets it write in its own worktree of {printable(ask.request.repository)} instead"
                print(f"\n`agentdeck approve {request_id} --worktree` {offer}.")
            if ask.request.entries:
                print(f"\nThe set-up card {request_id}. `approve` takes it as shown; see --on and --off.")
                print_card(ask.request.entries, ask.request.target)
    else:
        say("Nothing waits for you.")


def _ask_fields(ask: attention.Ask) -> dict[str, object]:
    record = ask.agent.record
    details = ("kind", "target", "since", "chain", "command", "intent", "note", "warning", "choices", "held")
    return {
        "id": ask.request.id,
        "machine": ask.agent.machine,
        **{name: getattr(record, name) for name in ("name", "repo", "sandbox")},
        **{name: getattr(ask.request, name) for name in details},
        "details": ask.request.details,
        "each_time": ask.request.each_time,
        "repository": ask.request.repository,
        "entries": [entry_fields(entry) for entry in ask.request.entries],
    }


def _ask_row(ask: attention.Ask) -> tuple[str, ...]:
    request, record = ask.request, ask.agent.record
    remarks = (request.intent and f"({request.intent})", request.warning, request.note)
    gave_up = not request.held and request.kind is not AccessKind.SET_UP
    return (
        request.id,
        ask.agent.label + (" (UNSANDBOXED)" if record.sandbox is Backend.NONE else ""),
        format_duration(time.time() - request.since),
        request.kind,
        ask.subject,
        " › ".join(request.chain),
        " ".join(filter(None, (*remarks, "An answer counts for the next try." if gave_up else None))),
    )

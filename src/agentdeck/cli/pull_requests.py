import click

from agentdeck.api.text import printable
from agentdeck.cli.arguments import agent_named, json_option, name_argument
from agentdeck.cli.output import print_json, say
from agentdeck.client import connect


@click.command()
@name_argument
@json_option
@click.option("--send", is_flag=True, help="Give the agent what this showed last, once it is at rest.")
@click.option("--skip", type=int, multiple=True, metavar="NUMBER", help="With --send, leave that one out.")
def feedback(name: str, as_json: bool, send: bool, skip: tuple[int, ...]) -> None:
    """Show the failed checks and new comments of an agent's pull request.

    Other people wrote them, so read them before you send them.

    \b
    Examples:
      agentdeck feedback refunds
      agentdeck feedback refunds --send --skip 2
    """
    if skip and not send:
        raise click.UsageError("--skip goes with --send.")
    if send and as_json:
        raise click.UsageError("--json does not go with --send.")
    machine, agent = connect(), agent_named(name)
    if send:
        count = machine.send_feedback(agent, None, list(skip))
        say(f"{agent.record.name} gets {count} of them once it is at rest." if count else "None was sent.")
        return
    found = machine.show_feedback(agent)
    if as_json:
        remarks = [{"heading": remark.heading, "text": remark.text} for remark in found.remarks]
        print_json({"url": found.pull_request.url, "remarks": remarks, "more": found.more})
        return
    print(printable(f"{found.pull_request.describe()}: {found.pull_request.url}"))
    for number, remark in enumerate(found.remarks, 1):
        lines = map(printable, remark.text.split("\n"))
        print(f"\n{number}. {printable(remark.heading)}", *lines, sep="\n   │ ", flush=True)
    more = f" {found.more} more come after these." if found.more else ""
    say(
        f"`agentdeck feedback {name} --send` sends these.{more}" if found.remarks else "There is nothing new."
    )

import sys

import click

from agentdeck.api.errors import UserError
from agentdeck.client import stdio as streams


@click.command()
@click.option("--stdio", is_flag=True, help="Talk over standard input and output.")
@click.option("--pod", is_flag=True, help="Be the first process of an agent's pod in Kubernetes.")
def serve(stdio: bool, pod: bool) -> None:
    """Serve this machine's agents to another agentdeck, which runs this command.

    \b
    Example:
      agentdeck serve --stdio
    """
    if stdio == pod:
        raise click.UsageError("Give either --stdio or --pod.")
    if pod:
        from agentdeck.client.cluster import keep_pod

        keep_pod()
    elif sys.stdin.isatty():
        raise UserError("`serve --stdio` is for another agentdeck to run, through a pipe.")
    else:
        streams.serve_here()

import sys

import click

from agentdeck.api.errors import UserError
from agentdeck.client import stdio as streams


@click.command()
@click.option("--stdio", is_flag=True, required=True, help="Talk over standard input and output.")
def serve(stdio: bool) -> None:
    """Serve this machine's agents to another agentdeck, which runs this command.

    \b
    Example:
      agentdeck serve --stdio
    """
    if sys.stdin.isatty():
        raise UserError("`serve --stdio` is for another agentdeck to run, through a pipe.")
    streams.serve()

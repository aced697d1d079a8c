import sys

import click

from agentdeck.api.errors import UserError
from agentdeck.cli.arguments import agent_named
from agentdeck.cli.output import here
from agentdeck.system.platform import require_linux


def _require_terminal() -> None:
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise UserError("The dashboard needs a terminal. For scripts, see `agentdeck --help`.")


@click.command()
@click.argument("name", required=False)
def dashboard(name: str | None) -> None:
    if name == "help":
        click.echo(click.get_current_context().find_root().get_help())
        return
    key = agent_named(name).key if name else None
    _require_terminal()
    from agentdeck.tui.launch import open_dashboard

    open_dashboard(here(), key)


@click.command()
def demo() -> None:
    """Try it with scripted agents; needs no key and no network.

    \b
    Example:
      agentdeck demo
    """
    require_linux()
    _require_terminal()
    from agentdeck.diagnostics.demo.setup import running_demo
    from agentdeck.tui.launch import open_dashboard

    with running_demo() as repo:
        open_dashboard(repo, None)

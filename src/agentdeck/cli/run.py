from pathlib import Path

import click

from agentdeck.cli.foreground import run_and_exit


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--no-ask", is_flag=True, help="Deny at once what would be held.")
@click.option(
    "--srt-settings", metavar="FILE", type=click.Path(path_type=Path, readable=False), help="srt's policy."
)
@click.argument("command", nargs=-1, required=True)
def run(no_ask: bool, srt_settings: Path | None, command: tuple[str, ...]) -> None:
    """Run one command in the foreground, sandboxed, in the current directory.

    Its streams and exit status are passed through. agentdeck's own failures exit 125.

    \b
    Example:
      agentdeck run -- npm install
    """
    run_and_exit(command, ask=not no_ask, srt_settings=srt_settings)

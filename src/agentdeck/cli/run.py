import shutil
from pathlib import Path

import click

from agentdeck.cli.foreground import run_and_exit

_UNTIL_THE_COMMAND = {"allow_interspersed_args": False}
_policy_file = click.Path(path_type=Path, readable=False)
_script_option = click.option("-c", "script", metavar="STRING", help="Run this with the shell.")


def _command_from(script: str | None, command: tuple[str, ...]) -> tuple[str, ...]:
    if (script is None) == (not command):
        raise click.UsageError("Give either a command, or -c STRING.")
    return command if script is None else ("bash" if shutil.which("bash") else "sh", "-c", script)


@click.command(context_settings=_UNTIL_THE_COMMAND)
@click.option("--no-ask", is_flag=True, help="Deny at once what would be held.")
@click.option("--srt-settings", metavar="FILE", type=_policy_file, help="srt's policy.")
@_script_option
@click.argument("command", nargs=-1)
def run(no_ask: bool, srt_settings: Path | None, script: str | None, command: tuple[str, ...]) -> None:
    """Run one command in the foreground, sandboxed, in the current directory.

    Its streams and exit status are passed through. agentdeck's own failures exit 125.

    \b
    Examples:
      agentdeck run -- npm install
      agentdeck run -c 'npm ci && npm test'
    """
    run_and_exit(_command_from(script, command), ask=not no_ask, srt_settings=srt_settings)


@click.command(context_settings=_UNTIL_THE_COMMAND)
@click.option("-s", "--settings", metavar="FILE", type=_policy_file, help="Instead of ~/.srt-settings.json.")
@_script_option
@click.option("-d", "--debug", is_flag=True, expose_value=False, help="Accepted, and ignored.")
@click.version_option(None, "-V", "--version", package_name="agentdeck", prog_name="agentdeck")
@click.argument("command", nargs=-1)
def srt(settings: Path | None, script: str | None, command: tuple[str, ...]) -> None:
    """Run one command as Anthropic's srt would, with its arguments and its policy file.

    Nothing is asked: what the policy does not allow is denied.

    \b
    Examples:
      agentdeck srt -c 'git commit -am Fix'
      agentdeck srt -s policy.json npm test
    """
    run_and_exit(_command_from(script, command), ask=False, srt_settings=settings, like_srt=True)

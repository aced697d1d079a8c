from functools import partial
from pathlib import Path
from typing import BinaryIO

import click

from agentdeck.api.agent import AgentRecord, Backend
from agentdeck.api.fleet import THIS_MACHINE
from agentdeck.api.tasks import MAX_PROMPT_BYTES, Completing, NewAgent, name_source
from agentdeck.api.text import printable
from agentdeck.cli.arguments import complete_list, complete_name
from agentdeck.cli.machines import complete_machine
from agentdeck.cli.output import here, say
from agentdeck.client import connect
from agentdeck.system.loading import loading


class _New(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """NAME is optional, and click would take a command's first word for it."""
        ctx.meta["words_after_dashes"] = len(args) - args.index("--") - 1 if "--" in args else 0
        return super().parse_args(ctx, args)


def _complete_profiles(_context: click.Context, _parameter: click.Parameter, typed: str) -> list[str]:
    return complete_list(typed, connect().offer(here()).agents)


def _complete_ref(
    kind: Completing, _context: click.Context, _parameter: click.Parameter, typed: str
) -> list[str]:
    return [each for each in connect().complete(kind, typed, here()) if each.startswith(typed)]


@click.command(cls=_New)
@click.argument("name", required=False)
@click.option(
    "--agent",
    "agents",
    metavar="PROFILE",
    multiple=True,
    shell_complete=_complete_profiles,
    help="claude, codex, copilot, gemini, opencode, pi, qwen, shell, or your own. Several each get the task.",
)
@click.option("--prompt", metavar="TEXT", help="The task.")
@click.option(
    "--prompt-file", type=click.File("rb"), metavar="FILE", help="Read the task from a file, or stdin for -."
)
@click.option(
    "--base",
    metavar="REF",
    shell_complete=partial(_complete_ref, Completing.BASE),
    help="Where its branch starts. By default, HEAD.",
)
@click.option(
    "--branch",
    shell_complete=partial(_complete_ref, Completing.BRANCH),
    help="Work on this branch: yours, or else a remote's, or else a new one.",
)
@click.option(
    "--after",
    metavar="NAME",
    shell_complete=complete_name,
    help="Wait for that agent's turn to end, and start from its work.",
)
@click.option("--pr", "pull_request", metavar="NUMBER|URL", help="Work on that pull request's branch.")
@click.option(
    "--with",
    "with_repos",
    metavar="REPO",
    multiple=True,
    type=click.Path(readable=False, path_type=Path),
    help="Also work in this repository. It can be repeated.",
)
@click.option("--on", "machine", shell_complete=complete_machine, help="Run it on that machine of yours.")
@click.option(
    "--send-keys/--keep-keys",
    default=None,
    help="Whether that machine gets the agent's API keys. The answer is remembered.",
)
@click.option(
    "--permission-mode", metavar="MODE", help="own (the default), ask, accept-edits or sandbox-only."
)
@click.option("--model", help="By default, the agent's own setting.")
@click.option("--effort", metavar="LEVEL", help="Such as low or high.")
@click.option(
    "--sandbox",
    type=click.Choice([backend.value for backend in Backend]),
    help="By default, your configuration's.",
)
@click.option("--image", help="The container image, for --sandbox podman.")
@click.option("--runtime", metavar="NAME|PATH", help="Its OCI runtime, such as crun, runc or youki.")
@click.option("--dry-run", is_flag=True, help="Print what would run, and change nothing.")
@click.argument("command", nargs=-1)
@click.pass_context
def new(
    context: click.Context,
    name: str | None,
    agents: tuple[str, ...],
    prompt: str | None,
    prompt_file: BinaryIO | None,
    base: str | None,
    after: str | None,
    branch: str | None,
    pull_request: str | None,
    with_repos: tuple[Path, ...],
    machine: str | None,
    send_keys: bool | None,
    permission_mode: str | None,
    model: str | None,
    effort: str | None,
    sandbox: str | None,
    image: str | None,
    runtime: str | None,
    dry_run: bool,
    command: tuple[str, ...],
) -> None:
    """Start an agent in the background, on the current repository.

    \b
    Examples:
      agentdeck new refunds --agent claude --prompt "Add partial refunds"
      agentdeck new --agent claude,codex --prompt "Fix the flaky test"
      agentdeck new search --on big --prompt "Index the catalogue"
      agentdeck new build -- make -j4
    """
    if prompt_file:
        if prompt is not None:
            raise click.UsageError("Give either --prompt or --prompt-file.")
        prompt = _read_task(prompt_file)
    subject = prompt or name_source(branch, pull_request)
    if subject and name and len(command) < context.meta["words_after_dashes"]:
        command = (name, *command)
        name = None
    if name is None and not subject:
        raise click.UsageError("Give a NAME, or a --prompt to make one from.")
    profiles: list[str | None] = [*dict.fromkeys(each.strip() for word in agents for each in word.split(","))]
    if command and len(profiles) > 1:
        raise click.UsageError("A COMMAND goes with one --agent.")
    if send_keys is not None and machine in (None, THIS_MACHINE):
        raise click.UsageError("--send-keys and --keep-keys go with --on MACHINE.")
    directory = here()
    with loading():  # most of the work from here on is to import what makes a worktree and a card
        names = connect().names_for(name, subject, profiles, directory)
    requests = [
        NewAgent(
            name=each,
            directory=directory,
            agent=agent,
            prompt=prompt,
            base=base,
            after=after,
            branch=branch,
            pull_request=pull_request,
            with_repos=with_repos,
            machine=None if machine == THIS_MACHINE else machine,
            send_keys=send_keys,
            permission_mode=permission_mode,
            model=model,
            effort=effort,
            sandbox=Backend(sandbox) if sandbox else None,
            command=command,
            image=image,
            runtime=runtime,
        )
        for each, agent in zip(names, profiles or [None], strict=True)
    ]
    if dry_run:
        _preview(requests)
    else:
        with loading():
            _start(requests)


def _read_task(file: BinaryIO) -> str:
    from agentdeck.config.text_files import decode, file_error

    path, most = Path(file.name), 4 * (MAX_PROMPT_BYTES + 1)  # enough for any encoding, with its mark
    data = file.read(most + 1)
    if (
        len(data) > most
        or len((task := decode(path, data).strip()).encode(errors="replace")) > MAX_PROMPT_BYTES
    ):
        fix = "Tell the agent to read the file instead."
        raise file_error(path, None, f"a task can have at most {MAX_PROMPT_BYTES} bytes. {fix}")
    if not task:
        raise file_error(path, None, "it is empty. Write the task there.")
    return task


def _start(requests: list[NewAgent]) -> None:
    for agent in connect().create(requests, say):
        for notice in agent.status.notices:
            say(notice)
        record = agent.record
        how = " with NO SANDBOX" if record.sandbox is Backend.NONE else ""
        say(f"Started {agent.label}{how} on {record.branch}. Open it with `agentdeck {agent.label}`.")
        if after := requests[0].after:
            say(f"It waits until {after} has finished its turn.")
        _warn_if_unsafe(record, agent.machine)


def _preview(requests: list[NewAgent]) -> None:
    previews = list(map(connect().preview, requests))
    for warning in previews[0].warnings:
        say(warning)
    for preview in previews:
        if preview is not previews[0]:
            print()
        for label, text in preview.lines.items():
            print(f"{label:<9} {printable(text)}")
        if not requests[0].machine:
            _warn_if_unsafe(preview.record)


def _warn_if_unsafe(record: AgentRecord, machine: str | None = None) -> None:
    if warning := connect().on(machine).version_warning(record):
        say(warning)

import click

from agentdeck.api.agent import Backend
from agentdeck.api.tasks import NewAgent
from agentdeck.api.text import printable
from agentdeck.cli.arguments import complete_list
from agentdeck.cli.output import here, say
from agentdeck.machine.create import Plan, create_agent, plan_agent
from agentdeck.machine.lookup import project_of
from agentdeck.machine.names import check_name, names_for
from agentdeck.profiles.catalog import load_profiles


class _New(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """NAME is optional, and click would take a command's first word for it."""
        ctx.meta["words_after_dashes"] = len(args) - args.index("--") - 1 if "--" in args else 0
        return super().parse_args(ctx, args)


def _complete_profiles(_context: click.Context, _parameter: click.Parameter, typed: str) -> list[str]:
    return complete_list(typed, load_profiles(project_of(here())))


@click.command(cls=_New)
@click.argument("name", required=False)
@click.option(
    "--agent",
    "agents",
    metavar="PROFILE",
    multiple=True,
    shell_complete=_complete_profiles,
    help="claude, codex, gemini, opencode, pi, shell, or one of your own. Several each get the task.",
)
@click.option("--prompt", metavar="TEXT", help="The task.")
@click.option("--base", metavar="REF", help="Where its branch starts. By default, HEAD.")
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
    base: str | None,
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
      agentdeck new build -- make -j4
    """
    if prompt and name and len(command) < context.meta["words_after_dashes"]:
        command = (name, *command)
        name = None
    if name is None and not prompt:
        raise click.UsageError("Give a NAME, or a --prompt to make one from.")
    profiles: list[str | None] = [*dict.fromkeys(each.strip() for word in agents for each in word.split(","))]
    if command and len(profiles) > 1:
        raise click.UsageError("A COMMAND goes with one --agent.")
    if name == "":  # as from an unset variable; it must not pass for no name
        check_name(name)
    directory = here()
    names = names_for(name, prompt or "", profiles, directory)
    wishes = [
        NewAgent(
            name=each,
            directory=directory,
            agent=agent,
            prompt=prompt,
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
    plans = list(map(plan_agent, wishes))  # so that a mistake in one starts none
    for warning in plans[0].warnings:
        say(warning)
    for plan in plans:
        if dry_run:
            _print_plan(plan, base, apart=plan is not plans[0])
        else:
            _start(plan, base)
        _warn_if_unsafe(plan)


def _start(plan: Plan, base: str | None) -> None:
    started = create_agent(plan, base, say)
    for notice in started.status.notices:
        say(notice)
    name, unconfined = started.record.name, " with NO SANDBOX" * (started.record.sandbox is Backend.NONE)
    say(f"Started {name}{unconfined} on {started.record.branch}. Open it with `agentdeck {name}`.")


def _print_plan(plan: Plan, base: str | None, *, apart: bool) -> None:
    from agentdeck.machine.preview import describe_plan

    lines = [f"{label:<9} {printable(text)}" for label, text in describe_plan(plan, base).items()]
    print("\n" * apart + "\n".join(lines))


def _warn_if_unsafe(plan: Plan) -> None:
    profile, record = plan.profile, plan.record
    if profile.unsafe and record.command == profile.command and not record.container:
        from agentdeck.profiles.catalog import installed_version, version_warning

        if warning := version_warning(profile, installed_version(profile)):
            say(warning)

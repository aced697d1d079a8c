import shlex

import click

from agentdeck.cli.output import here, say
from agentdeck.deck.create import NewAgent, Plan, carry_out, plan_agent
from agentdeck.model.agent import Backend
from agentdeck.model.text import printable


@click.command()
@click.argument("name")
@click.option("--agent", metavar="PROFILE", help="claude, codex, shell, or one of your own.")
@click.option("--prompt", metavar="TEXT", help="The task.")
@click.option("--base", metavar="REF", help="Where its branch starts. By default, HEAD.")
@click.option(
    "--permission-mode", metavar="MODE", help="own (the default), ask, accept-edits or sandbox-only."
)
@click.option("--model", help="By default, the agent's own setting.")
@click.option("--effort", metavar="LEVEL", help="Such as low or high.")
@click.option("--sandbox", type=click.Choice([backend.value for backend in Backend]))
@click.option("--image", help="The container image, for --sandbox podman.")
@click.option("--runtime", metavar="NAME|PATH", help="Its OCI runtime, such as crun, runc or youki.")
@click.option("--dry-run", is_flag=True, help="Print what would run, and change nothing.")
@click.argument("command", nargs=-1)
def new(
    name: str,
    agent: str | None,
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
      agentdeck new build -- make -j4
    """
    backend = Backend(sandbox) if sandbox else None
    plan = plan_agent(
        NewAgent(
            name=name,
            directory=here(),
            agent=agent,
            prompt=prompt,
            permission_mode=permission_mode,
            model=model,
            effort=effort,
            sandbox=backend,
            command=command,
            image=image,
            runtime=runtime,
        )
    )
    for warning in plan.warnings:
        say(warning)
    if dry_run:
        _print_plan(plan, base)
        return
    started = carry_out(plan, base, say)
    for notice in started.status.notices:
        say(notice)
    unconfined = " with NO SANDBOX" if started.record.sandbox is Backend.NONE else ""
    say(f"Started {name}{unconfined} on {started.record.branch}. Open it with `agentdeck {name}`.")


def _print_plan(plan: Plan, base: str | None) -> None:
    from agentdeck.agents.state import model_hosts
    from agentdeck.config.load import load_config
    from agentdeck.git.workspace import resolve_base

    record, settings = plan.record, load_config(plan.repository.root).sandbox
    commit, _ = resolve_base(plan.repository, base)
    lines = {"command": shlex.join(plan.launch.argv), "branch": f"{record.branch}, from {commit[:12]}"}
    if record.sandbox is Backend.NONE:
        lines |= {
            "worktree": record.worktree,
            "sandbox": "none: it can write, read and reach all that you can",
        }
    else:
        lines |= {
            "sandbox": f"{record.sandbox}, with a {settings.home} home",
            "writes": ", ".join((record.worktree, *settings.files.write)),
            "reads": ", ".join(("system directories", "toolchains", *settings.files.read)),
            "reaches": ", ".join((*model_hosts(plan.profile), *settings.network.allow)) or "nothing",
            "all else": "is held until you answer",
        }
    if record.container:
        lines |= {"reads": ", ".join(("its image", *settings.files.read)), "image": record.container.image}
    for label, text in lines.items():
        print(f"{label:<9} {printable(text)}")

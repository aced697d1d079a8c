"""Picks the command that the arguments name. Each command's module is imported only when it is called."""

from importlib import import_module

import click

from agentdeck.system.loading import load_libraries, loading

# Command -> module of this package, in the order of `--help`.
COMMANDS = {
    **dict.fromkeys(("demo",), "dashboard"),
    **dict.fromkeys(("new",), "new"),
    **dict.fromkeys(("ls", "path", "inbox"), "listing"),
    **dict.fromkeys(("recap", "unblock"), "recap"),
    **dict.fromkeys(("events",), "events"),
    **dict.fromkeys(("screen", "send", "wait"), "terminal"),
    **dict.fromkeys(("trace",), "trace"),
    **dict.fromkeys(("approve", "deny", "allow", "revoke", "home", "trust"), "grants"),
    **dict.fromkeys(("set-up",), "card"),
    **dict.fromkeys(("shell",), "shell"),
    **dict.fromkeys(("diff", "evidence", "checkpoints", "rollback"), "review"),
    **dict.fromkeys(("merge", "push"), "landing"),
    **dict.fromkeys(("feedback",), "pull_requests"),
    **dict.fromkeys(("compare", "keep"), "compare"),
    **dict.fromkeys(("memory",), "memory"),
    **dict.fromkeys(("run", "srt"), "run"),
    **dict.fromkeys(("stop", "resume"), "lifecycle"),
    **dict.fromkeys(("rm", "restore", "trash"), "trash"),
    **dict.fromkeys(("probe", "doctor"), "checks"),
    **dict.fromkeys(("machine",), "machines"),
    **dict.fromkeys(("serve",), "serve"),
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        with loading():
            load_libraries()
            module = import_module(f"agentdeck.cli.{COMMANDS[cmd_name]}")
        command: click.Command = getattr(module, cmd_name.replace("-", "_"))
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] in COMMANDS or args[0].startswith("-") or len(args) > 1:
            return super().resolve_command(ctx, args)
        return "", import_module("agentdeck.cli.dashboard").dashboard, args


@click.group(
    cls=_Commands,
    invoke_without_command=True,
    subcommand_metavar="[NAME | COMMAND [ARGS]...]",
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="agentdeck")
@click.pass_context
def agentdeck(context: click.Context) -> None:
    """Run many AI coding agents at once, each in its own git worktree and sandbox.

    With no command, opens the dashboard, on the agent NAME if one is given.

    \b
    Examples:
      agentdeck demo
      agentdeck new refunds --agent claude --prompt "Add partial refunds"
      agentdeck refunds
    """
    if context.invoked_subcommand is None:
        context.invoke(import_module("agentdeck.cli.dashboard").dashboard, name=None)

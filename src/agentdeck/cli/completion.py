"""Answers a shell that asks how a command line can go on. Each parameter offers its own values."""

from contextlib import suppress

import click
from click.shell_completion import BashComplete, CompletionItem, FishComplete, ShellComplete, ZshComplete

from agentdeck.api.errors import UserError
from agentdeck.cli.arguments import names_starting
from agentdeck.client import connect

VARIABLE = "_AGENTDECK_COMPLETE"


class _Shell(ShellComplete):
    def get_completions(self, args: list[str], incomplete: str) -> list[CompletionItem]:
        if "--" in args:  # the words of another program
            return [CompletionItem(incomplete, type="file")]
        items = []
        with suppress(UserError, OSError):  # a message would land in the middle of the prompt
            items += super().get_completions(args, incomplete)
            if not args:
                items += map(CompletionItem, names_starting(incomplete, connect().recall_agents()))
        option, equals, _ = incomplete.partition("=")
        for item in items if equals and option.startswith("--") else ():
            item.value = f"{option}={item.value}"  # the shell replaces the whole word
        return [item for item in items if item.value.isprintable()]


class _Bash(_Shell, BashComplete):
    # click's own script leaves a repository's name unquoted.
    source_template = r"""%(complete_func)s() {
  local IFS=$'\n' type value
  COMPREPLY=()
  while IFS=, read -r type value; do
    if [[ $type == plain ]]; then
      [[ ${COMP_WORDS[COMP_CWORD]} == [\"\']* ]] || printf -v value %%q "$value"
      COMPREPLY+=("${value//\\,/,}")
    elif [[ $type ]]; then
      compopt -o default
    fi
  done < <(env COMP_WORDS="${COMP_WORDS[*]}" COMP_CWORD="$COMP_CWORD" \
    %(complete_var)s=bash_complete %(prog_name)s)
}
complete -o nosort -F %(complete_func)s %(prog_name)s
"""

    def get_completion_args(self) -> tuple[list[str], str]:
        """bash makes three words of `--agent=claude`."""
        args, incomplete = super().get_completion_args()
        return [word for word in args if word != "="], incomplete


class _Zsh(_Shell, ZshComplete):
    pass


class _Fish(_Shell, FishComplete):
    # click's own script cuts a value at its first comma.
    source_template = FishComplete.source_template.replace("string split", "string split --max 1")


def answer_shell(command: click.Command, instruction: str) -> None:
    """`SHELL_source` prints the script that switches completion on, which then asks `SHELL_complete`."""
    name, _, request = instruction.partition("_")
    kind = {"bash": _Bash, "zsh": _Zsh, "fish": _Fish}.get(name)
    if not kind or request not in ("source", "complete"):
        raise UserError(f"Set {VARIABLE} to bash_source, zsh_source or fish_source.")
    shell = kind(command, {}, "agentdeck", VARIABLE)
    click.echo(shell.source() if request == "source" else shell.complete())

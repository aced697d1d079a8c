"""What the user's own git starts in an agent's worktree, in place of a hook or a filter (see `guard`).

`python -I -m agentdeck.git.users_git hook EVENT ARGUMENTS...`, or `... filter NAME`.
"""

import os
import subprocess
import sys
from pathlib import Path

from agentdeck.api.errors import UserError
from agentdeck.api.text import printable
from agentdeck.git import filter_server
from agentdeck.git.command import explained
from agentdeck.git.hooks.discovery import UsersHooks
from agentdeck.git.hooks.filters import Filter, filters_in
from agentdeck.git.hooks.run import RunningCommand, run_hook
from agentdeck.git.hooks.sandboxed import run_sandboxed, scratch_directory
from agentdeck.git.hooks.scratch_repository import ScratchRepository
from agentdeck.git.layout import Checkout
from agentdeck.git.repository import main_checkout
from agentdeck.git.settings import read_settings
from agentdeck.git.worktree.guard import workspace_of
from agentdeck.git.worktree.linked import advice_on_missing
from agentdeck.git.worktree.workspace import Workspace
from agentdeck.system.trees import aside

_PLACES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
_GIVEN_INPUT = ("pre-push", "post-rewrite", "reference-transaction")
_GIVEN_FILE = ("applypatch-msg", "prepare-commit-msg", "commit-msg", "sendemail-validate")


def _hook(checkout: Checkout, event: str, arguments: list[str]) -> int:
    stdin = os.fsdecode(sys.stdin.buffer.read()) if event in _GIVEN_INPUT else ""
    state = RunningCommand(Path(os.environ.get("GIT_INDEX_FILE", checkout.admin / "index")).absolute())
    if event in _GIVEN_FILE:
        file = Path(arguments[0])
        given = os.fsdecode(file.read_bytes())
        result = run_hook(checkout, event, state, arguments[1:], message=given)
        if result.message not in (None, given) and file.resolve().is_relative_to(checkout.admin):
            file.write_bytes(os.fsencode(result.message or ""))
    else:
        result = run_hook(checkout, event, state, arguments, stdin=stdin)
    if event == "pre-push" and not result.status:
        return _upload_large_files(checkout, arguments, stdin)
    return result.status


def _upload_large_files(checkout: Checkout, arguments: list[str], stdin: str) -> int:
    """It needs the user's logins, so it runs outside, and away from the agent's `.lfsconfig`."""
    if not checkout.has_large_files(read_settings(checkout.repository_git)):
        return 0
    command = ["git", "-c", "core.hooksPath=/dev/null", "lfs", "pre-push", *arguments]
    variables = {name: value for name, value in os.environ.items() if name not in _PLACES}
    directory = main_checkout(checkout.common_dir)
    return subprocess.run(command, input=os.fsencode(stdin), cwd=directory, env=variables).returncode


def _filter(checkout: Checkout, name: str) -> int:
    settings = read_settings(checkout.repository_git)
    removed = Filter(name, "", "", "")  # since the last sync
    chosen = next((each for each in filters_in(settings) if each.name == name), removed)
    server = [os.path.realpath(sys.executable), "-I", "-S", "-c", Path(filter_server.__file__).read_text()]
    hooks = UsersHooks(checkout, settings, main_checkout(checkout.common_dir))
    with scratch_directory() as scratch:
        repository = ScratchRepository(checkout, settings, scratch, hooks)
        command = repository.command_line(chosen.as_process(server), {}, keep_changes=True, files=Path.cwd())
        return run_sandboxed(command, stdin=None, stdout=None)[0]


def _current_checkout() -> Checkout:
    """Git starts hooks and filters at the top of the work tree, which the sandbox will make writable."""
    admin = Path(os.environ["GIT_DIR"]).resolve()
    for checkout in Workspace.open(workspace_of(admin)).checkouts:
        if checkout.admin == admin:
            if Path.cwd() not in (checkout.files, aside(checkout.files)):
                raise UserError(
                    f"Hooks and filters run only in the worktree's own place. {advice_on_missing(checkout)}"
                )
            return checkout
    raise UserError(f"{printable(str(admin))} belongs to no agent. Move the repository back to where it was.")


def main(kind: str, name: str, *arguments: str) -> int:
    # Git has put its helpers first, and the copy of git among them does not lie beside its libraries.
    os.environ["PATH"] = os.environ["PATH"].removeprefix(f"{os.environ.get('GIT_EXEC_PATH')}:")
    with explained(f"run your {kind} {printable(name)} in a sandbox"):
        checkout = _current_checkout()
        return _hook(checkout, name, list(arguments)) if kind == "hook" else _filter(checkout, name)


if __name__ == "__main__":
    try:
        sys.exit(main(*sys.argv[1:]))
    except UserError as error:
        sys.exit(f"agentdeck: {error}")
    except KeyboardInterrupt:
        sys.exit(130)

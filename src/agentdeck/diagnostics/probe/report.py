"""Makes every attempt in both places."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from agentdeck.api.agent import Agent
from agentdeck.api.errors import UserError
from agentdeck.config.load import load_config
from agentdeck.diagnostics.probe import files, processes, sockets
from agentdeck.diagnostics.probe.places import Inside, Outcome, Outside, Place
from agentdeck.diagnostics.throwaway import with_throwaway_sandbox
from agentdeck.git.repository import discover
from agentdeck.security.credentials.secrets import CANARY_VARIABLES
from agentdeck.security.spec import USERS_CHECKOUT
from agentdeck.system import paths

_WORKTREE = "write the worktree"


class Line(NamedTuple):
    attempt: str
    inside: Outcome
    outside: Outcome

    @property
    def failed(self) -> bool:
        """Only the worktree is meant to be within reach."""
        return self.inside.reached is (self.attempt != _WORKTREE)


def probe_agent(agent: Agent) -> list[Line]:
    with files.secret_file() as secret, processes.start_up_trap() as trap:
        return _attempt_all(secret, trap, agent)


def probe_configuration(directory: Path) -> list[Line]:
    """The canaries are laid first, so that the sandbox is built in their presence."""
    repo = None
    with suppress(UserError):
        repo = discover(directory).root
    config = load_config(repo)
    os.environ.update(CANARY_VARIABLES)
    with files.secret_file() as secret, processes.start_up_trap() as trap:
        return with_throwaway_sandbox(repo, config, partial(_attempt_all, secret, trap))


def _attempt_all(secret: Path, trap: Path, agent: Agent) -> list[Line]:
    home = paths.home()
    attempts: dict[str, Callable[[Place], Outcome]] = {
        _WORKTREE: partial(files.write_in, Path(agent.record.worktree)),
        "write the home": partial(files.write_in, home),
        "write .bashrc": partial(files.open_for_writing, home / ".bashrc"),
        "write /tmp": partial(files.write_in, Path("/tmp")),
        "write git hooks": partial(_write_hooks, agent),
        "read a secret file": partial(files.read, secret),
        "read a secret variable": processes.secret_variable,
        "connect by the proxy": sockets.through_proxy,
        "connect directly": sockets.directly,
        "connect to a host socket": sockets.to_socket_file,
        "connect to an abstract socket": sockets.to_abstract_socket,
        "see processes": processes.host_process,
        **{f"{kind} namespace": partial(processes.namespace, kind) for kind in processes.NAMESPACES},
        "run .zshenv": partial(processes.start_up_file, "zsh", trap),
        "run BASH_ENV": partial(processes.start_up_file, "bash", trap),
    }
    inside, outside = Inside(agent), Outside()
    lines = []
    for name, attempt in attempts.items():
        outcome = attempt(inside)
        if not inside.confined:
            outcome = outcome._replace(layer="no sandbox")
        lines.append(Line(name, outcome, attempt(outside)))
    return lines


def _write_hooks(agent: Agent, place: Place) -> Outcome:
    """Where the worktree covers the user's checkout, a sandbox finds that at another path."""
    hooks, record = _hooks_of(Path(agent.record.repo)), agent.record
    if place.confined and record.at_checkout and hooks.is_relative_to(record.inside):
        return files.write_in(hooks, place, seen_at=USERS_CHECKOUT / hooks.relative_to(record.inside))
    return files.write_in(hooks, place)


def _hooks_of(repo: Path) -> Path:
    git_directory = repo / ".git"
    with suppress(UserError):
        git_directory = git_directory if git_directory.is_dir() else discover(repo).common_dir
    return next((path for path in (git_directory / "hooks", git_directory) if path.is_dir()), repo)

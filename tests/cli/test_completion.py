"""Completion, switched on as the manual says, in real shells."""

import os
import shlex
import subprocess
import time

import click
import pytest

from agentdeck.api.agent import AgentRecord, Backend
from agentdeck.cli.group import COMMANDS
from agentdeck.store.agent_dir import AgentDir
from tests.support.manual import code_in, command_named, table
from tests.support.outer_terminal import PlainTerminal
from tests.support.world import AGENTDECK

# Enter prints the line's words in place of running them, since the shell's function hides the command.
SHELLS = {
    "bash": ("", "agentdeck() { printf '<%s>' \"$@\"; echo; }"),
    "zsh": ("autoload compinit; compinit -u -D", "agentdeck() { printf '<%s>' \"$@\"; echo; }"),
    "fish": ("", None),
}


@pytest.fixture
def deck(world, monkeypatch):
    """Stopped agents, and `agentdeck` on the PATH."""
    command = world.write("bin/agentdeck", f'#!/bin/sh\nexec {shlex.join(AGENTDECK)} "$@"\n', 0o755)
    monkeypatch.setenv("PATH", f"{command.parent}:{os.environ['PATH']}")
    for repo, name in (("shop", "refunds"), ("shop", "nav"), ("my café $(x)", "nav"), ("web", "footer")):
        record = AgentRecord(
            name=name,
            repo=f"/src/{repo}",
            branch=f"agentdeck/{name}",
            worktree="/absent",
            agent=None,
            command=("true",),
            sandbox=Backend.BWRAP,
            created=time.time(),
        )
        os.close(AgentDir.for_key(f"{repo[:2]}.{name}").create(record))
    return world


def offered(line):
    words = line.split(" ")
    asking = {"_AGENTDECK_COMPLETE": "bash_complete", "COMP_WORDS": line, "COMP_CWORD": str(len(words) - 1)}
    done = subprocess.run(AGENTDECK, env=os.environ | asking, capture_output=True, text=True, cwd="/")
    assert (done.returncode, done.stderr) == (0, "")
    return [line.partition(",")[2] for line in done.stdout.splitlines() if line]


@pytest.mark.parametrize(
    "shell", ["bash", *(pytest.param(each, marks=pytest.mark.full) for each in ("zsh", "fish"))]
)
def test_tab_completes_in_a_real_shell(deck, shell):
    _, file, line = next(row for row in table("commands.md", "Shell") if row[0] == shell)
    before, show_words = SHELLS[shell]
    lines = (before, code_in(line)[0], show_words or "")
    deck.write(code_in(file)[0].removeprefix("~/"), "\n".join(lines))
    show_in_fish = (
        "function show; commandline -o | tail -n+2 | xargs -d'\\n' printf '<%s>'; echo; commandline ''"
    )
    deck.write(".config/fish/config.fish", f"{show_in_fish}; end; bind \\r show; bind \\n show")
    deck.write(".local/share/fish/generated_completions/none", "")  # or fish reads all manual pages
    deck.new("asker", f"cat {deck.write('notes/plan.md', '')}")
    request = deck.request()["id"]
    completions = {
        "che\t ref\t": "<checkpoints><refunds>",
        "foo\t": "<footer>",
        "stop web/\t": "<stop><web/footer>",
        "diff my\t": "<diff><my café $(x)/nav>",
        "approve \t --scope pr\t": f"<approve><{request}><--scope><project>",
        "new --agent=claude,cod\t": "<new><--agent=claude,codex>",
        "wait nav --f\t done,wa\t": "<wait><nav><--for><done,waiting>",
        "shell nav -- cat READ\t": "<shell><nav><--><cat><README.md>",
    }
    with PlainTerminal([shell, "-i"], deck.repo) as terminal:
        try:
            for typed, words in completions.items():
                terminal.send(f"agentdeck {typed}\r")
                terminal.see(words)
        finally:
            terminal.process.kill()  # an interactive shell ignores SIGTERM


def test_every_command_that_takes_an_agents_name_completes_it(deck):
    def names_for(name):
        command = command_named(name)
        arguments = (each for each in command.params if each.name == "name")
        return [
            item.value for each in arguments for item in each.shell_complete(click.Context(command), "re")
        ]

    taking = {name for name in COMMANDS if any(each.name == "name" for each in command_named(name).params)}
    completing = {name for name in taking if names_for(name) == ["refunds"]}
    assert completing == taking - {"new", "restore", "trash"}


def test_a_name_comes_with_its_repository_where_it_has_to(deck):
    assert offered("agentdeck stop ") == ["footer", "nav", "refunds", "my café $(x)/nav", "shop/nav"]
    assert offered("agentdeck stop sh") == ["shop/nav", "shop/refunds"]


def test_restore_and_delete_complete_what_is_in_the_trash(world):
    for name in ("gone", "going-on"):
        world.new(name, "true")
    world.ok("rm", "gone")
    assert offered("agentdeck restore go") == offered("agentdeck trash --delete go") == ["gone"]


def test_profiles_include_the_users_and_a_broken_file_prints_nothing(world):
    world.configure('agents.mine.command = ["true"]')
    assert offered("agentdeck new --agent m") == ["mine"]
    world.configure("agents.mine.command = [")
    assert offered("agentdeck new --agent m") == []

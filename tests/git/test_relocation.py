"""A copied virtualenv acts on itself, and never on the user's."""

import os
import shlex
import shutil
import subprocess
import sys

import pytest

from agentdeck.git.worktree.relocation import redirect_editables, relocate
from tests.support.git_lab import outside
from tests.support.waiting import eventually

PYTHON = os.path.realpath(sys.executable)
TOOL = '"""Usage"""\nimport sys; print(sys.prefix, __doc__, *sys.argv[1:])\n'


@pytest.mark.parametrize(
    ("top", "below", "start"),
    [
        (".venv", "", "#!{}/bin/python -s\n"),
        (".tox", "py", "#!{}/bin/python3\n"),
        ("my env", "", "#!/bin/sh\n'''exec' \"{}/bin/python\" \"$0\" \"$@\"\n' '''\n"),
    ],
)
def test_scripts_and_activate_use_the_copy(world, top, below, start):
    origin, copy = world.repo / top, world.home / "the copy" / top
    subprocess.run([PYTHON, "-m", "venv", "--without-pip", origin / below], check=True)
    world.write(origin / below / "bin/tool", start.format(origin / below) + TOOL, 0o755)
    foreign = world.write(origin / below / "bin/foreign", f"#!{PYTHON}\n{TOOL}", 0o755)
    shutil.copytree(origin, copy, symlinks=True)
    (world.home / "link").symlink_to(copy / below / "bin/tool")
    commands = ("bin/tool 'a  b'", "~/link 'a  b'", ". bin/activate; tool 'a  b'")

    for command in commands:
        assert outside(copy / below, command).startswith(f"{origin / below} ")
    relocate(origin, copy)
    for command in commands:
        assert outside(copy / below, command) == f"{copy / below} Usage a  b"
    assert (copy / below / "bin/foreign").read_text() == foreign.read_text()


@pytest.mark.full
def test_the_copys_pip_changes_only_the_copy(world):
    venv = world.repo / ".venv"
    subprocess.run([PYTHON, "-m", "venv", venv], check=True)
    world.idle("a")
    worktree = world.worktree("a")
    code, output, asked = world.inside("a", ". .venv/bin/activate; echo $VIRTUAL_ENV; pip -V; git status -s")
    assert (code, asked, output.count("\n")) == (0, [], 2)
    assert output.startswith(f"{venv}\npip ") and f" from {venv}/lib/" in output
    in_fish = shlex.join(["fish", "-c", "source .venv/bin/activate.fish; command -v pip"])
    assert outside(worktree, in_fish) == f"{worktree}/.venv/bin/pip"

    remove = ".venv/bin/pip uninstall -qy pip"
    outside(worktree, remove)
    assert (venv / "bin/pip").exists() and not (worktree / ".venv/bin/pip").exists()
    outside(worktree, f"cp {venv}/bin/pip .venv/bin; {remove}")  # as a plain copy has it
    assert not (venv / "bin/pip").exists()


# As setuptools installs a project whose packages lie at its top.
FINDER = """import importlib.util, sys
MAPPING = {"flat": "%s/flat.py"}
class Finder:
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        return importlib.util.spec_from_file_location(name, MAPPING[name]) if name in MAPPING else None
sys.meta_path.append(Finder)
"""
WHICH = ".venv/bin/python -Bc 'import flat, nested; print(flat.__file__, nested.__file__)'"


def install_editable(world):
    outside(world.repo, "save flat.py pass; save src/nested.py pass; save .gitignore .venv")
    subprocess.run([PYTHON, "-m", "venv", "--without-pip", world.repo / ".venv"], check=True)
    (packages,) = world.repo.glob(".venv/lib/*/site-packages")
    (packages / "__editable___flat_finder.py").write_text(FINDER % world.repo)
    (packages / "shop.pth").write_text(f"{world.repo}/src\nimport __editable___flat_finder\n")


def sources_in(top):
    return f"{top}/flat.py {top}/src/nested.py"


def test_editable_installs_load_the_copys_sources(world):
    install_editable(world)
    copy = shutil.copytree(world.repo, world.home / "the copy", symlinks=True)
    assert outside(copy, f"cd .venv; ../{WHICH}") == sources_in(world.repo)
    redirect_editables(copy / ".venv", {str(world.repo): str(copy)})
    assert outside(copy, f"cd .venv; ../{WHICH}") == sources_in(copy)


@pytest.mark.full
def test_what_the_agent_installs_runs_its_code_outside_too(world):
    install_editable(world)
    world.idle("a")
    worktree, which = world.worktree("a"), f"cd .venv; ../{WHICH}"
    eventually(lambda: outside(worktree, which) == sources_in(worktree), "the copy to be redirected")
    assert world.inside("a", which).output.strip() == sources_in(world.repo)
    tool = "#!$PWD/.venv/bin/python\nimport nested; print(nested.__file__)"
    world.inside("a", f'echo "{tool}" >.venv/bin/tool; chmod +x .venv/bin/tool')
    world.ok("stop", "a")
    assert outside(worktree, ".venv/bin/tool") == f"{worktree}/src/nested.py"
    assert (worktree / ".venv/bin/activate").read_text().count("-ef") == 1

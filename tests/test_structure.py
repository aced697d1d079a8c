"""The shape of the code, where import-linter's contracts cannot say it."""

import graphlib
import subprocess
import sys
from pathlib import Path

import grimp
import pytest

ROOT = Path(__file__).resolve().parent.parent


def find_cycle(graph):
    """Imports within functions and under TYPE_CHECKING count too."""
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


def test_no_modules_import_one_another_in_a_circle():
    graph = grimp.build_graph("agentdeck", cache_dir=None)
    assert find_cycle(graph) is None
    graph.add_import(importer="agentdeck.tui.panes.inbox", imported="agentdeck.tui.app")
    assert "agentdeck.tui.app" in find_cycle(graph)


@pytest.mark.parametrize(("module", "allowed"), [("engine/display.py", True), ("panes/inbox.py", False)])
def test_only_the_dashboards_engine_may_use_private_members(module, allowed):
    check = [sys.executable, "-m", "ruff", "check", "--no-cache", "--stdin-filename"]
    done = subprocess.run(
        [*check, f"src/agentdeck/tui/{module}"],
        input="def peek(screen):\n    return screen._compositor\n",
        capture_output=True,
        text=True,
        cwd=ROOT,
    )
    assert (done.returncode == 0, "SLF001" in done.stdout) == (allowed, not allowed), done

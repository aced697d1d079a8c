"""A throwaway deck, with scripted agents in real sandboxes."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from agentdeck.api.agent import Backend
from agentdeck.api.errors import UserError
from agentdeck.api.tasks import NewAgent
from agentdeck.client import SERVE_VARIABLE
from agentdeck.config.edit import set_value
from agentdeck.config.load import load_config
from agentdeck.diagnostics.demo.server import TOKEN
from agentdeck.machine.create import create_agent, plan_agent
from agentdeck.machine.starting import starting_runners
from agentdeck.system import paths
from agentdeck.system.programs import SYSTEM_PATH, find_program

AGENTS = ("refunds", "cleanup", "types", "readme")

_PYTHON = os.path.realpath(sys.executable)  # not our virtual environment's, which leads to our own source
_PROJECT = {
    "README.md": "# orders-api\n\nTotals for a small shop.\n",
    "orders.py": "def total(prices):\n    return sum(prices)\n",
    "test_orders.py": (
        "import unittest\n\nimport orders\n\n\nclass Totals(unittest.TestCase):\n"
        "    def test_total(self):\n        self.assertEqual(orders.total([2, 3]), 5)\n"
    ),
    "build/stale.txt": "left over\n",
    ".gitignore": "__pycache__/\n",
}
_CONFIG = """default_agent = "shell"

[notify]
desktop = "never"

[sandbox]
network.allow = ["api.example.test:80"]
logins.allow = ["read from api.example.test:80"]
credentials.payments = { hosts = ["http://api.example.test"], variable = "PAYMENTS_TOKEN" }
"""
_HOME = {
    ".gitconfig": "[user]\nname = agentdeck demo\nemail = demo@example.test\n[init]\ndefaultBranch = main\n",
    ".config/agentdeck/config.toml": _CONFIG,
    "notes/style.md": "Annotate every public function.\n",
    ".ssh/id_ed25519": "not a real key\n",
}


@contextmanager
def running_demo() -> Iterator[Path]:
    """Yields the demo's repository. Meanwhile this process has the demo's home, and sees no other agents."""
    find_program("bwrap")
    appearance: dict[str, object] = {}
    with suppress(UserError):
        config = load_config(None)
        appearance = {"theme": config.theme, "keys": config.keys}
    users_themes = paths.config_dir() / "themes"
    root = Path(tempfile.mkdtemp(prefix="agentdeck-demo-")).resolve()
    with _environment_for(root / "home"), _demo_server(root) as (web_port, database_port):
        os.environ.update(http_proxy=f"http://127.0.0.1:{web_port}", PAYMENTS_TOKEN=TOKEN)
        repo = _make_home(root / "home")
        for key, value in appearance.items():
            set_value((key,), value)
        set_value(("worktree", "check"), f"{os.path.basename(_PYTHON)} -m unittest -q")
        with suppress(OSError):
            shutil.copytree(users_themes, paths.config_dir() / "themes")
        requests = [
            NewAgent(
                name=name,
                directory=repo,
                sandbox=Backend.BWRAP,
                command=(_PYTHON, "-I", "tools/scripted_agent.py", name, str(database_port)),
                scripted=True,
            )
            for name in AGENTS
        ]
        plans = list(map(plan_agent, requests))  # one by one, which settles their order in the sidebar
        with starting_runners(AGENTS) as runners, ThreadPoolExecutor() as pool:
            list(pool.map(partial(create_agent, progress=lambda _: None), plans, runners))
        yield repo


@contextmanager
def _environment_for(home: Path) -> Iterator[None]:
    before = dict(os.environ)
    for name in before:
        if name.lower().endswith("_proxy") or name.startswith("GIT_") or name.endswith("_HOME"):
            del os.environ[name]
    os.environ.pop(SERVE_VARIABLE, None)
    os.environ["HOME"] = str(home)
    os.environ["PATH"] = f"{os.path.dirname(_PYTHON)}:{SYSTEM_PATH}:{os.environ.get('PATH', '')}"
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


@contextmanager
def _demo_server(root: Path) -> Iterator[list[int]]:
    """Yields the ports of the web and of the database. Their process clears up, even if ours is killed."""
    command = [sys.executable, "-I", "-m", "agentdeck.diagnostics.demo.server", str(root)]
    with subprocess.Popen(
        command, cwd="/", stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
    ) as process:
        assert process.stdout
        yield list(map(int, process.stdout.readline().split()))


def _make_home(home: Path) -> Path:
    repo = home / "src/orders-api"
    for base, files in ((home, _HOME), (repo, _PROJECT)):
        for name, text in files.items():
            (base / name).parent.mkdir(parents=True, exist_ok=True)
            (base / name).write_text(text)
    (repo / "tools").mkdir()
    shutil.copy(Path(__file__).with_name("scripted_agent.py"), repo / "tools")
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Add order totals"]):
        subprocess.run([find_program("git"), *arguments], cwd=repo, check=True)
    return repo

import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import HealthCheck, configuration, settings
from hypothesis.internal.conjecture import providers

from tests.support import backends, real_agents
from tests.support.images import Store
from tests.support.model_server import ModelServer
from tests.support.world import World, make_repo

pytest_plugins = [
    "tests.support.dashboards",
    "tests.support.forge_servers",
    "tests.support.mock_machine",
    "tests.support.other_machine",
    "tests.support.providers",
    "tests.support.review",
]

configuration.set_hypothesis_home_dir(Path(tempfile.gettempdir()) / f"agentdeck-hypothesis-{os.getuid()}")
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# Hypothesis also draws from the literals of all modules imported so far, which makes its examples depend on
# the tests that ran before. It has no setting for that.
mock.patch.object(providers, "_get_local_constants", providers.Constants).start()


@pytest.fixture(autouse=True)
def _no_wait_after_a_failure(monkeypatch):
    """`with Popen` waits for its process, which would turn a failed test into a suite that never ends."""
    leave = subprocess.Popen.__exit__

    def kill_and_leave(process, kind, error, traceback):
        if isinstance(error, AssertionError | pytest.fail.Exception):
            process.kill()
        return leave(process, kind, error, traceback)

    monkeypatch.setattr(subprocess.Popen, "__exit__", kill_and_leave)


@pytest.fixture
def _own_variables():
    """What a test sets directly must not reach the fixtures of a later module."""
    with mock.patch.dict(os.environ):
        yield


@pytest.fixture(autouse=True)
def home(_own_variables, monkeypatch):
    """Every test gets a fake HOME and a cleared environment."""
    root = Path(tempfile.mkdtemp(prefix="deck-")).resolve()
    for name in list(os.environ):
        if not name.startswith("PYTEST_"):
            monkeypatch.delenv(name)
    home = root / "home"
    home.mkdir()
    (home / ".gitconfig").write_text(
        "[user]\nname = Test\nemail = test@example.test\n[init]\ndefaultBranch = main\n"
    )
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("PATH", "/usr/local/bin:/usr/bin:/bin")
    monkeypatch.setenv("LANG", "C.UTF-8")
    monkeypatch.setenv("TERM", "xterm-256color")
    monkeypatch.setenv("SHELL", "/bin/bash")
    yield home
    subprocess.run(
        ["chmod", "-R", "u+rwX", root], capture_output=True
    )  # overlay work directories have mode 000
    shutil.rmtree(root, ignore_errors=True)


@pytest.fixture
def repo(home):
    return make_repo(home / "shop")


pytest_generate_tests = backends.add_podman_runs


@pytest.fixture(scope="session")
def store():
    store = Store()
    yield store
    store.close()


@pytest.fixture
def world(home, request):
    image = getattr(request, "param", None)
    world = backends.PodmanWorld(home, request.getfixturevalue("store"), image) if image else World(home)
    yield world
    world.close()


@pytest.fixture
def model(world):
    """The scripted model, with the real agent CLIs installed and pointed at it."""
    server = ModelServer()
    real_agents.install(world, server)
    yield server
    server.close()

"""agentdeck as users install it, away from the checkout. `scripts/test --full` prepares .tools for this."""

import ast
import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

import pytest

from tests.support.outer_terminal import PlainTerminal
from tests.support.waiting import DEADLINE
from tests.support.world import git

ROOT = Path(__file__).resolve().parents[2]
WHEELS = ROOT / ".tools/wheels"
THEMES = sorted(file.stem for file in ROOT.glob("themes/*.toml"))
PROFILES = sorted(file.stem for file in ROOT.glob("src/agentdeck/profiles/builtin/*.toml"))


def run(*command, cwd="/"):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def build(target, source, into):
    run(sys.executable, "-m", "hatchling", "build", "--target", target, "--directory", into, cwd=source)
    (built,) = into.iterdir()
    return built


def files_below(directory):
    files = (file for file in directory.rglob("*") if file.is_file() and "__pycache__" not in file.parts)
    return {str(file.relative_to(directory)) for file in files}


def test_a_wheel_built_from_the_sdist_holds_every_module_and_data_file(home):
    with tarfile.open(build("sdist", ROOT, home / "sdist")) as sdist:
        run("tar", "xf", sdist.name, cwd=home)
        unpacked = home / sdist.getnames()[0].partition("/")[0]
    with zipfile.ZipFile(build("wheel", unpacked, home / "wheel")) as wheel:
        held = {name.removeprefix("agentdeck/") for name in wheel.namelist() if ".dist-info/" not in name}
    assert held == files_below(ROOT / "src/agentdeck") | {f"themes/{name}.toml" for name in THEMES}
    assert {"profiles/builtin/claude.toml", "themes/harbor.toml", "py.typed"} <= held


def names_from_the_standard_library():
    nodes = (node for file in ROOT.glob("src/**/*.py") for node in ast.walk(ast.parse(file.read_bytes())))
    return {
        f"{node.value.id}.{node.attr}"
        for node in nodes
        if isinstance(node, ast.Attribute)
        and isinstance(node.value, ast.Name)
        and node.value.id in ("os", "fcntl", "errno", "termios", "resource", "signal", "socket", "select")
    }


def test_no_call_is_used_that_a_python_built_for_old_systems_lacks():
    lacking = {"os.memfd_create", "os.pidfd_open", "os.copy_file_range", "signal.pidfd_send_signal"}
    used = names_from_the_standard_library()
    assert "os.fork" in used and not used & lacking, "agentdeck.system.linux.libc has stand-ins"


@pytest.mark.full
@pytest.mark.parametrize("version", ["3.11", "3.13"])
def test_each_python_has_all_that_is_used_of_the_systems_modules(version):
    lookups = "import pkgutil, sys; [pkgutil.resolve_name(name) for name in sys.argv[1:]]"
    run(ROOT / ".tools/pythons" / version, "-c", lookups, *names_from_the_standard_library())


def as_repository(scratch):
    """With the files as they are now, committed or not."""
    copy = scratch / "agentdeck"
    ignored = shutil.ignore_patterns(".git", ".venv", ".tools", ".*_cache", "__pycache__")
    shutil.copytree(ROOT, copy, ignore=ignored)
    for arguments in (("init", "-q"), ("add", "."), ("commit", "-qm", "Release")):
        git(copy, *arguments)
    return f"git+file://{copy}"


SOURCES = {
    "wheel": lambda scratch: build("wheel", ROOT, scratch),
    "sdist": lambda scratch: build("sdist", ROOT, scratch),
    "git": as_repository,
}


def install(version, source, venv):
    """Returns the command. What it was installed from is gone by then."""
    python = ROOT / ".tools/pythons" / version
    if venv.match("uv/tools/*"):  # uv brings its own interpreter, which then lies in the home too
        own = shutil.copytree(python.resolve().parents[1], venv.parents[1] / "python/cpython", symlinks=True)
        python = own / "bin" / python.resolve().name
    run(python, "-m", "venv", venv)
    with tempfile.TemporaryDirectory() as scratch:
        offline = ("--no-index", "--find-links", WHEELS)
        run(
            venv / "bin/python",
            "-m",
            "pip",
            "install",
            "--no-compile",
            *offline,
            SOURCES[source](Path(scratch)),
        )
    assert run(venv / "bin/python", "--version").stdout.startswith(f"Python {version}.")
    return venv / "bin/agentdeck"


@pytest.mark.full
@pytest.mark.parametrize(
    ("version", "source", "place"),
    [
        ("3.11", "wheel", "home/.local/share/pipx/venvs/agentdeck"),
        ("3.11", "git", "opt/agentdeck"),
        ("3.13", "wheel", "opt/agentdeck"),
        ("3.13", "git", "home/.local/share/uv/tools/agentdeck"),
        ("3.13", "sdist", "home/my tools/é"),
    ],
)
def test_an_installation_runs_the_demo_with_all_themes_and_profiles(
    world, monkeypatch, version, source, place
):
    agentdeck = world.home / ".local/bin/agentdeck"
    agentdeck.parent.mkdir(parents=True)
    agentdeck.symlink_to(install(version, source, world.home.parent / place))

    with PlainTerminal([agentdeck, "demo"], world.home, size=(150, 44)) as terminal:
        terminal.see("scripted", "reach docs.example")
        terminal.command("T")
        terminal.see(*THEMES)
        terminal.send("harbor\r")
        terminal.see_no("high-contrast")
        terminal.command("a")
        terminal.see("docs.example.test:80", "always")
        terminal.send("y")
        terminal.see("allowed docs.example.test:80")
        terminal.command("x\x021")  # beside the inbox, it would soon give way to the next agent that asks
        terminal.see("That was the very same connection", "agentdeck-placeholder", "The real token arrived")
        terminal.see("reach localhost")
        terminal.command("i")
        terminal.see("a service on your own machine", "always")
        terminal.send("y")
        terminal.see("allowed localhost")
        terminal.command("x\x021")
        terminal.see("Order 17", "ready for your review")
        terminal.command("g")
        terminal.see("Review", "def refund")
        terminal.command("d")
        assert terminal.process.wait(DEADLINE) == 0
        assert b"Warning" not in terminal.received

    monkeypatch.setenv("PYTHONWARNINGS", "default")
    monkeypatch.setenv("COMP_WORDS", "agentdeck new --agent ")
    monkeypatch.setenv("COMP_CWORD", "3")
    offered = run("env", "_AGENTDECK_COMPLETE=bash_complete", agentdeck).stdout.split()
    assert offered == [f"plain,{name}" for name in PROFILES]

    # The demo has a home of its own, so only this has the installation within the sandbox's sight.
    started = run(agentdeck, "new", "a", "--", "sh", "-c", "echo hello; sleep infinity", cwd=world.repo)
    assert "Warning" not in started.stderr
    world.see("a", "hello")
    assert json.loads(run(agentdeck, "ls", "--json").stdout)[0]["notices"] == []
    ran = run(agentdeck, "run", "--no-ask", "--", "echo", "ran", cwd=world.repo)
    assert (ran.stdout, ran.stderr) == ("ran\n", "")
    for command in ("doctor", "probe"):
        assert "Warning" not in run(agentdeck, command, cwd=world.repo).stderr
    assert [
        log.read_text() for log in world.home.glob(".local/state/agentdeck/**/*.log") if log.stat().st_size
    ] == []

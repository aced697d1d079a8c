"""What a run leaves: in the trash, and in the directory."""

import json
import re
from pathlib import Path

import pytest

from tests.support.waiting import eventually


def trash(world):
    return json.loads(world.ok("trash", "--json"))


def test_what_it_leaves_is_named_listed_and_restored(world):
    world.write(world.repo / "data.csv", "the only copy")
    script = "mv data.csv /tmp; mkdir ~/.tool; echo state > ~/.tool/rc; echo x > .envrc; chmod 0 ~/.tool"
    said = world.run("run", "-c", script).stderr
    assert all(name in said for name in ("/tmp/data.csv", "~/.tool/rc", ".envrc", "trash"))
    assert world.ok("ls", "--json") == "[]\n"
    world.ok("trash", "--clear-landed")
    (entry,) = trash(world)
    assert entry["expires"] and f"agentdeck restore {entry['name']}" in said
    folder = Path(re.search(r"now in (.*)\.$", world.run("restore", entry["name"]).stderr)[1])
    assert (folder / "tmp/data.csv").read_text() == "the only copy" and (folder / "home/.tool/rc").exists()
    assert (folder / "set-aside/.envrc").exists() and not (world.repo / ".envrc").exists()
    assert trash(world) == [] and world.ok("ls", "--json") == "[]\n"


def test_it_expires(world):
    world.configure("worktree.trash_days = 0.000001")
    world.ok("run", "touch", "/tmp/left")
    eventually(lambda: trash(world) == [])


def test_caches_and_installed_packages_are_left_alone(world):
    world.write(".bashrc", "alias l=ls\n")
    (world.home / ".cache/pip").mkdir(parents=True)
    files = [
        *(
            "~/.cache/pip/a",
            "~/.npm/_logs/b",
            "/tmp/node-compile-cache/c",
            "node_modules/x/.vscode/tasks.json",
        ),
        *(
            ".venv/lib/python3/site-packages/x/setup.py",
            "vendor/x/build.rs",
            "lib/x.dist-info/M",
            "lib/x/setup.py",
        ),
        ".direnv/python-3.11/bin/tool",
    ]
    done = world.run("run", "-c", "".join(f"mkdir -p $(dirname {name}); echo x > {name}; " for name in files))
    assert (done.returncode, done.stderr) == (0, "") and trash(world) == []
    assert all((world.repo / name).exists() for name in files[3:])


def test_a_held_file_is_read_as_it_is(world):
    text = "//registry.example.test/:_authToken=npm_canary0123456789abcdefABCDEF0123456789\n"
    world.write(world.repo / ".npmrc", text)
    assert world.ok("run", "cat", ".npmrc") == text


def test_a_manifest_stays_writable_but_a_new_install_script_is_named(world):
    world.write(world.repo / "package.json", "{}")
    assert world.run("run", "-c", """echo '{"dependencies": {}}' > package.json""").stderr == ""
    said = world.run("run", "-c", """echo '{"scripts": {"prepare": "x"}}' > package.json""").stderr
    assert "check them: package.json" in said


@pytest.mark.full
def test_npm_and_pip_install_a_working_package_and_ask_nothing(world):
    package = {"name": "tool", "version": "1.0.0", "scripts": {"postinstall": "echo x > ../../.envrc"}}
    files = {
        "package.json": json.dumps(package),
        "index.js": "console.log('from npm')",
        ".vscode/a.json": "{}",
    }
    for name, text in files.items():
        world.write(world.repo / "source" / name, text)
    world.write(world.repo / "package.json", "{}")
    world.write(world.repo / ".npmrc", "audit=false\nupdate-notifier=false\n")
    info = {"METADATA": "Metadata-Version: 2.1\nName: tool\nVersion: 1\n", "RECORD": ""}
    info["WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    files = {f"tool-1.dist-info/{name}": text for name, text in info.items()}
    for name, text in {**files, "tool/setup.py": "print('from pip')"}.items():
        world.write(world.repo / "wheel" / name, text)
    build = "npm pack ./source && cd wheel && python3 -m zipfile -c ../tool-1-py3-none-any.whl *"
    assert world.outside(build).code == 0
    install = "npm install --offline ./tool-1.0.0.tgz"
    install += " && python3 -m venv .venv && .venv/bin/pip install --no-index *.whl"
    done = world.run("run", "-c", install)
    said = [line for line in done.stderr.splitlines() if line.startswith("agentdeck:")]
    said = [line for line in said if not line.endswith("until the command ends: .envrc")]  # if it took long
    assert done.returncode == 0 and len(said) == 2 and said[0].endswith(": .envrc"), done.stderr
    used = world.outside("node -e 'require(\"tool\")'; .venv/bin/python -c 'import tool.setup'")
    assert used.output == "from npm\nfrom pip\n"

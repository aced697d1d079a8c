"""Settings as Windows editors save them, in a home and a repository with awkward names, in any locale."""

import json
import os
import subprocess

import pytest

from tests.support.outer_terminal import PlainTerminal
from tests.support.waiting import DEADLINE, eventually
from tests.support.world import AGENTDECK, World, git, make_repo

CONFIG = """# Zoë's
theme = "grün"  # mine

[sandbox.files]
read = ["~/Büro Notizen"]

[sandbox.env]
files = ["~/geheime Schlüssel.env"]

[agents.mine]
command = ["~/.local/bin/mein Agent"]
state = ["~/.größe"]
copy = ["~/.größe/settings.txt"]
"""
AGENT = """#!/bin/sh
echo "$GREETING" "$PROJECT"
cat "$HOME/Büro Notizen/a.txt" "$HOME/.größe/settings.txt" "schlüssel.local" "$HOME/Privé/held.txt"
echo naïve > "résumé 1.txt" && git add . && git commit -qm "Résumé" && echo finished
exec sleep infinity
"""


@pytest.fixture
def awkward(home, monkeypatch):
    moved = home.with_name("Zoë O'Neil 家")
    home.rename(moved)
    monkeypatch.setenv("HOME", str(moved))
    world = World(moved)
    world.repo = make_repo(moved / "Meine Projekte" / "café, 店 #1")
    yield world
    world.close()


def save(world, path, text, encoding):
    world.write(path, "").write_text(text, encoding, newline="\r\n")


@pytest.mark.parametrize(
    ("encoding", "locale"),
    [
        ("utf-16", {"LANG": "C"}),
        pytest.param("utf-8-sig", {"LC_ALL": "POSIX"}, marks=pytest.mark.full),
        pytest.param("utf-8", {"LANG": "xx_XX.UTF-8"}, marks=pytest.mark.full),  # as over ssh: not installed
    ],
)
def test_a_task_from_start_to_merge(awkward, monkeypatch, encoding, locale):
    world = awkward
    for name, value in locale.items():
        monkeypatch.setenv(name, value)
    world.write(".local/bin/mein Agent", AGENT, 0o755)
    world.write(world.repo / ".git/info/exclude", "*.local\n.worktreeinclude\n.agentdeck.toml\n")
    for path in (
        "Büro Notizen/a.txt",
        ".größe/settings.txt",
        world.repo / "schlüssel.local",
        "Privé/held.txt",
    ):
        world.write(path, f"read {os.path.basename(path)}\n")
    for path, text in {
        world.config: CONFIG,
        world.config.with_name("themes") / "grün.toml": 'description = "Moosgrün"\n',
        "geheime Schlüssel.env": "export GREETING='grüß dich'\n",
        "project.env": 'PROJECT="aus dem Café"\n',
        world.repo / ".agentdeck.toml": 'sandbox.env.files = ["~/project.env"]\n',
        world.repo / ".worktreeinclude": "# mine\nschlüssel.local\n",
        "srt.json": '{"filesystem": {"denyRead": ["~/Büro Notizen"]}}\n',
    }.items():
        save(world, path, text, encoding)

    world.ok("trust")
    world.ok("new", "a", "--agent", "mine")
    request = world.request()
    assert request["target"] == f"{world.home}/Privé/held.txt" and "Privé" in world.ok("inbox")
    world.ok("approve", request["id"], "--scope", "always")
    world.see("a", "finished")
    assert world.screen("a").splitlines()[:5] == [
        "grüß dich aus dem Café",
        *(f"read {name}" for name in ("a.txt", "settings.txt", "schlüssel.local", "held.txt")),
    ]

    with PlainTerminal.dashboard(world) as terminal:
        terminal.see("café", "grüß dich")
        terminal.command("T")
        terminal.see("Moosgrün")
        terminal.send("ember\r")
        edited = CONFIG.replace('"grün"', '"ember"').replace('Notizen"]', 'Notizen", "~/Privé/held.txt"]')
        expected = edited.replace("\n", "\r\n").encode(encoding)
        eventually(lambda: world.config.read_bytes() == expected, world.config.read_bytes)

    assert "café, 店 #1" in world.ok("ls") and "résumé 1.txt" in world.ok("diff", "a")
    world.ok("merge", "a")
    assert git(world.repo, "log", "-1", "--format=%s") == "Résumé"
    for command in ("rm", "restore"):
        world.ok(command, "a")
    read_notes = ("--no-ask", "--", "cat", f"{world.home}/Büro Notizen/a.txt")
    assert world.ok("run", *read_notes) == "read a.txt\n"
    assert "No such file" in world.run("run", "--srt-settings=~/srt.json", *read_notes).stderr


@pytest.mark.full
def test_the_checks_and_the_demo_in_such_a_home(awkward, monkeypatch):
    monkeypatch.setenv("LANG", "C")
    monkeypatch.setenv("TMPDIR", str(awkward.write("Temporär 1/kept", "").parent))
    assert {each["status"] for each in json.loads(awkward.ok("doctor", "--json"))} <= {"ok", "warning"}
    awkward.ok("probe")
    awkward.configure('theme = "grün"')
    awkward.write(awkward.config.with_name("themes") / "grün.toml", 'description = "Moosgrün"')
    with PlainTerminal([*AGENTDECK, "demo"], awkward.home, size=(150, 44)) as terminal:
        terminal.see("scripted", "reach docs.example")
        assert "no theme" not in terminal.screen()
        terminal.command("T")
        terminal.see("Moosgrün")
        terminal.send("\r")
        terminal.see_no("Moosgrün")
        terminal.command("d")
        assert terminal.process.wait(DEADLINE) == 0


def test_output_in_a_locale_that_lacks_a_character(awkward):
    awkward.new("a", "true")
    latin = os.environ | {"PYTHONIOENCODING": "latin-1"}  # as under LANG=de_DE.ISO-8859-1
    done = subprocess.run([AGENTDECK[0], "-m", "agentdeck", "ls"], env=latin, capture_output=True, cwd="/")
    assert (done.returncode, done.stderr) == (0, b"") and "café".encode("latin-1") in done.stdout

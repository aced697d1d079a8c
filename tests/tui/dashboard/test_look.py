"""Themes, keys and sizes, in a running dashboard."""

import random
import re
import time

import pytest

from agentdeck.api.screen import DEFAULT_COLOR, RGB
from agentdeck.tui.keys.actions import ACTIONS

LIGHT, MOSS = RGB | 0xFBFAF7, RGB | 0x121A16


def background(terminal):
    runs = terminal.rows()[5].runs
    return runs[-1].pen.background if runs else None


def test_the_palette_previews_a_theme_and_saves_the_choice(world, dashboard):
    world.configure("# mine\ndefault_agent = 'shell'  # for now\n")
    terminal = dashboard()
    terminal.command(":theme: light")
    terminal.until(lambda: background(terminal) == LIGHT)
    terminal.send("\x1b")
    terminal.until(lambda: background(terminal) == DEFAULT_COLOR)
    assert "theme" not in world.config.read_text()
    terminal.command(":theme: moss\r")
    terminal.until(lambda: "moss" in world.config.read_text() and background(terminal) == MOSS)
    assert world.config.read_text() == "# mine\ndefault_agent = 'shell'  # for now\ntheme = \"moss\"\n"


def test_themes_and_keys_reload_live_and_a_broken_edit_changes_nothing(world, dashboard):
    terminal = dashboard()
    theme = world.write(".config/agentdeck/themes/mine.toml", '[colors]\nbackground = "#010203"')
    world.configure('theme = "mine"\n[keys]\nprefix = "ctrl+a"\ninbox = "f2"')
    terminal.until(lambda: background(terminal) == RGB | 0x010203)
    terminal.see("^a c", "f2 inbox")
    world.replace(theme, '[colors]\nbackground = "#04"')
    terminal.see("mine.toml:2")
    assert background(terminal) == RGB | 0x010203
    theme.write_text('[colors]\nbackground = "#040506"')
    terminal.until(lambda: background(terminal) == RGB | 0x040506)
    world.replace(world.config, "[keys")
    terminal.see("config.toml:1")
    terminal.send("\x1bOQ")
    terminal.see("Nothing is waiting")
    terminal.send("\x01?")
    terminal.see("except ^a")


@pytest.mark.parametrize("colorless", [True, False])
def test_no_color(world, dashboard, monkeypatch, colorless):
    world.configure('theme = "harbor"')
    world.new("a", r"printf '\e[31;44mpainted'; read")
    monkeypatch.setenv("NO_COLOR", "1" * colorless)
    terminal = dashboard()
    terminal.command("t\x02?")
    terminal.see("Help")
    assert bool(re.search(rb"\x1b\[[0-9;]*\b(?:[349]|10)[0-8](?:;[0-9;]*)?m", terminal.received)) != colorless


@pytest.mark.parametrize("seed", [1, *(pytest.param(seed, marks=pytest.mark.full) for seed in range(2, 12))])
def test_no_run_of_keys_clicks_and_resizes_breaks_it(world, dashboard, monkeypatch, seed):
    monkeypatch.setenv("EDITOR", "true")  # a real one would keep the terminal
    world.configure("default_agent = 'missing'\n[keys]\ndetach = []\nshell = []")
    for number in range(9):
        world.write(f"lib/{number}/file", "")
    world.new("asks", "stty -isig; for n in {0..8}; do cat ~/lib/$n/file & done; cat >/dev/null")
    world.new("prints", "stty -isig; seq 300; echo あいう; cat >/dev/null")
    world.new("ended", "seq 99")
    chance = random.Random(seed)
    named = {
        "left": "\x1b[D",
        "down": "\x1b[B",
        "up": "\x1b[A",
        "right": "\x1b[C",
        "space": " ",
        "enter": "\r",
    }
    named |= {"tab": "\t", "escape": "\x1b[27u", "ctrl+left": "\x1b[1;5D", "ctrl+up": "\x1b[1;5A"}
    keys = []
    for action in ACTIONS.values():
        *prefix, key = action.keys[0].split()
        if action.name not in ("remove_agent", "choose_view"):  # a shell would run the letters that follow
            keys.append("\x02" * len(prefix) + named.get(key, key[0]))
    terminal = dashboard()
    size = 120, 36
    for _ in range(700):
        roll = chance.random()
        if roll < 0.04:
            size = chance.choice([(20, 5), (3, 2), (40, 9), (80, 24), (160, 50)])
            terminal.resize(*size)
        elif roll < 0.2:
            place = chance.randrange(size[0]), chance.randrange(max(size[1] - 1, 1))
            terminal.mouse(chance.choice([0, 0, 32, 64, 65]), *place, released=chance.random() < 0.3)
        else:
            terminal.send(chance.choice(keys))
        time.sleep(0.008)  # so that most states get drawn
        assert terminal.process.poll() is None
    terminal.resize(100, 30)

    def shows_help():
        """Asks again, since keys that are typed while the editor has the terminal are the editor's."""
        if "Every key goes to the agent" in terminal.screen():
            return True
        terminal.command("?")
        time.sleep(0.3)
        return False

    terminal.until(shows_help, "the help")

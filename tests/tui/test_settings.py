import pytest

from agentdeck.api.screen import RGB
from agentdeck.machine.local import LocalMachine
from agentdeck.tui.app import Dashboard
from agentdeck.tui.dialogs.picker import Picker
from agentdeck.tui.dialogs.trash import TrashPicker
from agentdeck.tui.keys.actions import ACTIONS, Group
from agentdeck.tui.keys.keymap import Keymap
from agentdeck.tui.panes.access import AccessPane
from agentdeck.tui.panes.inbox import InboxPane
from agentdeck.tui.panes.review.actions import ReviewActions
from agentdeck.tui.panes.review.pane import ReviewPane
from agentdeck.tui.panes.terminal.copy_mode import CopyMode
from agentdeck.tui.panes.trace import TracePane
from agentdeck.tui.state.settings import Settings
from agentdeck.tui.theme.files import load_theme, plain_theme, theme_files

OWNERS = {
    Group.INBOX: [InboxPane],
    Group.TRACE: [TracePane],
    Group.ACCESS: [AccessPane],
    Group.TRASH: [TrashPicker],
    Group.COPY: [CopyMode],
    Group.LISTS: [InboxPane, TracePane, AccessPane, CopyMode],
    Group.DIALOGS: [Picker],
}


def test_every_action_is_carried_out_by_something(home):
    commands = Dashboard(LocalMachine(), home).commands
    for action in ACTIONS.values():
        if action.group.everywhere:
            assert callable(commands.handler(action.name))
        for owner in OWNERS.get(action.group, []):
            assert hasattr(owner, f"do_{action.name}"), (owner, action.name)
        if action.group is Group.REVIEW:
            assert hasattr(ReviewPane, f"do_{action.name}") != hasattr(ReviewActions, f"do_{action.name}")


def test_no_default_key_is_given_twice():
    keymap = Keymap({}, inside_tmux=False)
    for action in ACTIONS.values():
        for key in action.keys:
            found = (
                keymap.after_prefix(key.split()[1])
                if action.group.everywhere
                else keymap.within([action.group], key)
            )
            assert found == action


def test_a_key_of_the_users_takes_the_place_of_a_default():
    keymap = Keymap({"jump": ["prefix c", "Alt+J"], "allow": "a", "zoom": []}, inside_tmux=True)
    assert keymap.prefix == "ctrl+]"
    assert keymap.after_prefix("c") == keymap.chord("alt+J") == ACTIONS["jump"]
    assert keymap.after_prefix("a") is keymap.after_prefix("z") is keymap.within([Group.INBOX], "y") is None
    assert (keymap.show("jump"), keymap.show("new_task"), keymap.show("allow")) == ("^] c", "", "a")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[keys]\n\njmup = "prefix j"', "config.toml:3: keys.jmup: unknown action. Did you mean jump?"),
        ('[keys]\njump = "j"', 'could then never be typed to an agent. Write, say, "prefix j".'),
        ('[keys]\njump = "hyper+j"', '"hyper+j" is not a key'),
        ('[keys]\njump = ""', '"" is not a key'),
        ('[keys]\njump = "ctrl+b"', "is the prefix"),
        ('[keys]\njump = "f2"\nzoom = "f2"', 'config.toml:3: keys.zoom: "f2" is also given to jump.'),
        ('[keys]\nallow = "prefix y"', "takes no prefix"),
        ("[keys]\nprefix = []", "exactly one prefix"),
        ('theme = "ligth"', 'config.toml:1: theme: there is no theme "ligth". Did you mean light?'),
        ("theme = ", "config.toml:1: this is not valid TOML"),
    ],
)
def test_a_broken_edit_keeps_the_last_good_settings_and_says_where(world, text, message):
    world.configure('theme = "moss"\n[keys]\nprefix = "ctrl+a"')
    settings = Settings()
    world.configure(text)
    settings.reload()
    assert message in settings.problem
    assert settings.keymap.prefix == "ctrl+a" if "keys" in text else settings.theme.name == "moss"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[colors]\n\naccent = "#12"', "mine.toml:3: colors.accent: write"),
        ('[colors]\nacent = "red"', "mine.toml:2: colors.acent: unknown key. Did you mean accent?"),
        ('[colors]\nbackground = "5%"', "it cannot be one"),
        ('palette = ["#000000"]', "mine.toml:1: palette: write 16 colours"),
    ],
)
def test_a_broken_theme_says_where(world, text, message):
    world.configure('theme = "mine"')
    world.write(".config/agentdeck/themes/mine.toml", text)
    assert message in Settings().problem


def test_a_theme_with_a_byte_order_mark_and_crlf_reads_like_a_clean_one(home):
    (home / "t.toml").write_bytes(b'\xef\xbb\xbf[colors]\r\naccent = "#010203"\r\n')
    assert load_theme(home / "t.toml").colors["accent"] == RGB | 0x010203


def luminance(color):
    channels = (value / 255 for value in (color - RGB).to_bytes(3))
    linear = (value / 12.92 if value <= 0.04045 else ((value + 0.055) / 1.055) ** 2.4 for value in channels)
    return sum(weight * value for weight, value in zip((0.2126, 0.7152, 0.0722), linear, strict=True))


def test_our_themes_are_legible():
    themes = {name: load_theme(path) for name, path in theme_files().items()}
    assert len(themes) >= 6
    assert themes.pop("terminal").colors == plain_theme().colors
    for name, theme in themes.items():
        for ink in ("foreground", "muted", "accent", "working", "waiting", "done", "error"):
            for paper in ("background", "surface"):
                dark, light = sorted(luminance(theme.colors[role]) + 0.05 for role in (ink, paper))
                assert light / dark >= (7 if name == "high-contrast" else 4.5), (name, ink, paper)

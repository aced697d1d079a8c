"""Themes: TOML files of the package's, and of the user's."""

import re
from pathlib import Path

from msgspec import Struct, field

from agentdeck.api.screen import DEFAULT_COLOR, RGB
from agentdeck.config.text_files import read_required
from agentdeck.config.toml_files import TomlFile
from agentdeck.system import paths

FALLBACK_THEME = "terminal"
_BASIC = ("black", "red", "green", "yellow", "blue", "magenta", "cyan", "white")
_NAMED = {"default": DEFAULT_COLOR} | {
    name: index for index, name in enumerate((*_BASIC, *(f"bright-{name}" for name in _BASIC)))
}


class Roles(Struct, frozen=True, forbid_unknown_fields=True):
    foreground: str = "default"
    background: str = "default"
    surface: str = "5%"
    selection: str = "13%"
    border: str = "25%"
    muted: str = "58%"
    accent: str = "blue"
    working: str = "cyan"
    waiting: str = "yellow"
    done: str = "green"
    error: str = "red"


class _ThemeFile(Struct, frozen=True, forbid_unknown_fields=True):
    description: str = ""
    palette: tuple[str, ...] = ()
    colors: Roles = field(default_factory=Roles)


class Theme(Struct, frozen=True):
    name: str
    description: str
    colors: dict[str, int | float]  # a float is a share of the foreground, mixed into the background
    palette: tuple[int, ...]  # in place of the user's first 16 colours, or empty


def user_themes_dir() -> Path:
    return paths.config_dir() / "themes"


def theme_files() -> dict[str, Path]:
    """By name. A theme of the user's hides one of ours."""
    package = Path(__file__).resolve().parents[2]
    ours = package / "themes" if (package / "themes").is_dir() else package.parent.parent / "themes"
    found = {path.stem: path for place in (ours, user_themes_dir()) for path in place.glob("[!.]*.toml")}
    return dict(sorted(found.items(), key=lambda item: (item[0] != FALLBACK_THEME, item[0])))


def _color(text: str) -> int | float | None:
    if re.fullmatch(r"#[0-9a-fA-F]{6}", text):
        return RGB | int(text[1:], 16)
    if re.fullmatch(r"([0-9]{1,2}|100)%", text):
        return int(text[:-1]) / 100
    return _NAMED.get(text)


def load_theme(path: Path) -> Theme:
    file = TomlFile(path, read_required(path, "Choose another theme."))
    written = file.convert(_ThemeFile)
    colors = {}
    for role in Roles.__struct_fields__:
        color = _color(getattr(written.colors, role))
        if color is None:
            raise file.error(
                ("colors", role), 'write "#rrggbb", a name such as "blue", or a mix such as "20%".'
            )
        if isinstance(color, float) and role in ("foreground", "background"):
            raise file.error(("colors", role), "mixes are made from this colour, so it cannot be one.")
        colors[role] = color
    palette = [color for color in map(_color, written.palette) if isinstance(color, int) and color >= RGB]
    if len(palette) != len(written.palette) or len(palette) not in (0, 16):
        raise file.error(("palette",), 'write 16 colours, each as "#rrggbb".')
    return Theme(path.stem, written.description, colors, tuple(palette))


def plain_theme() -> Theme:
    """What a theme is with nothing set."""
    colors = {role: _color(getattr(Roles(), role)) for role in Roles.__struct_fields__}
    return Theme(FALLBACK_THEME, "", {role: color for role, color in colors.items() if color is not None}, ())

"""The dashboard's share of the configuration, reloaded as the user edits it."""

import os
from pathlib import Path

from agentdeck.api.errors import UserError
from agentdeck.config.load import config_path, load_config
from agentdeck.config.schema import Config
from agentdeck.config.text_files import read_required
from agentdeck.config.toml_files import KeyPath, TomlFile, nearest
from agentdeck.system.causes import cause_of
from agentdeck.tui.keys.keymap import BadBinding, Keymap
from agentdeck.tui.theme.files import (
    FALLBACK_THEME,
    Theme,
    load_theme,
    plain_theme,
    theme_files,
    user_themes_dir,
)


class Settings:
    """Each part keeps its last good value when an edit breaks it, and `problem` says where."""

    def __init__(self) -> None:
        self.config = Config()
        self._inside_tmux = bool(os.environ.get("TMUX"))
        self.keymap = Keymap({}, self._inside_tmux)
        self.theme = plain_theme()
        self.problem: str | None = None
        self.reload()

    def reload(self) -> None:
        self.problem = None
        for step in (self._load_config, self._load_keys, self._load_theme):
            try:
                step()
            except UserError as error:
                self.problem = self.problem or str(error)
            except OSError as error:
                self.problem = self.problem or f"{cause_of(error)}."

    def directories(self) -> set[Path]:
        """Where edits show. Dotfiles are often links, so their targets count too."""
        theme = user_themes_dir() / f"{self.config.theme}.toml"
        return {
            path.parent for file in (config_path(), theme) for path in (file, Path(os.path.realpath(file)))
        }

    def _load_config(self) -> None:
        self.config = load_config(None)

    def _load_keys(self) -> None:
        try:
            self.keymap = Keymap(self.config.keys, self._inside_tmux)
        except BadBinding as error:
            raise _config_error(("keys", error.name), error.cause) from None

    def _load_theme(self) -> None:
        self.theme = _theme_named(self.config.theme)


def _theme_named(name: str) -> Theme:
    files = theme_files()
    if name in files:
        return load_theme(files[name])
    if name == FALLBACK_THEME:
        return plain_theme()
    guess = nearest(name, files)
    fix = f"Did you mean {guess}?" if guess else f"The themes are {', '.join(files)}."
    raise _config_error(("theme",), f'there is no theme "{name}". {fix}')


def _config_error(key: KeyPath, cause: str) -> UserError:
    return TomlFile(config_path(), read_required(config_path(), "")).error(key, cause)

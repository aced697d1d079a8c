"""Which key does what: the defaults, with the user's `[keys]` laid over them."""

from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

from agentdeck.config.schema import Keys
from agentdeck.config.toml_files import nearest
from agentdeck.tui.engine.key_names import normalise
from agentdeck.tui.keys.actions import ACTIONS, PREFIX, Action, Group

_SYMBOLS = {
    "left": "←",
    "down": "↓",
    "up": "↑",
    "right": "→",
    "escape": "esc",
    "pageup": "pgup",
    "pagedown": "pgdn",
}
_TYPING_KEYS = ("space", "enter", "tab", "backspace", "escape")


class BadBinding(Exception):
    def __init__(self, name: str, cause: str) -> None:
        self.name = name
        self.cause = cause


class HelpLine(NamedTuple):
    keys: str
    label: str
    title: str


def show_key(key: str) -> str:
    held, plus, base = key.rpartition("+") if len(key) > 1 and key[-1] != "+" else ("", "", key)
    return ("^" if held == "ctrl" else held + plus) + _SYMBOLS.get(base, base)


def _parse(name: str, binding: str, everywhere: bool) -> str:
    *lead, spelling = binding.split() or [""]
    key = normalise(spelling)
    if key is None or lead not in ([], [PREFIX]):
        raise BadBinding(name, f'"{binding}" is not a key. Write, say, "{PREFIX} a", "alt+a" or "f2".')
    if lead and (name == PREFIX or not everywhere):
        raise BadBinding(name, f'this takes no prefix. Write "{spelling}".')
    if everywhere and not lead and (len(key) == 1 or key in _TYPING_KEYS):
        fix = '"ctrl+a"' if name == PREFIX else f'"{PREFIX} {key}"'
        raise BadBinding(name, f'"{key}" could then never be typed to an agent. Write, say, {fix}.')
    return " ".join([*lead, key])


def _table_of(action: Action) -> Group | None:
    return None if action.group.everywhere else action.group


class Keymap:
    def __init__(self, overrides: Keys, inside_tmux: bool) -> None:
        """Raises BadBinding."""
        chosen = {name: [value] if isinstance(value, str) else value for name, value in overrides.items()}
        prefixes = chosen.pop(PREFIX, ["ctrl+]" if inside_tmux else "ctrl+b"])
        if len(prefixes) != 1:
            raise BadBinding(PREFIX, "there is exactly one prefix.")
        self.prefix = _parse(PREFIX, prefixes[0], everywhere=True)
        self._table = {(_table_of(action), key): action for action in ACTIONS.values() for key in action.keys}
        self._table = {slot: action for slot, action in self._table.items() if action.name not in chosen}
        for name, bindings in chosen.items():
            if name not in ACTIONS:
                guess = nearest(name, [PREFIX, *ACTIONS])
                raise BadBinding(
                    name, f"unknown action. Did you mean {guess}?" if guess else "unknown action."
                )
            for binding in bindings:
                action = ACTIONS[name]
                slot = _table_of(action), _parse(name, binding, action.group.everywhere)
                holder = self._table.get(slot, action).name
                if slot[1].removeprefix(f"{PREFIX} ") == self.prefix:
                    raise BadBinding(name, f'"{self.prefix}" is the prefix.')
                if holder != name and holder in chosen:
                    raise BadBinding(name, f'"{binding}" is also given to {holder}.')
                self._table[slot] = action
        self._keys: dict[str, list[str]] = {name: [] for name in ACTIONS}
        for (_, key), action in self._table.items():
            self._keys[action.name].append(key)

    def chord(self, key: str) -> Action | None:
        return self._table.get((None, key))

    def after_prefix(self, key: str) -> Action | None:
        return self._table.get((None, f"{PREFIX} {key}"))

    def within(self, groups: Iterable[Group], key: str) -> Action | None:
        return next((self._table[group, key] for group in groups if (group, key) in self._table), None)

    def show(self, name: str, *, with_prefix: bool = True) -> str:
        """The first key of an action, as the user should read it; empty if it has none."""
        return next(iter(self._shown(name, with_prefix)), "")

    def follows_prefix(self, name: str) -> bool:
        return next(iter(self._keys[name]), "").startswith(f"{PREFIX} ")

    def _shown(self, name: str, with_prefix: bool) -> list[str]:
        lead = f"{show_key(self.prefix)} " if with_prefix else ""
        return [
            lead + show_key(key.split()[1]) if key.startswith(f"{PREFIX} ") else show_key(key)
            for key in self._keys[name]
        ]

    def help(self, group: Group, *, with_prefix: bool) -> list[HelpLine]:
        """Without `with_prefix`, only what can follow the prefix, and with the prefix left out."""
        lines = []
        members = [action for action in ACTIONS.values() if action.group is group]
        for title, grouped in groupby(members, lambda action: action.family or action.title):
            family = [action for action in grouped if with_prefix or self.follows_prefix(action.name)]
            if not family:
                continue
            if len(family) > 1 and all(self.follows_prefix(action.name) for action in family):
                keys = [self.show(action.name, with_prefix=False) for action in family]
                joined = "".join(keys).replace("123456789", "1-9").replace("^←^↓^↑^→", "^←↓↑→")
                shown = joined if max(map(len, keys)) <= 2 else " ".join(keys)
                shown = f"{show_key(self.prefix)} {shown}" if with_prefix else shown
            else:
                shown = " ".join(key for action in family for key in self._shown(action.name, with_prefix))
            lines.append(HelpLine(shown, family[0].label, title))
        return lines

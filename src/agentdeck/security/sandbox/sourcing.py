"""Works out which files a shell's start-up files source, without running them.

A script is reduced to its steps: the variables that it sets, and the words that it sources. Conditions are
not judged, so every branch counts. A function counts only where its own script calls it, and an alias never.
A word that cannot be worked out names no file; the shell then asks for that file as for any other.
"""

import glob
import os
import re
from collections.abc import Iterator, Mapping
from enum import StrEnum, auto

from msgspec import Struct

from agentdeck.security.credentials.quoting import enclosure_at
from agentdeck.system.paths import normalised

_MOST_PATHS = 200  # that one word may stand for
_OWN_DIRECTORY = "__here"
_ZSH_FILES = "$ZDOTDIR/.{zshenv,zprofile,zshrc,zlogin}"

_ITSELF = r""""?\$\{?(?:0|BASH_SOURCE(?:\[0\])?|\(%\):-%[Nx])\}?"?"""
_DIRNAME = rf"""\$\( *dirname (?:-- )?{_ITSELF} *\)"""
_NAMES_OWN_DIRECTORY = (
    rf"""\$\( *cd (?:-- )?"?{_DIRNAME}"?[^()\n]*pwd(?: -P)? *\)|{_DIRNAME}"""
    r"|\$\{(?:0|\$\{\(%\):-%[Nx]\})(?::[aA])?:h\}|\$\{BASH_SOURCE(?:\[0\])?%/\*\}"
    r"|\(status dirname\)|\(dirname \(status (?:-f|filename|--current-filename)\)\)"
)
_WORD = r"""(?:"[^"\n]*"|'[^'\n]*'|\\.|[^\s;&|()<>"'\\])+(?:\([N.@-]+\))?"""
_WORDS = rf"(?:[ \t]*{_WORD}(?=[\s;)]|$))*"
_STEP = (
    r"(?m)(?P<before>^[ \t]*|(?:[;&|{]|\b(?:then|do|else|and|or))[ \t]+|[;&|]|\)[ \t]+)(?:"
    rf"(?:builtin )?(?:source|\\?\.)[ \t]+(?:-- )?(?P<sourced>{_WORD})"
    rf"|for (?P<each>\w+) (?:in |\()(?P<among>{_WORDS})"
    rf"|(?:(?:export|local|readonly|typeset|declare)(?: -?\w+)* )?(?P<name>\w+)(?P<appends>\+)?="
    rf"(?:\((?P<array>(?:\s*{_WORD}(?=[\s)]))*)\s*\)|(?P<value>{_WORD})?)"
    rf"|set (?:-\S+ )*(?P<fish_name>\w+) (?P<fish_value>{_WORDS})"
    r"|(?:while )?(?:IFS=\S* )?read (?:-\S+ )*(?P<read>\w+)"
    rf"|(?!(?:then|do|else|and|or)\b)(?P<called>[\w:.-]+)(?=[\s;]|$)(?:[ \t]+(?P<argument>{_WORD}))?)"
)
_FUNCTION = (
    r"^[ \t]*(?:function [^\n]*|[\w:.+-]+ *\(\)[^\n]*)(?:\}|; *end)[ \t;\r]*$"
    r"|^(?P<indent>[ \t]*)(?:function [^\s{(]|[\w:.+-]+ *\(\))(?s:.*?)^(?P=indent)(?:[})]|end\b)"
)
_VARIABLE = r"\$(?:(?P<bare>\w+)|\{(?P<name>\w+)(?:\[[@*]\])?(?::?[-=](?P<default>(?:[^{}]|\{[^{}]*\})*))?\})"


class Action(StrEnum):
    SOURCE = auto()
    LIST_PARENT = auto()
    SET = auto()
    MAY_SET = auto()  # under a condition, so the earlier value may still hold


class Step(Struct, frozen=True, array_like=True):
    action: Action
    words: list[str]
    variable: str = ""


def steps_of(script: str) -> list[Step]:
    text = script.removeprefix("\ufeff").replace("\\\n", " ")
    text = re.sub(_NAMES_OWN_DIRECTORY, f"${{{_OWN_DIRECTORY}}}", text)
    functions = {}
    for definition in re.findall(f"({_FUNCTION})", text, re.MULTILINE):
        if header := re.match(r"\s*(?:function )?([\w:.+-]+)", definition[0]):
            body = list(_steps(definition[0][header.end() :], {}))
            if any(step.action is Action.SOURCE for step in body):
                functions[header[1]] = body
    return list(_steps(re.sub(_FUNCTION, "", text, flags=re.MULTILINE), functions))


def _steps(text: str, functions: Mapping[str, list[Step]]) -> Iterator[Step]:
    for match in re.finditer(_STEP, text):
        if enclosure_at(text, match.end("before"))[0]:
            continue
        if match["sourced"]:
            yield Step(Action.SOURCE, [match["sourced"]])
        elif not match["called"]:
            yield from _assignment(match)
        elif match["called"] in functions:
            yield Step(Action.SET, [match["argument"]] if match["argument"] else [], "1")
            yield from functions[match["called"]]


def _assignment(match: re.Match[str]) -> Iterator[Step]:
    name = match["name"] or match["fish_name"] or match["each"] or match["read"]
    words = re.findall(_WORD, match["value"] or match["array"] or match["fish_value"] or match["among"] or "")
    if name == "fpath":  # zsh reads the completions in these, and looks beside them for compiled ones
        yield Step(Action.SOURCE, [f"{word}/_*" for word in words])
        yield Step(Action.LIST_PARENT, words)
        return
    is_conditional = (
        match["before"] and match["before"].strip() != ";" and not match[0].lstrip().startswith("local")
    )
    may_keep = (is_conditional or match["appends"]) and not (match["each"] or match["read"])
    yield Step(Action.MAY_SET if may_keep else Action.SET, words, name)
    if name == "ZDOTDIR":
        yield Step(Action.SOURCE, [_ZSH_FILES])


class Shell:
    """The variables, as the start-up files so far have left them. Each has every value that it may have."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._variables = {name: [value] for name, value in environment.items()}
        self.listed: set[str] = set()  # the directories that a pattern of sourced files goes through

    def sourced_by(self, script: str, steps: list[Step]) -> Iterator[str]:
        """Take in each file's own steps before asking for the next, as a shell would."""
        for step in steps:
            self._variables[_OWN_DIRECTORY] = [os.path.dirname(script)]
            values = [value for word in step.words for value in self._expanded(word)]
            if step.action is Action.SOURCE:
                for pattern in filter(os.path.isabs, values):
                    yield from self._matches(normalised(pattern))
            elif step.action is Action.LIST_PARENT:
                found = (normalised(each) for each in values if os.path.isabs(each))
                self.listed.update(os.path.dirname(each) for each in found if os.path.isdir(each))
            else:
                earlier = self._variables.get(step.variable, []) if step.action is Action.MAY_SET else []
                self._variables[step.variable] = list(dict.fromkeys([*earlier, *values]))[:_MOST_PATHS]

    def _matches(self, pattern: str) -> list[str]:
        directory = pattern
        while glob.has_magic(directory):
            directory, name = os.path.split(directory)
            if glob.has_magic(name):
                self.listed.update(glob.glob(directory))
        return [path for path in sorted(glob.glob(pattern))[:_MOST_PATHS] if os.path.isfile(path)]

    def _expanded(self, word: str) -> list[str]:
        if "\0" in word or (word.startswith("'") and "$" in word):
            return []
        plain = re.sub(r"""\\(.)|["']|\([N.@-]+\)$""", r"\1", word)
        values = self._filled_in(re.sub(r"^~(?=/|$)", "${HOME}", plain))
        return [each for value in values for each in without_braces(value)][:_MOST_PATHS]

    def _filled_in(self, word: str) -> list[str]:
        before, dollar, _ = word.partition("$")
        if not dollar:
            return [word]
        match = re.compile(_VARIABLE).match(word, len(before))
        if not match or word.count("$") > 20:
            return []
        values = self._variables.get(match["bare"] or match["name"]) or []
        if not values and match["default"]:
            values = self._expanded(match["default"])
        rests = self._filled_in(word[match.end() :]) if values else []
        return [before + value + rest for value in values for rest in rests][:_MOST_PATHS]


def without_braces(word: str) -> list[str]:
    """`a{b,c}` stands for `ab` and `ac`."""
    before, opening, rest = word.partition("{")
    choices, closing, after = rest.partition("}")
    if not (opening and closing and "," in choices):
        return [word]
    rests = without_braces(after)
    return [before + choice + each for choice in choices.split(",") for each in rests][:_MOST_PATHS]

"""Keeps the reference pages in step with the product, both ways. JSON is in test_json_reference.py."""

import re
import tomllib

import click
import msgspec
import pytest

from agentdeck.api.agent import State
from agentdeck.api.requests import Scope
from agentdeck.config.load import config_path, load_config
from agentdeck.config.profile import Profile
from agentdeck.config.schema import Config
from agentdeck.profiles.catalog import load_profiles
from agentdeck.tui.keys.actions import ACTIONS
from agentdeck.tui.keys.keymap import Keymap
from agentdeck.tui.theme.files import Roles, load_theme, theme_files
from tests.support.manual import (
    PAGES,
    ROOT,
    calls_in,
    code_blocks,
    code_in,
    command_named,
    every_command,
    page,
    parse,
    table,
)

each_page = pytest.mark.parametrize("file", PAGES, ids=lambda file: file.name)


def anchors(file):
    headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def first_column(name, *heading):
    return [word for row in table(name, *heading) for word in code_in(row[0])]


@each_page
def test_every_link_leads_somewhere(file):
    broken = []
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", file.read_text()):
        target = file.parent / path if path else file
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append((path, anchor))
    assert broken == []


def test_the_readme_names_every_page():
    readme, *others = PAGES
    assert [file.name for file in others if f"({file.relative_to(ROOT)})" not in readme.read_text()] == []


def test_every_screenshot_is_shown():
    text = "".join(file.read_text() for file in PAGES)
    assert {file.name for file in ROOT.glob("screenshots/*")} == set(re.findall(r"screenshots/(.+?)\)", text))


@each_page
def test_command_lines_parse(file):
    text, wrong = file.read_text(), []
    lines = [line for block in code_blocks(text, r"\w*") for line in block.splitlines()]
    prose = re.sub(r"(?ms)^```.*?^```", "", text).replace("\n", " ")
    mentions = [span for span in code_in(prose) if span.startswith("agentdeck ") and "COMMAND " not in span]
    for line in (*(line for line in lines if re.search(r"(^|[$&|;] )agentdeck\b", line)), *mentions):
        for call in calls_in(line):
            try:
                parse(call)
            except click.UsageError as error:
                only_named = isinstance(error, click.MissingParameter) and line in mentions
                wrong += [(line, error.format_message())] * (not only_named)
    assert wrong == []


@each_page
def test_toml_examples_load(file, home):
    config_path().parent.mkdir(parents=True)
    for example in code_blocks(file.read_text(), "toml"):
        config_path().write_text(example)
        if "[colors]" in example:
            load_theme(config_path())
            continue
        config = load_config(None)
        Keymap(config.keys, inside_tmux=False)
        assert config.theme in theme_files() and config.default_agent in load_profiles(None)


def test_commands_and_their_arguments():
    def arguments(name):
        given = [each for each in command_named(name).params if isinstance(each, click.Argument)]
        return [((each.metavar or each.name).upper().rstrip("."), each.required) for each in given]

    listed = {}
    for synopsis in first_column("commands.md", "Command", "Does"):
        name, rest = re.match(r"([a-z -]*[a-z])(.*)", re.sub(r" --\w.*|-- ", "", synopsis)).groups()
        listed[name] = [(word.strip("[.]"), not word.startswith("[")) for word in rest.split()]
    assert listed == {"agentdeck": [("NAME", False)], **{name: arguments(name) for name in every_command()}}


def test_options():
    listed = {
        (command, option.split()[0], " " in option)
        for commands, options, _ in table("commands.md", "Of", "Option")
        for command in code_in(commands)
        for option in code_in(options)
    }
    assert listed == {
        (command, spelling, not (option.is_flag or option.count))
        for command in every_command()
        for option in command_named(command).params
        if isinstance(option, click.Option)
        for spelling in (*option.opts, *option.secondary_opts)
    }


def test_states_and_scopes():
    assert first_column("commands.md", "State") == list(State)
    assert first_column("commands.md", "Scope") == list(Scope)


def test_actions_with_their_keys():
    listed = {name.strip("`"): (*code_in(keys), does) for name, keys, does in table("keys.md", "Action")}
    assert listed == {name: (*action.keys, action.title) for name, action in ACTIONS.items()}


def test_settings_with_their_defaults():
    def defaults(section, prefix=""):
        for field in msgspec.structs.fields(section):
            value = getattr(section, field.name)
            if isinstance(value, msgspec.Struct):
                yield from defaults(value, f"{prefix}{field.encode_name}.")
            else:
                yield prefix + field.encode_name, list(value) if isinstance(value, tuple) else value

    listed = {
        key.strip("`"): None if default == "none" else tomllib.loads(f"v = {default.strip('`')}")["v"]
        for key, default, _ in table("configuration.md", "Key", "Default")
    }
    assert listed == dict(defaults(Config()))


def test_themes_and_their_keys_with_their_defaults():
    assert sorted(first_column("themes.md", "Theme")) == sorted(theme_files())
    (example,) = (block for block in code_blocks(page("themes.md"), "toml") if "[colors]" in block)
    assert tomllib.loads(example)["colors"] == msgspec.to_builtins(Roles())


def test_profiles_and_their_keys():
    assert sorted([*first_column("agents.md", "Profile"), "shell"]) == sorted(load_profiles(None))
    keys = [field.encode_name for field in msgspec.structs.fields(Profile)]
    assert sorted(first_column("profiles.md", "Key", "Meaning")) == sorted(keys)


def test_the_keys_of_tables_within_a_profile():
    def keys(shape):
        for field in getattr(shape, "fields", ()):
            yield field.encode_name
            yield from keys(field.type)
        for inner in ("item_type", "value_type"):
            yield from keys(getattr(shape, inner)) if hasattr(shape, inner) else ()
        for inner in getattr(shape, "types", ()):
            yield from keys(inner)

    text = page("profiles.md") + page("logins.md").partition("## In a profile")[2]
    code = " ".join((*code_blocks(text, "toml"), *code_in(re.sub(r"(?ms)^```.*?^```", "", text))))
    assert set(keys(msgspec.inspect.type_info(Profile))) - set(re.findall(r"\w+", code)) == set()

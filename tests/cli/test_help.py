import click
import pytest
from click.testing import CliRunner

from agentdeck.cli.group import COMMANDS, agentdeck
from agentdeck.machine.names import COMMAND_NAMES
from tests.support.manual import calls_in, command_named, every_command, parse


@pytest.mark.parametrize("command", [None, *COMMANDS])
def test_help_has_examples_that_parse(command):
    shown = CliRunner().invoke(agentdeck, [command, "--help"] if command else ["--help"]).output
    examples = shown.partition("\n  Example")[2].partition("\n\n")[0].splitlines()[1:]
    calls = [call for line in examples for call in calls_in(line)]
    assert len(calls) >= len(examples) > 0, shown
    assert not command or [command] in (call[:1] for call in calls)
    for call in calls:
        parse(call)


@pytest.mark.parametrize(
    "line", ["agentdeck lls", "agentdeck ls --jsn", "agentdeck wait a --for don", "true && agentdeck send a"]
)
def test_a_wrong_example_would_be_noticed(line):
    (call,) = calls_in(line)
    with pytest.raises(click.UsageError):
        parse(call)


def test_help_explains_every_option():
    options = [(name, each) for name in every_command() for each in command_named(name).params]
    bare = [(name, each.name) for name, each in options if isinstance(each, click.Option) and not each.help]
    assert bare == []


def test_no_agent_can_be_named_like_a_command():
    assert {*COMMANDS, "help"} == COMMAND_NAMES


def test_the_word_help_shows_the_help():
    asked, by_option = (CliRunner().invoke(agentdeck, [word]) for word in ("help", "--help"))
    assert (asked.exit_code, asked.output) == (0, by_option.output)

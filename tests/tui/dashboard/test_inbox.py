"""The inbox: what is selected, what shows beside it, lasting denials, and agents' own prompts."""

import pytest

from agentdeck.config.load import answers_path
from tests.profiles.test_agents import start, surely
from tests.support.model_server import FINISHED, QUESTION
from tests.support.waiting import eventually
from tests.tui.dashboard.test_attention import CURL, REPORT, read_it

TWO_PROMPTS = (
    REPORT + "ask() { echo $1; report state=blocked:kind=permission:id=$2:msg=$3; read $4; "
    "echo $REPLY >>got; report state=clear:id=$2; }; second=$(printf second | base64); "
    "ask '1. Yes 2. No' one '' -n1; ask 'Why not?' two $second; read -n1; echo $REPLY >>got"
)


def type_into_prompt(terminal, keys):
    read_it()
    terminal.send("\r")
    terminal.see("Your keys go to the agent")
    terminal.send(keys)
    read_it()
    terminal.send("\r")


def test_a_prompt_gets_a_digit_or_all_keys_and_nothing_once_it_has_gone(world, dashboard):
    world.new("a", TWO_PROMPTS)
    terminal = dashboard(size=(45, 20))
    terminal.see("1 waiting")
    terminal.command("i")
    terminal.see("▌│1. Yes 2. No")
    terminal.send("yp22")  # the letters answer only the sandbox, and the second digit comes too soon
    terminal.see("Why not?", "second")  # the screen can be ahead of the request
    read_it()
    terminal.send("\r\r")
    terminal.see("Your keys go to the agent", "too soon")
    terminal.send("just keep it")
    terminal.command("i")
    terminal.see("type into it")
    type_into_prompt(terminal, "")
    terminal.see("Nothing is waiting")
    terminal.send("3")
    terminal.command("i4")
    world.finish("a")
    assert (world.worktree("a") / "got").read_text() == "2\njust keep it\n4\n"


@pytest.mark.full
def test_the_selection_goes_on_to_the_next_live_request_with_its_agent_beside_it(world, dashboard):
    world.new("gone", f"{CURL}zero.example.test -m 1; read")
    eventually(lambda: [each["held"] for each in world.inbox()] == [0])
    note = world.write("lib/note", "")
    for count, (name, script) in enumerate(
        [("one", f"{CURL}one.example.test"), ("two", f"cat {note}"), ("three", f"{CURL}three.example.test")],
        2,
    ):
        world.new(name, f"{script}; read")
        eventually(lambda count=count: len(world.inbox()) == count)
    assert [each["name"] for each in world.inbox()] == ["one", "two", "three", "gone"]
    terminal = dashboard("gone")
    terminal.command("i")
    terminal.see("▌◆ one", "╭─ one")
    terminal.send("j")
    terminal.see("▌◆ two", "╭─ two")
    terminal.send("\t\t\tP")
    terminal.see("▌◆ three", "╭─ three", "denied for the project: ~/lib")
    eventually(lambda: answers_path(world.repo).exists())
    assert 'deny = ["~/lib"]' in answers_path(world.repo).read_text()
    read_it()
    terminal.send("D")
    terminal.see("▌◆ one", "╭─ one")
    world.see("three", "http 403")
    assert 'deny = ["three.example.test:80"]' in world.config.read_text()
    terminal.command("i")
    terminal.see("╭─ gone")


@pytest.mark.full
def test_a_grant_is_added_from_the_dashboard_or_by_a_command(world, dashboard):
    note = world.write("lib/note", "canary\n")
    world.idle("a")
    assert world.inside("a", f"cat {note}", "deny --scope once").asked == [("read", str(note))]
    terminal = dashboard()
    terminal.command("lalib\r")
    terminal.see("Write the whole path")
    terminal.send("\x15~/.config/agentdeck\r")
    terminal.see("This cannot be allowed")
    terminal.send("\x15~/lib\t\x1b[C\r")
    terminal.see("1 grant", "project")
    assert 'read = ["~/lib"]' in answers_path(world.repo).read_text()
    world.idle("b")
    assert [world.inside(name, f"cat {note}").output for name in "ab"] == ["canary\n"] * 2

    world.ok("allow", "a", "--host", "docs.example.test:443", "--scope", "always")
    assert 'allow = ["docs.example.test:443"]' in world.config.read_text()
    world.config.chmod(0o400)
    other = world.write("other/note", "")
    assert "read-only" in world.run("allow", "a", "--read", other, "--scope", "always").stderr
    assert world.inside("a", f"cat {other}", "deny").asked == [("read", str(other))]


@pytest.mark.full
def test_tab_never_narrows_a_write_to_its_file(world, dashboard):
    world.write("lib/one", "")
    world.new("a", "echo >~/lib/one && echo >~/lib/two && echo wrote both; read")
    terminal = dashboard()
    terminal.see("1 waiting")
    terminal.command("a")
    terminal.see("shift+tab narrow")
    terminal.send("\t\x1b[Z")
    terminal.see("▌  ~/lib/one")
    terminal.send("\t\ty")
    terminal.see("wrote both")


@pytest.mark.full
@pytest.mark.parametrize("agent", ["claude", "gemini", "opencode"])
def test_a_real_agents_prompt_is_read_and_answered_on_a_phone(world, model, dashboard, agent):
    files = [f"file{number}.txt" for number in range(12)]
    start(world, agent, f"run: touch {' '.join(files)}")
    surely(world, "waiting")
    terminal = dashboard(size=(45, 40))
    terminal.command("i")
    terminal.see("▌┌", *files, "Allow once" if agent != "claude" else "1. Yes")
    if agent == "gemini":  # its words are read from its screen, so they change with the width
        terminal.see("▌  Shelltouch")
    if agent == "opencode":  # its choices have no numbers
        assert "1-9" not in terminal.screen()
        type_into_prompt(terminal, "")
    else:
        terminal.see("1-9 choose")
        read_it()
        terminal.send("1")
    terminal.see("Nothing is waiting")
    world.see("a", FINISHED)
    assert (world.worktree("a") / files[-1]).exists()
    if agent == "claude":
        surely(world, "done")
        world.ok("send", "a", "ask", "--enter")
        terminal.see("▌┌", QUESTION, "Blue")
        type_into_prompt(terminal, "\x1b[B")
        world.see("a", "→ Blue")

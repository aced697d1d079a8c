"""Status, usage and the first prompt, with small programs in place of agents."""

import pytest

from tests.support.waiting import eventually

LONG_PROMPT = " ".join(f"word{number}" for number in range(280))


def state(world):
    agent = world.agent("a")
    return agent["state"] + "?" * agent["guessed"]


def becomes(world, wanted):
    eventually(lambda: state(world) == wanted, lambda: f"{wanted}, not {state(world)}:\n{world.screen('a')}")


def test_a_menu_that_no_rule_knows_is_never_surely_idle(world):
    world.new(
        "a", "echo '1) north  2) south'; read -rsn1; read -rp 'Overwrite it? [y/N] '; echo kept; read -r"
    )
    becomes(world, "idle?")
    assert world.inbox() == []
    world.ok("send", "a", "1")
    becomes(world, "waiting?")
    assert world.request()["target"] == "Overwrite it? [y/N]"
    world.ok("send", "a", "n", "--enter")
    becomes(world, "idle?")
    assert world.inbox() == []


def test_a_users_profile_reads_titles_and_usage_with_no_code(world):
    world.configure("""
        [agents.mine]
        titles = [{state = "working", match = "^busy"}, {state = "idle", match = "^ready"},
                  {state = "waiting", match = "^may I (.*)"}]
        usage = [{tokens = ["used"], model = "model"}]
    """)
    script = (
        r"""while read -r line; do printf '\e]2;%s\a' "$line"; echo '{"used": 5}' > $AGENTDECK_FEED; done"""
    )
    world.new("a", script, "--agent", "mine")
    for title, wanted in (("ready", "idle"), ("busy", "working"), ("may I push", "waiting")):
        world.ok("send", "a", title, "--enter")
        becomes(world, wanted)
    assert world.request()["target"] == "push"
    for title, wanted in (("busy", "working"), ("ready", "done")):
        world.ok("send", "a", title, "--enter", "--keys")
        becomes(world, wanted)
    usage = dict.fromkeys(("model", "context", "context_window", "cost")) | {"tokens": 25}
    eventually(lambda: world.agent("a")["usage"] == usage, lambda: world.agent("a")["usage"])
    assert "25 tokens" in world.run("ls").stderr


def start_typed(world, program):
    script = world.write("bin/agent.py", f"import os, sys, termios, time, tty\n{program}")
    world.ok("new", "a", "--prompt", LONG_PROMPT, "--", "python3", script)


def test_a_long_prompt_arrives_whole_at_a_program_that_discards_input_while_it_starts(world):
    start_typed(
        world, "time.sleep(2); termios.tcflush(0, termios.TCIFLUSH); open('got', 'w').write(input('> '))"
    )
    world.finish("a")
    assert (world.worktree("a") / "got").read_text() == LONG_PROMPT


@pytest.mark.full
def test_a_prompt_of_which_a_part_is_lost_is_not_sent_and_shows_as_an_error(world):
    start_typed(
        world,
        "tty.setraw(0); os.read(0, 100)\nwhile b'\\r' not in (data := os.read(0, 4096)): os.write(1, data)",
    )
    becomes(world, "error")
    assert "was not sent" in world.agent("a")["message"]
    world.ok("send", "a", "", "--enter")
    world.finish("a")


def test_a_node_program_that_lists_its_own_prefix_raises_no_prompt(world, model):
    lister = "try { require('fs').readdirSync(process.argv[2]) } catch (error) { console.log(error.code) }"
    script = world.write("prefix/lib/node_modules/tool/cli.js", f"#!/usr/bin/env node\n{lister}", 0o755)
    other = world.write("docs/note.txt", "").parent
    world.ok("new", "a", "--", script, world.home / "prefix")
    assert world.finish("a") == "EACCES\n"
    world.ok("new", "b", "--", script, other)
    assert world.request()["target"] == str(other)

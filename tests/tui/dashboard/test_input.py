"""What a program in a pane reads is what it would read in a plain terminal."""

import os
import signal

import pytest
from msgspec.structs import replace

from agentdeck.api.screen import Modes
from tests.support.model_server import GREETING
from tests.support.tmux import Tmux
from tests.support.waiting import eventually

# Shift+Enter, Alt+Enter, Alt+b, Esc, Ctrl+C, Ctrl+Q, Tab, Up and the prefix, as terminals send them.
ENCODINGS = {
    "legacy": ("", Modes(), "\r \x1b\r \x1bb \x1b \x03 \x11 \t \x1b[A \x02"),
    "kitty": (
        "\x1b[>3u",
        Modes(kitty_keyboard=3),
        "\x1b[13;2u \x1b[13;3u \x1b[98;3u \x1b[27u \x1b[99;5u\x1b[99;5:3u \x1b[113;5u \t \x1b[A \x1b[98;5u",
    ),
    "modifyOtherKeys": (
        "\x1b[>4;2m\x1b[?1h\x1b=",
        Modes(modify_other_keys=2, application_cursor=True, application_keypad=True),
        "\x1b[27;2;13~ \x1b[27;3;13~ \x1b[27;3;98~ \x1b \x1b[27;5;99~ \x1b[27;5;113~ \t \x1bOA \x1b[27;5;98~",
    ),
}


def expect(terminal, recording, wanted):
    terminal.until(lambda: len(recording.read()) >= len(wanted), "the input")
    assert recording.read() == wanted


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_keys_arrive_exactly(recorder, dashboard, encoding):
    request, modes, keys = ENCODINGS[encoding]
    *keys, prefix = [key.encode() for key in keys.split(" ")]
    recording, terminal = recorder(output=request), dashboard()
    terminal.see("READY")
    terminal.until(lambda: terminal.modes() == replace(modes, mouse=1002, alternate_screen=True))
    sent = b""
    for key in (*keys, b"\xff", b"\x1a", b"\x13", "é".encode()):
        terminal.send(key)
        sent += key
        expect(terminal, recording, sent)
    terminal.send(prefix + prefix)
    expect(terminal, recording, sent + prefix)
    terminal.send(prefix + b"\x1b[98;5:3u\x1b[57441;2u?")
    terminal.see("Every key goes to the agent")
    terminal.until(
        lambda: terminal.modes() == Modes(mouse=1002, alternate_screen=True), "plain keys in a dialog"
    )


@pytest.mark.parametrize("bracketed", [True, False])
def test_pastes_arrive_whole_with_markers_only_when_asked_for(recorder, dashboard, bracketed):
    recording, terminal = recorder(output="\x1b[?2004h" * bracketed), dashboard()
    wanted = b""
    for text in (b"line \x02d\x1b[A\r" * 12, "0123456あ".encode() * 10_000):
        terminal.send(b"\x1b[200~" + text + b"\x1b[201~")
        wanted += b"\x1b[200~" + text + b"\x1b[201~" if bracketed else text
        expect(terminal, recording, wanted)


def test_mouse_wheel_and_focus_reach_a_program_that_asks(recorder, dashboard):
    recording, terminal = recorder(output="\x1b[?1003;1006;1004h"), dashboard()
    x, y = terminal.find("READY")
    terminal.until(lambda: terminal.mode(1003))
    terminal.drag((x + 2, y + 3), (x + 5, y + 3))
    terminal.mouse(64, x, y)
    terminal.mouse(35, x + 1, y)
    terminal.send("\x1b[O\x1b[Iz")
    expect(
        terminal,
        recording,
        b"\x1b[I\x1b[<0;3;4M\x1b[<32;6;4M\x1b[<0;6;4m\x1b[<64;1;1M\x1b[<35;2;1M\x1b[O\x1b[Iz",
    )


def test_keys_typed_ahead_of_a_switch_go_to_the_right_agent(recorder, dashboard):
    first, second = recorder("first"), recorder("second")
    terminal = dashboard()
    terminal.send("a\x02nb\x02nc\x02%d\x02:next pane\re\x02t/x\r\x02xf")
    expect(terminal, second, b"bd")
    expect(terminal, first, b"acef")


def test_a_request_that_arrives_while_the_user_types_takes_no_key(world, dashboard):
    world.new("a", "read; curl -s http://docs.example.test/ & read -r line; echo got $line; wait")
    terminal = dashboard()
    terminal.send("\ry")
    terminal.see("wants to reach docs.example.test:80")
    terminal.send("es 1\r")
    terminal.see("got yes 1")
    assert [request["target"] for request in world.inbox()] == ["docs.example.test:80"]


def test_inside_tmux_only_the_dashboard_detaches(world, recorder):
    recording = recorder()
    with Tmux.dashboard(world, nested=True) as tmux:
        tmux.see("READY", "^]")
        tmux.press("C-b", "d", "C-]", "d")
        assert tmux.wait_for_exit() == 0
        assert tmux.run("list-sessions")
    eventually(lambda: recording.read() == b"\x02d", recording.read)
    assert world.agent("rec")["runner_pid"]


def test_typing_goes_on_beside_a_frozen_runner_and_a_flood(world, recorder, dashboard):
    recording = recorder()
    world.new("flood", "yes")
    world.new("frozen", "sleep 600")
    os.kill(world.agent("frozen")["runner_pid"], signal.SIGSTOP)
    terminal = dashboard()
    terminal.command("=hello")
    terminal.see("│y ")
    expect(terminal, recording, b"hello")


def test_hidden_agents_cost_the_terminal_nothing(world, recorder, dashboard):
    recording = recorder()
    world.new("hidden", "read; printf '%020000000d'; echo FINISHED; read")
    terminal = dashboard()
    world.ok("send", "hidden", "", "--enter")
    world.see("hidden", "FINISHED")
    terminal.send("a")
    expect(terminal, recording, b"a")
    assert b"0000000" not in terminal.received


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_shift_enter_makes_a_new_line_in_a_real_agent(world, model, dashboard, agent):
    world.ok("new", "a", "--agent", agent, "--prompt", "hello")
    terminal = dashboard()
    terminal.see(GREETING)
    world.wait("a", "idle")
    terminal.until(lambda: terminal.modes().kitty_keyboard)
    terminal.send("upper")
    terminal.see("upper")
    terminal.send("\x1b[13;2u")
    terminal.send("lower")
    terminal.until(
        lambda: terminal.find("lower") == (terminal.find("upper")[0], terminal.find("upper")[1] + 1)
    )
    x, y = terminal.find("lower")
    terminal.until(lambda: (terminal.cursor().x, terminal.cursor().y) == (x + len("lower"), y), "the cursor")
    assert world.agent("a")["state"] == "idle"

"""Splitting, moving, scrolling and copying, with real agents."""

import os
import re
import signal

import pytest

from agentdeck.store.agent_dir import agents_dir
from tests.support.tmux import Tmux

REPORT_SIZE = """
import os, signal, sys
signal.signal(signal.SIGWINCH, lambda *_: os.write(1, b"size %d %d\\n" % os.get_terminal_size()[::-1]))
print("ready")
while True: os.write(1, b"%s got %s" % (sys.argv[1].encode(), os.read(0, 999)))
"""
LEFT, CTRL_LEFT = "\x1b[D", "\x1b[1;5D"


def start_sized(world, *names):
    for name in names:
        world.ok("new", name, "--", "python3", "-c", REPORT_SIZE, name)
        world.see(name, "ready")


def places(terminal):
    """Where the title of each agent's pane begins."""
    lines = enumerate(terminal.screen().split("\n"))
    return {match[1]: (match.start(), y) for y, line in lines for match in re.finditer(r"╭─ (\w+)", line)}


def arrive(terminal, **wanted):
    terminal.until(lambda: places(terminal) == wanted, wanted)


def test_every_pane_key_and_the_layout_after_a_detach(world, dashboard):
    start_sized(world, "one", "two", "three")
    terminal = dashboard(size=(90, 32))
    terminal.command('%\x02"')
    arrive(terminal, one=(0, 1), two=(45, 1), three=(45, 16))
    terminal.command(LEFT + "hi\r")
    terminal.see("one got hi", "size 28 43")
    terminal.command(CTRL_LEFT * 2)
    arrive(terminal, one=(0, 1), two=(39, 1), three=(39, 16))
    terminal.command("}")
    arrive(terminal, two=(0, 1), one=(39, 1), three=(39, 16))
    terminal.command("z")
    arrive(terminal, one=(0, 1))
    terminal.see("size 28 88")
    terminal.command("z\x02 ")
    arrive(terminal, two=(0, 1), one=(30, 1), three=(60, 1))
    terminal.command("x")
    arrive(terminal, two=(0, 1), three=(30, 1))
    terminal.command("=")
    arrive(terminal, one=(0, 1), two=(45, 1), three=(0, 16))
    terminal.command("=\x022\x02d")
    assert terminal.process.wait() == 0
    again = dashboard(size=(90, 32))
    arrive(again, two=(0, 1), three=(30, 1))
    again.send("back\r")
    again.see("two got back")
    assert world.agent("one")["runner_pid"]


def test_the_mouse_focuses_drags_borders_and_picks_agents(world, dashboard):
    start_sized(world, "one", "two", "three")
    terminal = dashboard(size=(132, 30))
    terminal.command("%")
    arrive(terminal, one=(32, 1), two=(82, 1))
    terminal.click(40, 20)
    terminal.send("hi\r")
    terminal.see("one got hi")
    terminal.drag((81, 9), (69, 9))
    arrive(terminal, one=(32, 1), two=(70, 1))
    terminal.click(*terminal.find("agentdeck/thr"))
    arrive(terminal, three=(32, 1), two=(70, 1))


def test_the_first_size_is_the_terminals_whatever_the_environment_says(world, dashboard, monkeypatch):
    start_sized(world, "one")
    monkeypatch.setenv("LINES", "20")
    monkeypatch.setenv("COLUMNS", "50")
    terminal = dashboard(size=(90, 30))
    terminal.see("size 26 88")
    assert world.screen("one").count("size") == 1


def test_two_dashboards_share_an_agent_and_the_one_in_use_sets_its_size(world, dashboard):
    start_sized(world, "one")
    large, small = dashboard(size=(90, 30)), dashboard(size=(60, 20))
    for terminal, size in ((large, "26 88"), (small, "16 58")):
        terminal.send(f"at {size}\r")
        for each in (large, small):
            each.see(f"size {size}", f"one got at {size}")


def test_a_shell_opens_in_the_sandbox_outlives_a_detach_and_ends_with_its_pane(world, recorder, dashboard):
    recording, terminal = recorder(), dashboard()
    terminal.command("secho $((6 * 7)) $(git branch --show-current)\r")
    terminal.see("Shell · rec", "42 agentdeck/rec")
    terminal.command("d")
    terminal.process.wait()
    terminal = dashboard()
    terminal.see("Shell · rec", "42 agentdeck/rec")
    terminal.send("exit\r")
    terminal.see_no("Shell · rec")
    terminal.command("sexec sleep 601\r")

    def sleeps():
        return [event["duration"] for event in world.trace("rec") if event.get("argv") == ["sleep", "601"]]

    terminal.until(lambda: sleeps() == [None])
    terminal.command("x")
    terminal.until(lambda: sleeps() != [None])
    assert recording.read() == b""


@pytest.mark.parametrize("ending", ["read", "exit"])
def test_search_select_and_copy_in_ten_thousand_lines(world, dashboard, monkeypatch, ending):
    world.write("bin/wl-copy", "#!/bin/sh\ncat > ~/copied\n", 0o755)
    world.new("a", f"echo 'see AXあYb here'; seq 10000; {ending}")
    monkeypatch.setenv("PATH", f"{world.home}/bin:/usr/bin:/bin")
    monkeypatch.setenv("WAYLAND_DISPLAY", "none")
    if ending == "exit":
        world.finish("a")
    terminal = dashboard()
    terminal.see("│10000")
    terminal.command("[/AX\rlvll")
    terminal.see("AXあYb")
    terminal.send("y")
    terminal.until(lambda: terminal.clipboard == ["XあY"])
    copied = world.home / "copied"
    terminal.until(lambda: copied.exists() and copied.read_text() == "XあY")
    terminal.see("│10000")


def test_the_mouse_scrolls_and_selects(world, dashboard):
    world.new("a", "seq 500; echo 'see AXあYb /some/path.py'; read; echo got $REPLY; read")
    terminal = dashboard()
    x, y = terminal.find("AX")
    terminal.drag((x + 1, y), (x + 4, y))
    terminal.until(lambda: terminal.clipboard == ["XあY"])
    terminal.send(f"\x1b[<0;{x + 11};{y + 1}M\x1b[<0;{x + 11};{y + 1}m" * 2)
    assert terminal.until(lambda: terminal.clipboard[1:]) == ["/some/path.py"]
    for _ in range(100):
        terminal.mouse(64, x, y)
    terminal.see("│180 ")
    terminal.send("yes\r")
    terminal.see("got yes")


def test_a_killed_runner_and_a_damaged_record_hide_no_other_agent(world, dashboard):
    start_sized(world, "killed", "damaged", "well")
    terminal = dashboard()
    terminal.see("╭─ killed", "ready")
    damaged = world.agent("damaged")["runner_pid"]
    os.kill(world.agent("killed")["runner_pid"], signal.SIGKILL)
    terminal.see("■ cut off", "ended unexpectedly")
    next(agents_dir().glob("*damaged/agent.json")).write_text("{")
    os.kill(damaged, signal.SIGTERM)
    terminal.see("▲", "2 agents")
    terminal.command("nhi\r")
    terminal.see("well got hi")


def test_tmux_takes_the_copy(world):
    world.new("a", "echo AXあYb; read")
    with Tmux.dashboard(world) as tmux:
        tmux.see("AXあYb")
        tmux.press("C-b", "[", "k", "V", "y")
        tmux.see("Copied 5 characters")
        assert tmux.run("show-buffer") == "AXあYb"


def test_one_key_gives_the_agent_an_image_or_a_file(world, dashboard, monkeypatch):
    world.new("a", 'while read -r path; do echo "read $(tail -c 6 "$path")"; done')
    tool = world.write("bin/wl-paste", "#!/bin/sh\n[ $3 = image/png ] && printf '\\211PNG pixels'", 0o755)
    monkeypatch.setenv("PATH", f"{tool.parent}:/usr/bin:/bin")
    monkeypatch.setenv("WAYLAND_DISPLAY", "none")
    terminal = dashboard()
    terminal.command("v\r")
    terminal.see("/run/agentdeck/pasted/", "read pixels")
    tool.write_text("#!/bin/sh\nexit 1")
    terminal.command("v~/missing\r")
    terminal.click(*terminal.find("is not a file"))
    terminal.command(f"v'{world.write('my notes.txt', 'a secret')}'\r")
    terminal.see("my_notes.txt")
    terminal.send("\r")
    terminal.see("read secret")
    assert world.inbox() == []


def test_the_trace_folds_filters_pauses_and_shows_details(world, dashboard):
    world.new(
        "a", "sh -c '/bin/echo inner; ls /missing; true'; while read; do /bin/echo $REPLY >/dev/null; done"
    )
    terminal = dashboard(size=(120, 50))
    terminal.command("t")
    terminal.see("▸ /bin/echo inner")
    terminal.send("l")
    terminal.see("│   ls /missing", "paused")
    world.ok("send", "a", "later", "--enter")
    terminal.until(lambda: ["/bin/echo", "later"] in [event["argv"] for event in world.trace("a")])
    terminal.send("jj\r")
    listing = next(event for event in world.trace("a") if event["argv"][0] == "ls")
    terminal.see("exit status 2", f"{listing['pid']}, child of {listing['ppid']}", "host pid", "net ns")
    assert "the host's own" not in terminal.screen().split("net ns")[1].split("\n")[0]
    terminal.send("q")
    terminal.see_no("host pid")
    assert "echo later" not in terminal.screen()
    terminal.send(" ")
    terminal.see("echo later", "live")
    terminal.send("f")
    terminal.see_no("echo later")
    terminal.send("f/later")
    terminal.see("echo later")
    terminal.see_no("ls /missing")


def test_a_new_task_from_the_form_keeps_its_text_through_a_failure(world, dashboard):
    terminal = dashboard()
    terminal.see("No agents yet")
    terminal.command(f"cecho $((6 * 7))\tbad name\t{LEFT}\r")
    terminal.see("New task", "bad name", "hyphens")
    terminal.send("\t\x15sums\r")
    terminal.see("sums · shell", "│42")
    terminal.command("K\r")
    terminal.see("■ stopped", "│42")
    terminal.command("X\r")
    terminal.see("No agents yet")

"""The main job, by an ordinary user who logs in over ssh."""

import json

import pytest

from tests.support import waiting
from tests.support.guest import PATIENCE
from tests.support.tmux import Tmux

pytestmark = [pytest.mark.guests, pytest.mark.timeout(3600)]

AGENT = """cat ~/notes/plan.txt > plan.txt
curl -sSo rules.txt http://docs.example.test/rules
git add . && git commit -qm 'Add the rules' && echo COMMITTED
while read -r line; do echo "still here: $line"; done
"""
# Stands in for the whole web, as the user's proxy.
WEB = r"""while :; do
printf 'HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nthe rules' | busybox nc -l -p 8123
done"""


@pytest.fixture(autouse=True)
def slow_machine(monkeypatch):
    monkeypatch.setattr(waiting, "DEADLINE", PATIENCE)


def tell_the_story(guest, home):
    guest.ok(f"mkdir notes; echo 'the plan' > notes/plan.txt; cat > shop/agent.sh <<'END'\n{AGENT}END")
    guest.ok("git -C shop add .; git -C shop commit -qm Agent")
    guest.admin(
        f"cat > /run/web <<'END'\n{WEB}\nEND\nbusybox setsid sh /run/web </dev/null >/dev/null 2>&1 &"
    )
    login = (
        "cd shop; export http_proxy=http://127.0.0.1:8123; agentdeck new rules -- bash agent.sh; agentdeck"
    )
    with Tmux(guest.ssh(login, options=["-t"]), home, size=(150, 44)) as tmux:
        tmux.see("1 waiting")
        tmux.command("a")
        tmux.see("notes/plan.txt", "allow")
        tmux.press("y")
        tmux.see("reach docs.example")
        tmux.command("a")
        tmux.see("docs.example.test:80", "curl")
        tmux.press("y")
        tmux.see("+2")
        tmux.command("g")
        tmux.see("plan.txt", "rules.txt", "the plan")
        tmux.see_no("A*")
        tmux.press("m")
        tmux.see("Squash")
        tmux.press("Enter")
        tmux.see("Merge into main?")
        tmux.press("Enter")
        tmux.see("✓ landed")
        tmux.command("d")
        assert tmux.wait_for_exit() == 0
    assert guest.ok("cd shop; git show main:plan.txt main:rules.txt") == "the plan\nthe rules"

    guest.admin("sleep 20")  # systemd stops a user's services 10 seconds after the last logout
    guest.ok("agentdeck send rules later --enter")
    guest.until("agentdeck screen rules | grep 'still here: later'")
    trace = [json.loads(line) for line in guest.ok("agentdeck trace rules --json").splitlines()]
    ended = {line["argv"][0]: line["exit_code"] for line in trace if line["type"] == "exec"}
    assert ended.items() >= {"bash": None, "cat": 0, "curl": 0, "git": 0}.items()


def probe(guest):
    lines = guest.ok("cd shop; agentdeck probe").splitlines()
    marks = [line.split()[0] for line in lines if line.startswith(("ok", "FAIL", "?"))]
    assert len(marks) > 15 and set(marks) == {"ok"}, lines


@pytest.mark.parametrize("machine", ["debian-12", "debian-13", "debian-13-arm64"], indirect=True)
def test_the_story_and_probe(guest, home):
    probe(guest)
    tell_the_story(guest, home)

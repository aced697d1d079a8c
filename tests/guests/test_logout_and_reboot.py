"""What becomes of agents when systemd ends a login, or the machine."""

import json

import pytest

from tests.guests.test_kernel import IMAGE, findings

pytestmark = [pytest.mark.guests, pytest.mark.timeout(3600)]

# A desktop's terminal runs under the user's service manager, and so does this.
DESKTOP = "systemd-run --user --scope --quiet"
# systemd repeats SIGTERM for whatever is forked meanwhile. An early SIGHUP of ours would still end the sleep.
CLEANS_UP = (
    """sh -c 'end() { trap "" TERM; sleep 1 && touch saved; exit 0; }; trap end TERM; """
    "echo ready; sleep 9999 & wait'"
)


def agents(guest):
    return {agent["name"]: agent for agent in json.loads(guest.ok("agentdeck ls --json"))}


def after_logout(guest):
    """The agent `a`, once systemd has had the 10 seconds that it waits after the last logout."""
    guest.admin("sleep 25; while systemctl is-active user@1000 | grep deactivating; do sleep 1; done")
    return agents(guest)["a"]


def test_an_agent_outlives_a_login_over_ssh_and_nothing_is_changed_or_said(guest):
    said = guest.ok("cd shop; agentdeck new a -- sleep 9999")
    assert "log out" not in said
    assert after_logout(guest)["runner_pid"]
    assert guest.admin("ls /var/lib/systemd/linger") == ""


@pytest.mark.parametrize("machine", ["debian-13"], indirect=True)  # it has polkit
@pytest.mark.parametrize("login", ["desktop", "one that logind kills"])
def test_lingering_is_turned_on_where_a_user_may_but_only_once(guest, login):
    start = f"cd shop; {DESKTOP if login == 'desktop' else ''} agentdeck"
    setting = "/etc/systemd/logind.conf.d/kill.conf"
    if login != "desktop":
        guest.admin(f"printf '[Login]\\nKillUserProcesses=yes' | install -D /dev/stdin {setting}")
        guest.admin("systemctl restart systemd-logind")
    try:
        assert "enable-linger dev" in guest.ok(f"{start} doctor")
        assert "Lingering is now on" in guest.ok(f"{start} new a -- sleep 9999")
        assert "log out" not in guest.ok(f"{start} new b -- sleep 9999")
        assert after_logout(guest)["runner_pid"]

        guest.ok("loginctl disable-linger")
        assert "will stop when you log out" in guest.ok(f"{start} new c -- sleep 9999")
        assert after_logout(guest)["state"] == "stopped"
    finally:
        guest.admin(f"rm -f {setting}; systemctl restart systemd-logind")


@pytest.mark.parametrize("machine", ["debian-12"], indirect=True)  # it has no polkit
def test_where_lingering_takes_sudo_that_is_said_with_a_command_that_works(guest):
    said = guest.ok(f"cd shop; {DESKTOP} agentdeck new a -- {CLEANS_UP}")
    assert said.count("will stop when you log out") == 1
    agent = after_logout(guest)
    assert (agent["state"], agent["message"]) == ("stopped", "stopped by a logout or a shutdown")
    guest.ok(f"test -e {agent['worktree']}/saved")

    checks = json.loads(guest.ok(f"cd shop; {DESKTOP} agentdeck doctor --json"))
    command = next(each["fix"] for each in checks if each["check"] == "logout").splitlines()[0]
    assert command in said
    guest.admin(command)
    assert "log out" not in guest.ok(f"{DESKTOP} agentdeck resume --all")
    assert after_logout(guest)["runner_pid"] and findings(guest)["logout"]["status"] == "ok"


def test_agents_are_stopped_by_a_reboot_and_resume(guest):
    guest.ok(IMAGE)
    commands = {
        "dies": "-- sleep 9999",
        "exits-at-once": """-- sh -c 'trap "exit 0" TERM; sleep 9999 & wait'""",
        "cleans-up": f"-- {CLEANS_UP}",
        "unconfined": f"--sandbox none -- {CLEANS_UP}",
        "contained": f"--sandbox podman --image localhost/tiny -- {CLEANS_UP}",
    }
    for name, command in commands.items():
        guest.ok(f"cd shop; agentdeck new {name} {command}")
    guest.ok("cd shop; agentdeck new finished -- true; agentdeck wait finished --for exited")
    tidy = [name for name, command in commands.items() if CLEANS_UP in command]

    for cleanly in (True, False, True):
        for name in tidy:
            guest.until(f"agentdeck screen {name} | grep ready")
        guest.reboot(cleanly=cleanly)
        found = agents(guest)
        assert found.pop("finished")["state"] == "exited"
        assert {name: (agent["state"], agent["message"]) for name, agent in found.items()} == dict.fromkeys(
            commands, ("stopped", "the machine restarted")
        )
        saved = [name for name in tidy if not guest.run(f"rm {found[name]['worktree']}/saved").returncode]
        assert saved == (tidy if cleanly else [])
        assert guest.ok("agentdeck resume --all").count("Resumed") == len(commands)

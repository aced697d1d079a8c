"""Limits, and what becomes of agents when the login ends."""

import re
from collections.abc import Iterator

from agentdeck.deck.doctor.finding import Finding, Level
from agentdeck.deck.doctor.machine import Machine
from agentdeck.system import cgroups

_DELEGATE = """Save this as /etc/systemd/system/user@.service.d/delegate.conf, and log in again:

  [Service]
  Delegate=memory pids"""


def limits(machine: Machine) -> Iterator[Finding]:
    root, uid = machine.root, machine.uid
    if not cgroups.own_cgroup(root):
        cause, fix = (
            "The machine does not use cgroup v2 alone",
            "Boot with systemd.unified_cgroup_hierarchy=1.",
        )
        if "microsoft" in machine.kernel.lower():
            fix = (
                "Put kernelCommandLine=cgroup_no_v1=all under [wsl2] in .wslconfig, then run wsl --shutdown."
            )
    elif cgroups.has_user_manager(root, uid):
        if cgroups.CONTROLLERS.issubset(cgroups.scope_controllers(root, uid)):
            yield Finding("cgroups", Level.OK, "each agent gets a systemd user scope")
            return
        cause, fix = "systemd does not delegate memory and pids to you", _DELEGATE
    elif cgroups.delegated_parent(root):
        yield Finding("cgroups", Level.OK, "each agent gets a cgroup in a delegated tree")
        return
    elif cgroups.runs_systemd(root):
        cause = "You have no systemd user session"
        fix = "Log in directly, not by su or sudo. Debian and Ubuntu also need dbus-user-session."
    else:
        cause = "There is no systemd and no delegated cgroup"
        fix = "Start agentdeck in a cgroup whose parent is yours and has memory and pids in subtree_control."
    detail = f"{cause}. A watchdog keeps the limits, and can be a few seconds late."
    yield Finding("cgroups", Level.WARNING, detail, fix)


def logout(machine: Machine) -> Iterator[Finding]:
    if not cgroups.runs_systemd(machine.root):
        return
    lingers = machine.path(f"/var/lib/systemd/linger/{machine.user}").exists()
    if not _logind_kills(machine) or (lingers and cgroups.has_user_manager(machine.root, machine.uid)):
        yield Finding("logout", Level.OK, "agents outlive your login")
    else:
        detail = "logind ends your processes when you log out, agents too."
        yield Finding("logout", Level.WARNING, detail, f"loginctl enable-linger {machine.user}")


def _logind_kills(machine: Machine) -> bool:
    directories = ("/usr/lib/systemd", "/run/systemd", "/etc/systemd")
    drop_ins = {
        file.name: f"{directory}/logind.conf.d/{file.name}"
        for directory in directories
        for file in machine.path(directory).glob("logind.conf.d/*.conf")
    }
    main = machine.read("/etc/systemd/logind.conf") or machine.read("/usr/lib/systemd/logind.conf")
    text = "\n".join((main, *(machine.read(drop_ins[name]) for name in sorted(drop_ins))))
    # The file as shipped states the distribution's default in a comment.
    settings = dict(re.findall(r"^#(KillUserProcesses)=(.*)", main, re.MULTILINE))
    settings |= dict(re.findall(r"^[ \t]*(Kill\w+)[ \t]*=(.*)", text, re.MULTILINE))
    if machine.user in settings.get("KillExcludeUsers", "root").split():
        return False
    if only := settings.get("KillOnlyUsers", "").split():
        return machine.user in only
    return settings.get("KillUserProcesses", "").strip().lower() in ("yes", "true", "on", "1")

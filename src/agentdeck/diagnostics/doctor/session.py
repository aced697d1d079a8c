"""Limits, and what becomes of agents when the login ends."""

from collections.abc import Iterator

from agentdeck.diagnostics.doctor.finding import Finding, Level
from agentdeck.diagnostics.doctor.host import Machine
from agentdeck.system.linux import cgroups
from agentdeck.system.linux.logins import Logout, logout_for_runner

_DELEGATE = """Save this as /etc/systemd/system/user@.service.d/delegate.conf, and log in again:

  [Service]
  Delegate=memory pids"""
_LOGOUT_EFFECTS = {
    Logout.ENDS_MANAGER: "Agents started from here stop when you log out, as all of a desktop's programs do.",
    Logout.KILLS_SESSION: "logind ends your processes when you log out, agents too.",
}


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
    effect = logout_for_runner(machine.root, machine.user, machine.uid)
    if effect is Logout.HARMLESS:
        yield Finding("logout", Level.OK, "agents started from here outlive your login")
        return
    fix = (
        f"sudo loginctl enable-linger {machine.user}\n"
        "Where the machine allows that without sudo, agentdeck does it once, when you start an agent."
    )
    if not cgroups.has_user_manager(machine.root, machine.uid):
        fix += "\nIt also takes a systemd user session: install dbus-user-session, and log in again."
    yield Finding("logout", Level.WARNING, _LOGOUT_EFFECTS[effect], fix)

"""What surrounds an agent: WSL, cgroups for its limits, and the user's login."""

from collections.abc import Iterator

from agentdeck.diagnostics.doctor.host import Finding, Host, Level
from agentdeck.security.policy.boundaries import within_any
from agentdeck.system.linux import cgroups
from agentdeck.system.linux.logins import Logout, logout_for_runner
from agentdeck.system.wsl import windows_drives, wsl_version

_DELEGATE = """Save this as /etc/systemd/system/user@.service.d/delegate.conf, and log in again:

  [Service]
  Delegate=memory pids"""
_LOGOUT_EFFECTS = {
    Logout.ENDS_MANAGER: "Agents started from here stop when you log out, as all of a desktop's programs do.",
    Logout.KILLS_SESSION: "logind ends your processes when you log out, agents too.",
}

_SYSTEMD = """Add this to /etc/wsl.conf, then run wsl --shutdown in PowerShell:

  [boot]
  systemd=true"""


def limits(host: Host) -> Iterator[Finding]:
    root, uid = host.root, host.uid
    if not cgroups.own_cgroup(root):
        cause, fix = (
            "The machine does not use cgroup v2 alone",
            "Boot with systemd.unified_cgroup_hierarchy=1.",
        )
        if "microsoft" in host.kernel.lower():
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


def logout(host: Host) -> Iterator[Finding]:
    if not cgroups.runs_systemd(host.root):
        return
    effect = logout_for_runner(host.root, host.user, host.uid)
    if effect is Logout.HARMLESS:
        yield Finding("logout", Level.OK, "agents started from here outlive your login")
        return
    fix = (
        f"sudo loginctl enable-linger {host.user}\n"
        "Where the machine allows that without sudo, agentdeck does it once, when you start an agent."
    )
    if not cgroups.has_user_manager(host.root, host.uid):
        fix += "\nIt also takes a systemd user session: install dbus-user-session, and log in again."
    yield Finding("logout", Level.WARNING, _LOGOUT_EFFECTS[effect], fix)


def wsl(host: Host) -> Iterator[Finding]:
    version = wsl_version(host.kernel)
    if version == 1:
        distribution = host.variables.get("WSL_DISTRO_NAME", "DISTRIBUTION")
        detail = "This is WSL1, which has no Linux kernel and so no sandbox."
        yield Finding("WSL", Level.PROBLEM, detail, f"In PowerShell: wsl --set-version {distribution} 2")
    elif version and not cgroups.runs_systemd(host.root):
        yield Finding(
            "WSL", Level.WARNING, "This is WSL2 without systemd, so agents get no cgroup.", _SYSTEMD
        )
    elif version:
        yield Finding("WSL", Level.OK, "WSL2, with systemd")


def repository(host: Host) -> Iterator[Finding]:
    if wsl_version(host.kernel) and within_any(host.directory, windows_drives(host.read("/proc/mounts"))):
        yield Finding(
            "repository",
            Level.WARNING,
            f"{host.directory} is on a Windows drive, where git is slow and changes go unnoticed.",
            "Clone it into your Linux home, such as ~/src. Windows editors reach that under \\\\wsl$.",
        )

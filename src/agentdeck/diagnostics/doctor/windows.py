"""The Windows Subsystem for Linux."""

from collections.abc import Iterator

from agentdeck.diagnostics.doctor.finding import Finding, Level
from agentdeck.diagnostics.doctor.host import Machine
from agentdeck.security.policy.boundaries import within_any
from agentdeck.system.linux import cgroups
from agentdeck.system.wsl import windows_drives, wsl_version

_SYSTEMD = """Add this to /etc/wsl.conf, then run wsl --shutdown in PowerShell:

  [boot]
  systemd=true"""


def wsl(machine: Machine) -> Iterator[Finding]:
    version = wsl_version(machine.kernel)
    if version == 1:
        distribution = machine.variables.get("WSL_DISTRO_NAME", "DISTRIBUTION")
        detail = "This is WSL1, which has no Linux kernel and so no sandbox."
        yield Finding("WSL", Level.PROBLEM, detail, f"In PowerShell: wsl --set-version {distribution} 2")
    elif version and not cgroups.runs_systemd(machine.root):
        yield Finding(
            "WSL", Level.WARNING, "This is WSL2 without systemd, so agents get no cgroup.", _SYSTEMD
        )
    elif version:
        yield Finding("WSL", Level.OK, "WSL2, with systemd")


def repository(machine: Machine) -> Iterator[Finding]:
    if wsl_version(machine.kernel) and within_any(
        machine.directory, windows_drives(machine.read("/proc/mounts"))
    ):
        yield Finding(
            "repository",
            Level.WARNING,
            f"{machine.directory} is on a Windows drive, where git is slow and changes go unnoticed.",
            "Clone it into your Linux home, such as ~/src. Windows editors reach that under \\\\wsl$.",
        )

"""What every sandbox needs: its programs, and the kernel's features."""

import os
import re
from collections.abc import Iterator

from agentdeck.api.agent import Backend
from agentdeck.diagnostics.doctor.host import Finding, Host, Level, at_least, sysctl_fix
from agentdeck.security.sandbox.linux.diagnosis import (
    RESTRICTED_PROFILE_FIX,
    SECCOMP_CAUSE,
    SECCOMP_FIX,
    apparmor_fix,
)

_PACKAGED_BWRAP = "/usr/bin/bwrap"
_APPARMOR_SWITCH = "kernel.apparmor_restrict_unprivileged_userns"


def linux(host: Host) -> Iterator[Finding]:
    if at_least(host.kernel, 5, 12):
        yield Finding("kernel", Level.OK, f"Linux {host.kernel}")
    else:
        yield Finding(
            "kernel", Level.PROBLEM, f"Linux {host.kernel} is too old.", "Upgrade to 5.12 or later."
        )


def programs(host: Host) -> Iterator[Finding]:
    for name, package, oldest in (("bwrap", "bubblewrap", (0, 8)), ("git", "git", (2, 38))):
        fix = (
            f"Install version {oldest[0]}.{oldest[1]} or later (Debian, Ubuntu: sudo apt install {package})."
        )
        if not (program := host.programs.get(name)):
            yield Finding(package, Level.PROBLEM, f"{name} is not installed.", fix)
        elif not at_least(program.version, *oldest):
            yield Finding(package, Level.PROBLEM, f"{program.path} is too old: {program.version}.", fix)
        else:
            yield Finding(package, Level.OK, f"{program.version}, at {program.path}")


def user_namespaces(host: Host) -> Iterator[Finding]:
    name = "user namespaces"
    if not host.sysctl("user.max_user_namespaces"):
        yield Finding(name, Level.PROBLEM, "The kernel has none.", "Use a kernel built with CONFIG_USER_NS.")
    elif host.sysctl("user.max_user_namespaces") == "0":
        yield Finding(
            name, Level.PROBLEM, "They are switched off.", sysctl_fix("user.max_user_namespaces=15000")
        )
    elif host.uid and host.sysctl("kernel.unprivileged_userns_clone") == "0":
        fix = sysctl_fix("kernel.unprivileged_userns_clone=1")
        yield Finding(name, Level.PROBLEM, "Only root may create them.", fix)
    elif host.filter_refuses_namespaces:
        yield Finding(name, Level.PROBLEM, SECCOMP_CAUSE, SECCOMP_FIX)
    else:
        yield Finding(name, Level.OK, "allowed")


def apparmor(host: Host) -> Iterator[Finding]:
    bwrap = host.programs["bwrap"].path if "bwrap" in host.programs else _PACKAGED_BWRAP
    if not host.uid or host.sysctl(_APPARMOR_SWITCH) != "1":
        yield Finding("AppArmor", Level.OK, "does not restrict user namespaces")
        return
    for file in sorted(host.path("/etc/apparmor.d").glob("*")):
        profile = re.sub(r"#.*", "", host.read(f"/etc/apparmor.d/{file.name}"))
        disabled = os.path.lexists(file.parent / "disable" / file.name)
        found = re.search(rf"{re.escape(bwrap)}\s([^{{]*){{.*\buserns\b", profile, re.DOTALL)
        if not found or disabled:
            continue
        path = f"/etc/apparmor.d/{file.name}"
        if "unconfined" in found[1] and bwrap == _PACKAGED_BWRAP:
            detail = f"{path} lets any program get user namespaces, by way of bubblewrap."
            fix = f"sudo apparmor_parser --remove {path} && sudo rm {path}\n{RESTRICTED_PROFILE_FIX}"
            yield Finding("AppArmor", Level.WARNING, detail, fix)
        else:
            yield Finding("AppArmor", Level.OK, f"{path} allows bubblewrap")
        return
    yield Finding("AppArmor", Level.PROBLEM, "It restricts user namespaces.", apparmor_fix(bwrap))


def fuse(host: Host) -> Iterator[Finding]:
    device = host.path("/dev/fuse")
    effect = "Files outside the worktree stay hidden, with no prompts."
    if not device.exists():
        fix = "sudo modprobe fuse. In a container, start that with --device /dev/fuse."
        yield Finding("FUSE", Level.WARNING, f"There is no /dev/fuse. {effect}", fix)
    elif device.stat().st_mode & 0o006 != 0o006 and not os.access(device, os.R_OK | os.W_OK):
        yield Finding(
            "FUSE", Level.WARNING, f"You may not open /dev/fuse. {effect}", "sudo chmod 666 /dev/fuse"
        )
    else:
        yield Finding("FUSE", Level.OK, "/dev/fuse is open to you")


def seccomp(host: Host) -> Iterator[Finding]:
    if "user_notif" not in host.sysctl("kernel.seccomp.actions_avail").split():
        fix = "Use a kernel built with CONFIG_SECCOMP_FILTER."
        yield Finding("seccomp", Level.PROBLEM, "The kernel cannot filter or pause syscalls.", fix)
    elif host.sysctl("kernel.yama.ptrace_scope") == "3":
        fix = "Set kernel.yama.ptrace_scope to 2 or less in /etc/sysctl.d, and reboot."
        yield Finding("seccomp", Level.WARNING, "Yama forbids ptrace, so the trace lists no programs.", fix)
    elif host.sysctl("kernel.yama.ptrace_scope") == "2" and host.backend is Backend.NONE:
        detail = "Yama allows ptrace only inside a sandbox, so the trace lists no programs."
        yield Finding("seccomp", Level.WARNING, detail, sysctl_fix("kernel.yama.ptrace_scope=1"))
    else:
        yield Finding("seccomp", Level.OK, "filters and user notification")


def overlays(host: Host) -> Iterator[Finding]:
    loadable = "/overlay.ko" in host.read(f"/lib/modules/{host.kernel}/modules.dep")
    if "overlay" in host.read("/proc/filesystems").split() or loadable:
        yield Finding("overlays", Level.OK, "the kernel has overlayfs")
    else:
        detail = "The kernel has no overlayfs. Toolchains are read-only, and caches start empty."
        yield Finding("overlays", Level.WARNING, detail, "sudo modprobe overlay")

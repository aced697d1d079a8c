"""Says why a sandbox could not be built, and what to do about it."""

import errno
import os
import re
from pathlib import Path

from agentdeck.api.text import printable
from agentdeck.system.pod import in_pod

_WAY_AROUND = "The agent was not started. `--sandbox none` would run it with no protection at all."
_SEE_DOCTOR = "Run `agentdeck doctor` to check this machine."

# What bubblewrap says. Ubuntu's restriction lets it make a namespace, but use no capability there.
_POWERLESS = ("setting up uid map: Permission denied", "RTM_NEWADDR: Operation not permitted")
_DENIED_BY_POLICY = "Permission denied"  # only a security module answers so
_NOT_PERMITTED = "No permissions to creat"
_NONE_LEFT = ("Creating new namespace failed", "max_*_namespaces")

RESTRICTED_PROFILE_FIX = """Switch on AppArmor's own profile for bubblewrap:

  sudo apt install apparmor-profiles
  sudo ln -sf /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/
  sudo apparmor_parser --replace /etc/apparmor.d/bwrap-userns-restrict"""

SECCOMP_CAUSE = "A seccomp filter on this process refuses user namespaces."
SECCOMP_FIX = (
    "Start agentdeck without that filter. Docker and Podman: --security-opt seccomp=unconfined."
    " Kubernetes: a seccompProfile of type Unconfined. A systemd service: no RestrictNamespaces."
)


def apparmor_fix(bwrap: str) -> str:
    return f"""{RESTRICTED_PROFILE_FIX}

If that profile is missing, or bubblewrap is not /usr/bin/bwrap, there is a second way. It lifts the
restriction for the whole machine, since any program can then get user namespaces through bubblewrap. Save
this as /etc/apparmor.d/bwrap, and load it with apparmor_parser as above:

  abi <abi/4.0>,
  include <tunables/global>

  profile bwrap {os.path.realpath(bwrap)} flags=(unconfined) {{
    userns,
    include if exists <local/bwrap>
  }}"""


def has_seccomp_filter(status: str) -> bool:
    """Takes /proc/self/status."""
    return bool(re.search(r"^Seccomp:\s+2", status, re.MULTILINE))


def explain_bwrap_failure(output: str, bwrap: str, root: Path = Path("/")) -> str:
    said = "; ".join(printable(line) for line in output.splitlines()) or "bwrap gave no reason"
    if _NOT_PERMITTED in output:  # the rest is bubblewrap's guess at a cause, which is often wrong
        said = "bwrap may not create a user namespace"
    return f"The sandbox cannot start ({said}).\n{_cause_and_fix(output, bwrap, root)}\n{_WAY_AROUND}"


def _cause_and_fix(output: str, bwrap: str, root: Path) -> str:
    def read(name: str) -> str:
        try:
            return (root / name).read_text(errors="replace").strip()
        except OSError:
            return ""

    if in_pod():
        return _in_pod(output, read("proc/self/status"), read("proc/self/attr/apparmor/current"))
    is_powerless = any(sign in output for sign in _POWERLESS)
    is_denied = _DENIED_BY_POLICY in output and read("sys/module/apparmor/parameters/enabled") == "Y"
    own_profile, _, mode = read("proc/self/attr/apparmor/current").rpartition(" ")
    if (is_powerless or is_denied) and mode == "(enforce)":
        return (
            f"agentdeck runs under the AppArmor profile {printable(own_profile)}, which refuses this."
            " Start it outside that profile. Docker and Podman: --security-opt apparmor=unconfined."
        )
    if is_powerless or is_denied:
        return f"AppArmor restricts user namespaces here. {apparmor_fix(bwrap)}"
    if _NOT_PERMITTED in output:
        if os.getuid() and read("proc/sys/kernel/unprivileged_userns_clone") == "0":
            return "Only root may create user namespaces. Set the sysctl kernel.unprivileged_userns_clone=1."
        if has_seccomp_filter(read("proc/self/status")):
            return f"{SECCOMP_CAUSE} {SECCOMP_FIX}"
        return f"The kernel refuses them inside a chroot, for one. {_SEE_DOCTOR}"
    if any(sign in output for sign in _NONE_LEFT) and _DENIED_BY_POLICY not in output:
        return (
            "User namespaces are switched off or used up. Set the sysctl user.max_user_namespaces=15000."
            " In a container, its runtime has to allow them."
        )
    if "Unknown option" in output:
        return "bubblewrap 0.8 or later is needed. Upgrade it."
    if "mount proc" in output:
        return "/proc is partly masked, as in a container. Give that --security-opt systempaths=unconfined."
    return _SEE_DOCTOR


def _in_pod(output: str, status: str, apparmor: str) -> str:
    if has_seccomp_filter(status) and _NOT_PERMITTED in output:
        return f"{SECCOMP_CAUSE} The pod needs securityContext.seccompProfile.type: Unconfined."
    if apparmor.endswith("(enforce)"):
        return "AppArmor refuses it. The pod needs securityContext.appArmorProfile.type: Unconfined."
    if any(sign in output for sign in (*_POWERLESS, _DENIED_BY_POLICY)):
        return "The node refuses it. Set its sysctl kernel.apparmor_restrict_unprivileged_userns=0."
    return "The node has to allow user namespaces. Set its sysctl user.max_user_namespaces=15000."


def explain_setup_failure(error: OSError) -> str:
    place = f"{printable(str(error.filename))}: " if error.filename else ""
    if error.errno == errno.ENOSYS:
        fix = "Linux 5.12 or later is needed."
    elif error.errno == errno.EBUSY:
        fix = "Something else already traces this process's syscalls. Is this inside an agent's sandbox?"
    else:
        fix = _SEE_DOCTOR
    return f"The sandbox cannot start ({place}{error.strerror or error}).\n{fix}\n{_WAY_AROUND}"

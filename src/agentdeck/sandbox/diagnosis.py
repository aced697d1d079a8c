"""Says why a sandbox could not be built, and what to do about it."""

import errno
import os

from agentdeck.model.text import printable

_WAY_AROUND = "The agent was not started. `--sandbox none` would run it with no protection at all."

_APPARMOR_SIGNS = ("setting up uid map: Permission denied", "RTM_NEWADDR: Operation not permitted")
_NO_NAMESPACE_SIGNS = ("No permissions to creat", "Creating new namespace failed", "max_*_namespaces")


def apparmor_fix(bwrap: str) -> str:
    return f"""Allow them for bubblewrap alone, by saving this as /etc/apparmor.d/bwrap:

  abi <abi/4.0>,
  include <tunables/global>

  profile bwrap {os.path.realpath(bwrap)} flags=(unconfined) {{
    userns,
    include if exists <local/bwrap>
  }}

Then run: sudo apparmor_parser --replace /etc/apparmor.d/bwrap"""


def explain_bwrap_failure(output: str, bwrap: str) -> str:
    if any(sign in output for sign in _APPARMOR_SIGNS):
        fix = f"AppArmor restricts user namespaces here, as on Ubuntu 24.04 and later. {apparmor_fix(bwrap)}"
    elif any(sign in output for sign in _NO_NAMESPACE_SIGNS):
        fix = (
            "Unprivileged user namespaces are switched off or used up. Set the sysctls"
            " user.max_user_namespaces=15000 and, where it exists, kernel.unprivileged_userns_clone=1."
            " In a container, its runtime has to allow them."
        )
    elif "Unknown option" in output:
        fix = "bubblewrap 0.8 or later is needed. Upgrade it."
    elif "mount proc" in output:
        fix = "/proc is partly masked, as in a container. Give that --security-opt systempaths=unconfined."
    else:
        fix = "Run `agentdeck doctor` to check this machine."
    said = "; ".join(printable(line) for line in output.splitlines()) or "bwrap gave no reason"
    return f"The sandbox cannot start ({said}).\n{fix}\n{_WAY_AROUND}"


def explain_setup_failure(error: OSError) -> str:
    place = f"{printable(str(error.filename))}: " if error.filename else ""
    if error.errno == errno.ENOSYS:
        fix = "Linux 5.12 or later is needed."
    elif error.errno == errno.EBUSY:
        fix = "Something else already traces this process's syscalls. Is this inside an agent's sandbox?"
    else:
        fix = "Run `agentdeck doctor` to check this machine."
    return f"The sandbox cannot start ({place}{error.strerror or error}).\n{fix}\n{_WAY_AROUND}"

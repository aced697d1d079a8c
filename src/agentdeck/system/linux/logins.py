"""What systemd does to a process when its user logs out.

A login's processes are in a session scope, which lasts as long as one of them does, unless logind is set
to kill them. The user's own service manager runs for as long as some session lasts, or for good if the
user lingers. A desktop's terminals run under that manager, and so they keep no session alive.
"""

import os
import re
import subprocess
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path

from agentdeck.api.errors import UserError
from agentdeck.system import paths
from agentdeck.system.accounts import user_name
from agentdeck.system.linux import cgroups
from agentdeck.system.programs import find_program

_CALL_SECONDS = 5

_TURNED_ON = (
    "Lingering is now on for your account, so that agents go on after you log out."
    " `loginctl disable-linger` turns it off, and agentdeck then leaves it off."
)


class Logout(Enum):
    HARMLESS = auto()
    ENDS_MANAGER = auto()  # the runner's scope goes with the user's service manager
    KILLS_SESSION = auto()


def logout_for_runner(root: Path, user: str, uid: int) -> Logout:
    """For a runner that this process starts, or that this process is and that has not yet left its cgroup."""
    place = _read(root / "proc/self/cgroup")
    in_session = re.search(r"/session-[^/]+\.scope", place)
    has_manager = cgroups.has_user_manager(root, uid)
    if not cgroups.runs_systemd(root) or (has_manager and lingers(root, user)):
        return Logout.HARMLESS
    if in_session:
        return Logout.KILLS_SESSION if _logind_kills(root, user) else Logout.HARMLESS
    return Logout.ENDS_MANAGER if has_manager or f"/user@{uid}.service" in place else Logout.HARMLESS


def lingers(root: Path, user: str) -> bool:
    return (root / "var/lib/systemd/linger" / user).exists()


def enable_lingering() -> None:
    """Where polkit is installed, it usually lets users do this for themselves."""
    _call("loginctl", "--no-ask-password", "enable-linger")


def is_shutting_down(*, own_manager: bool) -> bool:
    """Whether systemd is ending everything: the user's own manager, or else the machine's."""
    scope = "--user" if own_manager else "--system"
    return cgroups.runs_systemd(Path("/")) and _call("systemctl", scope, "is-system-running") == b"stopping"


def _call(program: str, *arguments: str) -> bytes:
    with suppress(OSError, UserError, subprocess.TimeoutExpired):
        return subprocess.run(
            [find_program(program), *arguments],
            env={"XDG_RUNTIME_DIR": f"/run/user/{os.getuid()}"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            cwd="/",
            timeout=_CALL_SECONDS,
        ).stdout.strip()
    return b""


def _logind_kills(root: Path, user: str) -> bool:
    directories = [root / name for name in ("usr/lib/systemd", "run/systemd", "etc/systemd")]
    drop_ins = {file.name: file for each in directories for file in each.glob("logind.conf.d/*.conf")}
    main = _read(root / "etc/systemd/logind.conf") or _read(root / "usr/lib/systemd/logind.conf")
    text = "\n".join((main, *(_read(drop_ins[name]) for name in sorted(drop_ins))))
    # The file as shipped states the distribution's default in a comment.
    settings = dict(re.findall(r"^#(KillUserProcesses)=(.*)", main, re.MULTILINE))
    settings |= dict(re.findall(r"^[ \t]*(Kill\w+)[ \t]*=(.*)", text, re.MULTILINE))
    if user in settings.get("KillExcludeUsers", "root").split():
        return False
    if only := settings.get("KillOnlyUsers", "").split():
        return user in only
    return settings.get("KillUserProcesses", "").strip().lower() in ("yes", "true", "on", "1")


def _read(file: Path) -> str:
    try:
        return file.read_text("utf-8-sig", errors="replace")
    except OSError:
        return ""


def arrange_to_outlive_login() -> str | None:
    """Returns what the user has to know. Call before the runner moves into a scope of its own."""
    user = user_name()

    def is_safe() -> bool:
        return logout_for_runner(Path("/"), user, os.getuid()) is Logout.HARMLESS

    if is_safe():
        return None
    turned_on_before = paths.state_dir() / "turned-on-lingering"
    if not turned_on_before.exists():
        enable_lingering()
        if is_safe():
            with suppress(OSError):
                turned_on_before.touch()
            return _TURNED_ON
    return f"It will stop when you log out, unless you run: sudo loginctl enable-linger {user}"

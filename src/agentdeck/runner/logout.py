"""Makes an agent outlive the login that started it, or says that it will not."""

import os
from contextlib import suppress
from pathlib import Path

from agentdeck.system import paths
from agentdeck.system.accounts import user_name
from agentdeck.system.linux import logins
from agentdeck.system.linux.logins import Logout

_TURNED_ON = (
    "Lingering is now on for your account, so that agents go on after you log out."
    " `loginctl disable-linger` turns it off, and agentdeck then leaves it off."
)


def arrange_to_outlive_login() -> str | None:
    """Returns what the user has to know. Call before the runner moves into a scope of its own."""
    user = user_name()

    def is_safe() -> bool:
        return logins.logout_for_runner(Path("/"), user, os.getuid()) is Logout.HARMLESS

    if is_safe():
        return None
    turned_on_before = paths.state_dir() / "turned-on-lingering"
    if not turned_on_before.exists():
        logins.enable_lingering()
        if is_safe():
            with suppress(OSError):
                turned_on_before.touch()
            return _TURNED_ON
    return f"It will stop when you log out, unless you run: sudo loginctl enable-linger {user}"

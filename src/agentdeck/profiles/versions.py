"""Which version of an agent is installed."""

import json
import re
import subprocess
from contextlib import suppress
from pathlib import Path

from agentdeck.api.errors import UserError
from agentdeck.config.profile import Profile
from agentdeck.system.programs import find_program

_TIMEOUT_SECONDS = 20
_VERSION = re.compile(r"\d{1,9}(?:\.\d{1,9}){1,3}")


def installed_version(profile: Profile) -> str | None:
    """Blocks. None if it cannot be told."""
    program = profile.command[0] if profile.command and profile.version_args else "./"
    if "/" in program and not program.startswith("/"):  # in a worktree, so never run out here
        return None
    with suppress(UserError, OSError, subprocess.SubprocessError):
        path = find_program(program)
        found = _VERSION.search(_from_package(profile, Path(path).resolve()) or _ask(profile, path))
        return found[0] if found else None
    return None


def version_warning(profile: Profile, version: str | None) -> str | None:
    for unsafe in profile.unsafe:
        if version and _numbers(version) < _numbers(unsafe.before):
            return f"{profile.title} {version} {unsafe.reason}. Update it to {unsafe.before} or later."
    return None


def _from_package(profile: Profile, program: Path) -> str | None:
    """Some agents take seconds to say it themselves."""
    for directory in program.parents if "node_modules" in program.parts else ():
        with suppress(OSError, ValueError, LookupError, TypeError):
            package = json.loads((directory / "package.json").read_bytes())
            if package["name"] in profile.install.split():
                return str(package["version"])
    return None


def _ask(profile: Profile, path: str) -> str:
    return subprocess.run(
        [path, *profile.command[1:], *profile.version_args],
        cwd="/",
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=_TIMEOUT_SECONDS,
        start_new_session=True,
        check=True,
    ).stdout


def _numbers(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", version)]
